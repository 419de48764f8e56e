"""Work on a whole SQL database, driven by its declared tables, a page in memory at a time."""
