"""The parts of a workflow, each with its own commands, events and deadlines."""
