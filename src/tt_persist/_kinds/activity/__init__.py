"""Standalone activities: activities that a client starts, with no workflow."""
