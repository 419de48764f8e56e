"""The real engines on a virtual clock, under seeded faults. Run `python -m simulation --help`."""
