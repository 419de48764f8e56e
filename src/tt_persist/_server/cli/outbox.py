"""`tt-persist outbox`, for the requests that applications made in their own transactions."""

import json
from collections.abc import AsyncIterator, Sequence

import click
from google.protobuf.json_format import MessageToDict

from tt_persist._api.outbox import addressee, decode_request
from tt_persist._server.cli.common import db_option, keep_output_private, run
from tt_persist.backends.maintenance.opening import open_outbox
from tt_persist.outbox import OutboxRow, OutboxStore
from tt_persist.visibility.literals import write_time

_PAGE_ROWS = 32

_ids_argument = click.argument("ids", metavar="[ID]...", type=int, nargs=-1)
_all_option = click.option("--all", "every", is_flag=True, help="Every failed request.")


@click.group()
def outbox() -> None:
    """Look after starts and signals made in applications' transactions.

    A request that cannot be applied is kept until it is retried or discarded. These commands are
    safe while a server runs.
    """


@outbox.command("list")
@db_option
@click.option("--waiting", is_flag=True, help="List the waiting requests, not the failed ones.")
@click.option("--full", is_flag=True, help="Include each whole request, with its payloads.")
def list_requests(db: str, waiting: bool, full: bool) -> None:
    """Print the failed requests, as one line of JSON each."""

    async def main() -> None:
        async with open_outbox(db, writing=False) as store:
            async for row in _rows(store, failed=not waiting):
                click.echo(json.dumps(_describe(row, full)))
            counts = await store.count()
        if counts.waiting and not (waiting or counts.failed):
            click.echo(
                f"None has failed. Requests waiting to be applied: {counts.waiting:,}; "
                "--waiting lists them.",
                err=True,
            )

    if full:
        keep_output_private()
    run(main())


@outbox.command()
@db_option
@_ids_argument
@_all_option
def retry(db: str, ids: Sequence[int], every: bool) -> None:
    """Have the server try failed requests again."""
    click.echo(f"Requests waiting again: {run(_change(db, ids, every, keep=True))}")


@outbox.command()
@db_option
@_ids_argument
@_all_option
def discard(db: str, ids: Sequence[int], every: bool) -> None:
    """Delete failed requests for good."""
    click.echo(f"Requests discarded: {run(_change(db, ids, every, keep=False))}")


async def _change(db: str, ids: Sequence[int], every: bool, *, keep: bool) -> int:
    if bool(ids) == every:
        raise click.UsageError("give either IDs or --all")
    async with open_outbox(db, writing=True) as store:
        change = store.retry if keep else store.discard
        if every:
            return sum([await change(row.id) async for row in _rows(store, failed=True)])
        # In ID order, so that requests to one workflow ID wait again in the order they were made.
        wanted = sorted(set(ids))
        missing = [str(id) for id in wanted if not await change(id)]
    if missing:
        others = "; the others were changed" if len(missing) < len(wanted) else ""
        raise click.ClickException(f"no failed request has the ID {', '.join(missing)}{others}")
    return len(wanted)


async def _rows(store: OutboxStore, *, failed: bool) -> AsyncIterator[OutboxRow]:
    after = 0
    while page := await store.list_after(after, _PAGE_ROWS, failed=failed):
        for row in page:
            yield row
        after = page[-1].id


def _describe(row: OutboxRow, full: bool) -> dict[str, object]:
    request = decode_request(row.request)
    namespace, workflow_id = addressee(request)
    return {
        "id": row.id,
        "made_at": write_time(request.made_at_ns),
        "operation": request.WhichOneof("operation"),
        "namespace": namespace,
        "workflow_id": workflow_id,
        "failure": row.failure,
        **({"request": MessageToDict(request)} if full else {}),
    }
