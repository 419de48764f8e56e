"""The parts of the visibility store that SQLite and Postgres share."""
