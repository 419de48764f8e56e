"""The declarations of a workflow's RPCs, as the frontend reads them."""
