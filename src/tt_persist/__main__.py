from tt_persist.server.cli import main

main(prog_name="tt-persist")
