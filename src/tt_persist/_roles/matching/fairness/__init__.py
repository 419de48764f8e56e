"""Fairness keys, by which the tasks of one priority take turns."""
