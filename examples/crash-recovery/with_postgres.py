"""Run a command with POSTGRES_URL naming an empty, throwaway Postgres database."""

import os
import subprocess
import sys

from tt_persist.testing.postgres import find_postgres, fresh_schema

with find_postgres() as server_url, fresh_schema(server_url) as url:
    sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, "POSTGRES_URL": url}))
