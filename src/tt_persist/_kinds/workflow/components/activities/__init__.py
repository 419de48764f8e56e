"""The activities that a workflow has scheduled. Their attempts follow `base.attempts`."""
