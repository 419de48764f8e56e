"""`tt-persist grove`. Grove itself is imported late, so that help works without the extra."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tt_persist._server.cli import common

if TYPE_CHECKING:
    from tt_persist.grove import Registry

_LOGGED_ATTEMPTS = 3

_sources = click.argument(
    "sources", nargs=-1, required=True, metavar="SOURCE...", type=click.Path(path_type=Path)
)
_namespace = click.option("--namespace", help="[default: TEMPORAL_NAMESPACE, or default]")


@click.group()
def grove() -> None:
    """Check, compile and run declarative workflows.

    A SOURCE is a .grove file, or a folder of them.
    """


@contextmanager
def _loaded(sources: tuple[Path, ...]) -> Iterator["Registry"]:
    """Load the sources, and turn the errors of the block into messages for the user."""
    try:
        from tt_persist.grove import GroveError, SourceError, load
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error
    from temporalio.client import WorkflowFailureError
    from temporalio.exceptions import FailureError
    from temporalio.service import RPCError

    try:
        registry = load(*sources)
        for warning in registry.warnings:
            click.echo(warning, err=True)
        yield registry
    except SourceError as error:
        click.echo(error, err=True)
        sys.exit(1)
    except WorkflowFailureError as error:
        reason = error.cause.message if isinstance(error.cause, FailureError) else error.cause
        raise click.ClickException(f"the workflow did not complete: {reason}") from error
    except (FailureError, RPCError) as error:
        raise click.ClickException(error.message) from error
    except GroveError as error:
        raise click.ClickException(str(error)) from error


@grove.command()
@_sources
def check(sources: tuple[Path, ...]) -> None:
    """Report errors and likely mistakes in the sources. Runs none of their Python."""
    with _loaded(sources) as registry:
        if registry.warnings:
            sys.exit(1)
        click.echo("No problems found.")


@grove.command("compile")
@_sources
@click.option(
    "--out",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="generated",
    show_default=True,
    help="The folder to write to.",
)
def compile_(sources: tuple[Path, ...], out: Path) -> None:
    """Write the Python worker of each module."""
    with _loaded(sources) as registry:
        from tt_persist.grove._codegen.modules import HEADER

        files = {out / name: text for name, text in registry.generate().items()}
    if not files:
        raise click.ClickException("the sources declare no workflow and no activity")
    try:
        for path in files:
            if path.exists() and not path.read_bytes().startswith(HEADER.encode()):
                raise click.ClickException(f"{path} was not written by Grove; move it away")
        out.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_bytes(text.encode())
            click.echo(path)
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from error


@grove.command()
@_sources
@click.option("--module", "modules", multiple=True, help="Serve only this module. Repeatable.")
@click.option(
    "--address", metavar="HOST:PORT", help="[default: TEMPORAL_ADDRESS, or 127.0.0.1:7233]"
)
@_namespace
def worker(
    sources: tuple[Path, ...], modules: tuple[str, ...], address: str | None, namespace: str | None
) -> None:
    """Run one worker for each module, until interrupted."""
    with _loaded(sources) as registry:
        from tt_persist.grove.runtime._modules import connect, serve

        async def work() -> None:
            client = await connect(address, namespace)
            workers = [await registry.worker(client, name) for name in dict.fromkeys(names)]
            for each in workers:
                click.echo(f"Serving task queue {each.task_queue}")
            await serve(workers)

        if not (names := modules or registry.task_queues):
            raise click.ClickException("the sources declare no workflow and no activity")
        sys.path.append(str(Path.cwd()))
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        common.run(work())


@grove.command()
@click.argument("workflow")
@_sources
@click.option("--input", "input_json", metavar="JSON", default="{}", help="Or @FILE, to read it.")
@click.option(
    "--signal", "signals", metavar="NAME[=JSON]", multiple=True, help="Sent at once. Repeatable."
)
@click.option(
    "--stub",
    "stubs",
    metavar="NAME=MODULE.FUNCTION",
    multiple=True,
    help="Stands in for an activity or a SERVICE.OPERATION in a local run. Repeatable.",
)
@click.option("--yes", is_flag=True, help="Call the functions that have no stub without asking.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    help="Real time to wait for the result. [default: 60 in a local run]",
)
@click.option("--address", metavar="HOST:PORT", help="Run on this server, with its workers.")
@_namespace
@click.option("--id", "workflow_id", help="The workflow ID. [default: a new one]")
def run(
    workflow: str,
    sources: tuple[Path, ...],
    input_json: str,
    signals: tuple[str, ...],
    stubs: tuple[str, ...],
    yes: bool,
    timeout: float | None,
    address: str | None,
    namespace: str | None,
    workflow_id: str | None,
) -> None:
    """Run WORKFLOW and print its result as JSON.

    Without --address it needs no server: it runs in memory, and skips sleeps and timeouts.
    It lists the functions that have no stub and, at a terminal, asks before it calls them.
    WORKFLOW is [[PROJECT::]MODULE::]NAME[::vN]; the default version is the latest.
    """
    if address and stubs:
        raise click.UsageError("--stub is for local runs; leave out --address")
    if namespace and not address:
        raise click.UsageError("--namespace needs --address")
    if not all(all(stub.partition("=")) for stub in stubs):
        raise click.UsageError("--stub takes ACTIVITY= or SERVICE.OPERATION=, then MODULE.FUNCTION")
    if Path(workflow).suffix.lower() == ".grove":
        raise click.UsageError("name the workflow first, then the sources")

    with _loaded(sources) as registry:
        from tt_persist.grove._local import result_within
        from tt_persist.grove.runtime._modules import connect

        given = _json(input_json, "--input")
        pairs = (signal.partition("=") for signal in signals)
        payloads = [(name, _json(text or "null", f"--signal {name}")) for name, _, text in pairs]
        stand_ins = {name: function for name, _, function in (x.partition("=") for x in stubs)}
        sys.path.append(str(Path.cwd()))
        if not address and (real := registry.real_functions(workflow, stand_ins)):
            click.echo(f"These have no --stub and run for real: {', '.join(real)}", err=True)
            if not yes and sys.stdin.isatty() and (sys.stdout.isatty() or sys.stderr.isatty()):
                click.confirm("Call them?", abort=True, err=True)

        async def run_on_server() -> Any:
            client = await connect(address, namespace)
            handle = await registry.start(client, workflow, given, id=workflow_id, signals=payloads)
            click.echo(f"Started {registry.temporal_type(workflow)} as {handle.id}", err=True)
            return await result_within(handle, timeout)

        async def run_locally() -> Any:
            logging.getLogger("temporalio.activity").addFilter(_shorten_failure)
            return await registry.run(
                workflow,
                given,
                id=workflow_id,
                signals=payloads,
                stubs=stand_ins,
                timeout_seconds=timeout or 60,
            )

        result = common.run(run_on_server() if address else run_locally())
    click.echo(json.dumps(result, indent=2))


def _json(text: str, option: str) -> Any:
    from tt_persist.grove.runtime._wire import parse_json

    if not text.startswith("@"):
        return parse_json(text, option)
    try:
        return parse_json(Path(text[1:]).read_bytes(), text[1:])
    except OSError as error:
        raise click.ClickException(f"cannot read {text[1:]}: {error.strerror}") from error


def _shorten_failure(record: logging.LogRecord) -> bool:
    """Log an activity's first few failures in a line each, and no more."""
    details = getattr(record, "temporal_activity", None)
    if not (details and record.exc_info and (error := record.exc_info[1])):
        return True
    attempt: int = details["attempt"]
    record.msg = f"{details['activity_type']}, attempt {attempt}: {error}"
    record.args = None
    # An error that was raised on purpose needs no traceback, and a bug needs only one.
    if attempt > 1 or type(error).__module__ != "builtins":
        record.exc_info = None
    return attempt <= _LOGGED_ATTEMPTS
