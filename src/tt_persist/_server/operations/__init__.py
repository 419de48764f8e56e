"""Checks, repairs and snapshots: where stored rows meet the state machines that can read them."""
