"""Work on a whole SQL database, driven by its declared tables, one page of rows at a time."""
