from tt_persist._server.cli import main

main(prog_name="tt-persist")
