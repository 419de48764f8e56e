"""What all roles share about Temporal's public API: errors, limits, times and tokens."""
