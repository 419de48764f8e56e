"""The transitions of a standalone activity, around the attempt machine of `base.attempts`."""
