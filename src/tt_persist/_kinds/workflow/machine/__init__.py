"""The core of the workflow state machine, which has no I/O, no clock and no randomness.

A transition is a function of a `WorkflowRun` and a request. It validates the request, records an
event, and passes the event to `run.apply`, which changes the state. Activities, timers and the
other things that a workflow waits for are components, of which this package imports none.
"""
