"""What every role needs from the event loop: time, background tasks and budgets."""
