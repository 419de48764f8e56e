"""A channel carries notifications to listeners. A workflow or a run of its own holds it."""
