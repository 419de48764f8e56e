"""The half of the SQL stores that SQLite and Postgres share: every read, and plain writes."""
