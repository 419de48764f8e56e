"""A workflow's pending activities."""

from tt_persist._kinds.workflow.machine import run

ACTIVITIES = run.ACTIVITIES
