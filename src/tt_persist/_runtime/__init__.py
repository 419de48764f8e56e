"""Mechanisms that any layer may use. They know nothing of Temporal or of the stores."""
