"""Calls that leave the cluster: which are allowed, how they are made, and how many at once."""
