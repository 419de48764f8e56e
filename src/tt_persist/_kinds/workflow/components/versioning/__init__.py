"""Which version of a Worker Deployment a workflow runs on, and how it moves to another.

Matching routes a task by the directive that it carries. History has the last word as the task
starts, since the run may have been pinned or moved while the task waited.
"""
