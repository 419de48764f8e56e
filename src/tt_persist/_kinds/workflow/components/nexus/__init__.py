"""Nexus operations, as the workflow that calls them sees them.

`commands` schedules and cancels an operation, `requests` makes the requests to its handler and
takes their outcomes, and `operations` keeps the state and the deadlines that both work on.
"""
