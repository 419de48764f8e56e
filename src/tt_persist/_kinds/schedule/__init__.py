"""A schedule is a run that starts workflows at the times of its spec."""
