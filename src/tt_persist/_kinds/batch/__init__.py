"""A batch operation is a run that acts on many workflows, a page at a time."""
