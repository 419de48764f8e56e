"""A workflow is a run that follows a worker's commands and records them as events."""
