"""The parser and the type checker, which turn Grove source into a program or a list of problems."""
