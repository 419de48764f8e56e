"""Stores in a Postgres database."""
