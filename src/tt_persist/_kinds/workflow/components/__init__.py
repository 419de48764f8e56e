"""The parts of a workflow. Each declares a `Component`, and `registry` lists them."""
