"""The workflow state machine, one module per subject. No I/O, no clock, no randomness.

A transition is a function of a `WorkflowRun` and a request; see `machine.run.Run`.
"""
