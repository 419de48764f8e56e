"""`tt-persist query`, which searches a database's workflows or standalone activities."""

import json
from collections.abc import AsyncIterator, Sequence

import click
from rich.cells import cell_len

from tt_persist._server.cli.common import db_option, run
from tt_persist.backends.opening import open_stores
from tt_persist.execution import Kind
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.ownership._engines import DEFAULT_NAMESPACE, engine_of
from tt_persist.visibility import BadQuery, VisibilityReader, VisibilityRecord, fields, read_page
from tt_persist.visibility.fields import Field
from tt_persist.visibility.literals import write_time
from tt_persist.visibility.parsing import Statement, parse_statement
from tt_persist.visibility.records import AttributeValue

_Row = dict[str, AttributeValue | None]

_TABLE_ROWS = 100
_PAGE_SIZE = 1000
_MAX_COLUMN_WIDTH = 60
_COUNT = "Count"
_SUMMARY = ("WorkflowId", "RunId", "WorkflowType", "ExecutionStatus", "StartTime", "CloseTime")
_ACTIVITY_NAMES = {field.name: name for name, field in fields.ACTIVITY_FIELDS.items()}


@click.command()
@click.argument("text", metavar="[QUERY]", default="")
@db_option
@click.option("-n", "--namespace", help="Where to search.  [default: default, or an engine's own]")
@click.option("--json", "as_json", is_flag=True, help="Print every match, as a JSON array.")
def query(text: str, db: str, namespace: str | None, as_json: bool) -> None:
    """Search workflow executions, or standalone activities.

    QUERY is a Temporal list filter, bare or in a SELECT. The database is read directly, whether
    or not a server is using it. A table stops at 100 rows unless the query has a LIMIT.

    \b
      tt-persist query "SELECT * FROM executions WHERE order_id = 'ord-123'"
      tt-persist query "ExecutionStatus = 'Failed' ORDER BY StartTime DESC LIMIT 10"
      tt-persist query "SELECT WorkflowId, order_id FROM executions" --json
      tt-persist query "SELECT COUNT(*) FROM executions GROUP BY WorkflowType"
      tt-persist query "SELECT * FROM activities WHERE ActivityType = 'resize'"
    """
    try:
        run(_search(text, db, namespace, as_json))
    except BadQuery as error:
        raise click.ClickException(_printable(f"invalid query: {error}")) from None


async def _search(text: str, db: str, namespace_name: str | None, as_json: bool) -> None:
    async with open_stores(db, create=False) as stores:
        if namespace_name is None:
            namespace_name = await engine_of(stores.namespaces) or DEFAULT_NAMESPACE
        namespace = await stores.namespaces.get(namespace_name)
        if namespace is None:
            names = ", ".join(each.name for each in await stores.namespaces.list_after(None, 20))
            raise click.ClickException(
                _printable(f"there is no namespace {namespace_name!r}; found: {names or 'none'}")
            )
        statement = parse_statement(text, namespace)
        if as_json:
            await _print_json(_rows(stores.visibility, statement, namespace))
            return
        is_cut = statement.limit is None
        if is_cut:
            statement = statement._replace(limit=_TABLE_ROWS + 1)
        rows = [row async for row in _rows(stores.visibility, statement, namespace)]
    shown = rows[:_TABLE_ROWS] if is_cut else rows
    _print_table(_headings(statement, shown), shown)
    if len(shown) < len(rows):
        click.echo(f"Showing the first {_TABLE_ROWS}. For more, add a LIMIT or --json.", err=True)


async def _rows(
    reader: VisibilityReader, statement: Statement, namespace: Namespace
) -> AsyncIterator[_Row]:
    query = statement.query
    remaining = 2**62 if statement.limit is None else statement.limit
    if query.group_by is not None:
        for value, runs in await reader.count_groups(query, remaining):
            yield {
                _heading(statement, query.group_by.name): _plain(query.group_by, value),
                _COUNT: runs,
            }
    elif statement.counts:
        if remaining:
            yield {_COUNT: await reader.count(query)}
    else:
        known = set(fields.known_fields(namespace.search_attributes).values())
        token = b""
        while remaining:
            records, token = await read_page(reader, query, min(remaining, _PAGE_SIZE), token)
            for record in records:
                yield _row_of(record, statement, known)
            remaining = remaining - len(records) if token else 0


def _row_of(record: VisibilityRecord, statement: Statement, known: set[Field]) -> _Row:
    values = {field: getattr(record, name) for field, name in fields.RECORD_FIELDS.items()}
    values |= {Field(name, type_): value for name, type_, value in record.attributes}
    shown = statement.columns or [field for field in values if field in known]
    return {_heading(statement, field.name): _plain(field, values.get(field)) for field in shown}


def _heading(statement: Statement, name: str) -> str:
    return _ACTIVITY_NAMES.get(name, name) if statement.query.kind == Kind.ACTIVITY else name


def _plain(field: Field, value: AttributeValue | None) -> AttributeValue | None:
    if not isinstance(value, int):
        return value
    if field == fields.STATUS:
        return fields.STATUS_NAMES[value]
    return write_time(value) if field.type is AttributeType.DATETIME else value


async def _print_json(rows: AsyncIterator[_Row]) -> None:
    # Rows are printed one by one, so that any number fit in memory, and in ASCII, which is safe
    # on a terminal.
    before = "[\n"
    async for row in rows:
        click.echo(f"{before}  {json.dumps(row)}", nl=False)
        before = ",\n"
    click.echo("[]" if before == "[\n" else "\n]")


def _headings(statement: Statement, rows: Sequence[_Row]) -> list[str]:
    if statement.counts:
        group_by = statement.query.group_by
        return [_heading(statement, group_by.name), _COUNT] if group_by else [_COUNT]
    if statement.columns:
        return [_heading(statement, field.name) for field in statement.columns]
    summary = [_heading(statement, name) for name in _SUMMARY]
    attributes = {name for row in rows for name in row} - {*fields.SYSTEM, *summary}
    return [*summary, *sorted(attributes)]


def _print_table(headings: Sequence[str], rows: Sequence[_Row]) -> None:
    """Print aligned columns. No value is cut or wrapped, so that IDs can be copied and found."""
    lines = [[_printable(heading) for heading in headings]]
    lines += [[_cell(row.get(heading)) for heading in headings] for row in rows]
    widths = [
        min(max(map(cell_len, column)), _MAX_COLUMN_WIDTH) for column in zip(*lines, strict=True)
    ]
    for line in lines:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        text = "  ".join(cells).rstrip()
        click.echo(click.style(text, bold=True) if line is lines[0] else text)


def _cell(value: AttributeValue | None) -> str:
    if value is None:
        return ""
    return _printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    """Escape control characters, so that stored text cannot command a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
