"""The contract suite's races between connections, which Hypothesis generates and a model judges."""
