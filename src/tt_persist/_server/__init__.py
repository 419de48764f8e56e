"""The composition root: where backends, roles and transports are put together."""
