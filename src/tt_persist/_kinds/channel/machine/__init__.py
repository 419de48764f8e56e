"""The transitions of a channel. All but those in `standalone` work on a run of any kind."""
