"""The stores on memory, SQLite and Postgres. Open them with `opening.open_stores`."""
