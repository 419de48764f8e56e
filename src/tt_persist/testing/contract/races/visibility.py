"""Races for a visibility record: writes and deletions that arrive late, or together."""

from collections.abc import Iterator

from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.stores import Stores
from tt_persist.testing.contract.races.history import History, Operation, read
from tt_persist.testing.contract.races.plans import Move, duels
from tt_persist.testing.contract.races.subject import Subject
from tt_persist.testing.contract.samples import uuid_of
from tt_persist.visibility import Attribute, VisibilityDelete, VisibilityRecord, parse_query

Change = VisibilityRecord | VisibilityDelete
"""The model's state is the change that prevails."""

_COLOURS = ("red", "green")
_HOUR_SECONDS = 3600.0


class Listing(Subject[Change]):
    """The record of one run. A new write changes its colour, by which it is searched for."""

    actions = ("write", "leap", "delete", "write_out_of_order", "delete_out_of_order")
    rivals = actions
    fixed_plans = duels(actions)
    last_move = Move("purge_and_write", is_deposed=True)

    async def begin(self) -> None:
        attributes = {"colour": AttributeType.KEYWORD}
        self._id = uuid_of(next(self.numbers))
        self._namespace = Namespace(self._id, "shop", 1, search_attributes=attributes)
        nothing = VisibilityDelete(self._id, self._id, 0)
        self.history = History[Change](nothing)
        await self.set_up(self.plan(Move("leap"), nothing))

    def plan(self, move: Move, state: Change) -> Operation[Change]:
        # An owner that was deposed before the last write knows only the version before it.
        version = state.version - 1 if move.is_deposed else state.version + 1
        deletion = VisibilityDelete(self._id, self._id, version)
        changes: list[Change]
        match move.action:
            case "leap":
                changes = [self._record(version + 1)]
            case "delete":
                changes = [deletion]
            case "write_out_of_order":
                changes = [self._record(version + 1), self._record(version)]
            case "delete_out_of_order":
                changes = [deletion, self._record(version)]
            case _:
                changes = [self._record(version)]

        async def write(stores: Stores) -> None:
            if move.action == "purge_and_write":
                await stores.visibility.purge_tombstones(_HOUR_SECONDS, 1000)
            await stores.visibility.write(changes)

        text = ", ".join(f"{type(each).__name__} at version {each.version}" for each in changes)
        # Of equals, `max` gives the first, and the later write prevails.
        return Operation(text, write, lambda old: (max([*changes[::-1], old], key=_rank), None))

    def reads(self) -> Iterator[Operation[Change]]:
        yield read(
            "get the record",
            lambda stores: stores.visibility.get(self._id, self._id),
            lambda change: change if isinstance(change, VisibilityRecord) else None,
        )
        yield from map(self._counting, _COLOURS)

    def _record(self, version: int) -> VisibilityRecord:
        number = next(self.numbers)
        colour = Attribute("colour", AttributeType.KEYWORD, _COLOURS[number % len(_COLOURS)])
        record = VisibilityRecord(self._id, self._id, version, "order", 1, 1)
        return record._replace(attributes=(colour,), details=b"%d" % number)

    def _counting(self, colour: str) -> Operation[Change]:
        query = parse_query(f"colour = '{colour}'", self._namespace)
        return read(
            f"count the {colour} runs",
            lambda stores: stores.visibility.count(query),
            lambda now: int(
                isinstance(now, VisibilityRecord) and now.attributes[0].value == colour
            ),
        )


def _rank(change: Change) -> tuple[int, bool]:
    return change.version, isinstance(change, VisibilityDelete)
