"""Passwords and tokens stay off the command line, out of the logs and out of plain text."""

import asyncio
import os
import re

import pytest
from click.testing import CliRunner

from tt_persist import Server
from tt_persist.server.cli import main
from tt_persist.testing.postgres import LocalPostgres, NoPostgres, fresh_schema, run_sql

PASSWORD = "p@ss/?#%+ é"


@pytest.fixture(scope="module")
def cluster():
    """A server on which the role `careful` needs its password."""
    try:
        with LocalPostgres() as cluster:
            rules = cluster.directory / "pg_hba.conf"
            rules.write_text("host all careful 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
            run_sql(cluster.url, f"CREATE ROLE careful SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
            cluster.restart()
            yield cluster
    except NoPostgres as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.mark.parametrize("source", ["PGPASSWORD", "PGPASSFILE", ".pgpass"])
def test_commands_find_a_password_that_is_not_in_the_url(cluster, tmp_path, source):
    absent = {"HOME": str(tmp_path), "PGPASSWORD": None, "PGPASSFILE": None}
    file = tmp_path / (".pgpass" if source == ".pgpass" else "passwords")
    given = {"PGPASSWORD": {source: PASSWORD}, "PGPASSFILE": {source: str(file)}, ".pgpass": {}}
    with fresh_schema(cluster.url) as url:
        url = url.replace("postgres@", "careful@")
        assert CliRunner(env=absent).invoke(main, ["db", "upgrade", "--db", url]).exit_code == 1

        file.touch(0o600)
        file.write_text(f"127.0.0.1:{cluster.port}:postgres:careful:{PASSWORD}\n", "utf-8")
        runner = CliRunner(env=absent | given[source])
        result = runner.invoke(main, ["db", "upgrade", "--db", url])
        assert result.exit_code == 0, result.output

        async def serve():
            async with Server(url):
                pass

        with runner.isolation():
            asyncio.run(serve())
        result = runner.invoke(main, ["db", "copy", url, f"sqlite:///{tmp_path}/copy.db"])
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("command", ["serve", "db check", "db copy", "outbox list"])
def test_help_keeps_the_password_off_the_command_line(command):
    text = CliRunner().invoke(main, [*command.split(), "--help"]).output
    assert not re.search(r"://\S*:\S*@", text)
    assert "PGPASSWORD" in text
