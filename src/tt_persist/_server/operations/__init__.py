"""The `db` commands that must decode what is stored: check, repair, snapshot and reshard."""
