"""The stores on memory, SQLite and Postgres. Only `opening` is public."""
