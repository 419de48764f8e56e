"""The visibility store that SQLite and Postgres share. Only its writes differ between them."""
