"""Stores in this process's memory, gone when they are closed."""
