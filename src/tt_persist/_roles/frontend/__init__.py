"""The Frontend role: Temporal's public gRPC API, checked and passed to History and Matching."""
