"""The kinds of run, each in a folder of its own, and the base that they share."""
