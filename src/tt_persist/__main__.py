"""The command line, as `python -m tt_persist`."""

from tt_persist._server.cli import main

main(prog_name="tt-persist")
