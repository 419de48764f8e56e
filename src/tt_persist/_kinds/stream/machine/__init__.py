"""The transitions of a stream. All but those in `standalone` work on a run of any kind."""
