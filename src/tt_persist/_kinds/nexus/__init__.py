"""The registry of Nexus endpoints, which is one run for the whole cluster."""
