"""Grove source in, a checked program or located problems out."""
