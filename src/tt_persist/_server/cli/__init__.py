"""The `tt-persist` command. A subcommand's module is imported only when it is used."""

import importlib

import click

_COMMANDS = {
    "serve": ("serve:serve", "Run a server, or one role of a cluster."),
    "server": ("dev:server", "Stand in for `temporal server start-dev`."),
    "db": ("db:db", "Look after a database."),
    "outbox": ("outbox:outbox", "List, retry and discard failed transactional requests."),
    "query": ("query:query", "Search workflow executions."),
    "wire": ("wire:wire", "Show the internal calls of one workflow."),
    "grove": ("grove:grove", "Check, compile and run declarative workflows."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(_COMMANDS[cmd_name][0]) if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # SDKs start their time-skipping server as `EXE PORT`.
        if args[0].isdecimal():
            return "", _load("dev:time_skipping"), args
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, summary) for name, (_, summary) in _COMMANDS.items()]
        with formatter.section("Commands"):
            formatter.write_dl(
                [*rows, ("PORT", "Stand in for the SDKs' time-skipping test server.")]
            )


def _load(path: str) -> click.Command:
    module, _, name = path.partition(":")
    command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return command


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tt-persist", prog_name="tt-persist")
def main() -> None:
    """Durable workflows for Temporal's SDKs, on memory, SQLite or Postgres.

    \b
    Start here, then point any Temporal SDK, CLI or UI at 127.0.0.1:7233:
      tt-persist serve                             stores in ./tt-persist.db
      tt-persist serve --db memory://              stores nothing
      tt-persist serve --db postgresql://HOST/DB   run several, and they form a cluster
    """
