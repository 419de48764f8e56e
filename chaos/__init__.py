"""Real server processes under SDK load, through real faults: `python -m chaos`."""
