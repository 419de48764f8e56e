"""A stream is an append-only log of records, held by a workflow or by a run of its own."""
