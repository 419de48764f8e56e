"""The activities that a workflow has scheduled."""
