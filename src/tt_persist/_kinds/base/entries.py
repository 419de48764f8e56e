"""The keyed parts of a run's state. A commit rewrites only those that changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.message import Message

EntryT = TypeVar("EntryT", bound=Message)
_Labeller = Callable[[Any], str]

_INLINE_ENTRIES = 12
_INLINE_ENTRY_BYTES = 512


class AllEntries:
    """All entries of one run: committed ones as bytes, and this transition's changes over them.

    An entry's stored name is its collection's letter followed by its key. The first few small
    entries travel inside the state; the others have rows of their own.
    """

    __slots__ = ("_tallies", "changes", "counts", "inline", "saved", "saved_count", "size_bytes")

    def __init__(self) -> None:
        self.inline: dict[str, bytes] = {}
        self.saved: dict[str, dict[str, bytes]] = {}
        self.changes: dict[str, Message | None] = {}
        self.counts: defaultdict[str, int] = defaultdict(int)
        """How many entries the changes add to each collection."""
        self._tallies: dict[tuple[str, type[Message], _Labeller], Counter[str]] = {}
        """The counts over the saved entries, for each question that `count_by` has been asked."""
        self.saved_count = self.size_bytes = 0

    def load(self, inline: Mapping[str, bytes], rows: Mapping[bytes, bytes]) -> None:
        """Take the entries of a stored run."""
        self.inline = dict(inline)
        stored = self.inline | {name.decode(): data for name, data in rows.items()}
        for name, data in sorted(stored.items()):
            self.saved.setdefault(name[0], {})[name[1:]] = data
            self.size_bytes += len(name) + len(data)
        self.saved_count = len(stored)

    def count_by(self, letter: str, entry_type: type[Message], label_of: _Labeller) -> Counter[str]:
        saved, asked = self.saved.get(letter, {}), (letter, entry_type, label_of)
        if asked not in self._tallies:
            entries = map(entry_type.FromString, saved.values())
            self._tallies[asked] = Counter(map(label_of, entries))
        counts = self._tallies[asked].copy()
        for name, entry in self.changes.items():
            if name[0] == letter:
                if (before := saved.get(name[1:])) is not None:
                    counts[label_of(entry_type.FromString(before))] -= 1
                if entry is not None:
                    counts[label_of(entry)] += 1
        return +counts

    def discard_changes(self) -> None:
        self.changes.clear()
        self.counts.clear()

    def seal(self) -> list[tuple[bytes, bytes | None]]:
        """Make the changes the saved entries, and return the rows to write or remove."""
        for asked in self._tallies:
            self._tallies[asked] = self.count_by(*asked)
        rows: list[tuple[bytes, bytes | None]] = []
        for name, entry in self.changes.items():
            collection, key = self.saved.setdefault(name[0], {}), name[1:]
            before = collection.get(key)
            after = None if entry is None else entry.SerializeToString()
            if after == before:
                continue
            had_row = before is not None and self.inline.pop(name, None) is None
            if before is not None:
                self.size_bytes -= len(name) + len(before)
            if after is None:
                del collection[key]
                if had_row:
                    rows.append((name.encode(), None))
                continue
            collection[key] = after
            self.size_bytes += len(name) + len(after)
            fits = len(after) <= _INLINE_ENTRY_BYTES and len(self.inline) < _INLINE_ENTRIES
            if fits and not had_row:
                self.inline[name] = after
            else:
                rows.append((name.encode(), after))
        self.saved_count += sum(self.counts.values())
        self.discard_changes()
        return rows


@dataclass(slots=True, eq=False)
class Entries(Generic[EntryT]):
    """A view of one collection of a run's entries, which works like a mapping."""

    _all: AllEntries
    _letter: str
    _type: type[EntryT]

    def get(self, key: object) -> EntryT | None:
        """Return the entry, for reading only: a change to it may be lost."""
        name = f"{self._letter}{key}"
        if name in self._all.changes:
            return self._all.changes[name]  # type: ignore[return-value]
        collection = self._all.saved.get(self._letter)
        data = collection.get(name[1:]) if collection else None
        return None if data is None else self._type.FromString(data)

    def edit(self, key: object) -> EntryT | None:
        """Return the entry, such that changes to it are committed with the transition."""
        entry = self.get(key)
        if entry is not None:
            self._all.changes[f"{self._letter}{key}"] = entry
        return entry

    def put(self, key: object, entry: EntryT) -> None:
        if key not in self:
            self._all.counts[self._letter] += 1
        self._all.changes[f"{self._letter}{key}"] = entry

    def remove(self, key: object) -> None:
        if key in self:
            self._all.counts[self._letter] -= 1
            self._all.changes[f"{self._letter}{key}"] = None

    def items(self) -> Iterator[tuple[str, EntryT]]:
        """Yield the keys and entries in no promised order. They may be changed meanwhile."""
        keys = dict.fromkeys(self._all.saved.get(self._letter, ()))
        for name in self._all.changes:
            if name[0] == self._letter:
                keys[name[1:]] = None
        for key in keys:
            if (entry := self.get(key)) is not None:
                yield key, entry

    def numbered(self) -> list[tuple[int, EntryT]]:
        """Return the entries of a collection whose keys are integers, in order."""
        return sorted(((int(key), entry) for key, entry in self.items()), key=lambda pair: pair[0])

    def count_by(self, label_of: Callable[[EntryT], str]) -> Counter[str]:
        """Count the entries that have each label.

        The counts are kept, so after the first call with this function only changed entries are
        read. It must therefore be a module's function, and not a fresh closure.
        """
        return self._all.count_by(self._letter, self._type, label_of)

    def size_bytes(self) -> int:
        """Return the size of the serialised entries, measuring only those that have changed."""
        saved = self._all.saved.get(self._letter, {})
        size_bytes = sum(map(len, saved.values()))
        for name, entry in self._all.changes.items():
            if name[0] == self._letter:
                size_bytes -= len(saved.get(name[1:], b""))
                size_bytes += 0 if entry is None else entry.ByteSize()
        return size_bytes

    def __contains__(self, key: object) -> bool:
        name = f"{self._letter}{key}"
        if name in self._all.changes:
            return self._all.changes[name] is not None
        return name[1:] in self._all.saved.get(self._letter, ())

    def __len__(self) -> int:
        saved = self._all.saved.get(self._letter, ())
        return len(saved) + self._all.counts.get(self._letter, 0)


class _HasEntries(Protocol):
    all_entries: AllEntries
    collections: dict[str, Entries[Any]]


@dataclass(frozen=True, slots=True)
class Collection(Generic[EntryT]):
    """The declaration of one collection of entries, which its kind lists in its specification."""

    letter: str
    """The first letter of each entry's stored name. It never changes and is never reused."""
    name: str
    """The collection's name in a snapshot."""
    entry_type: type[EntryT]
    is_secret: bool = False
    """A snapshot leaves the entries out."""

    def of(self, run: _HasEntries) -> Entries[EntryT]:
        """Return this collection in the run."""
        if self.letter not in run.collections:
            run.collections[self.letter] = Entries(run.all_entries, self.letter, self.entry_type)
        return run.collections[self.letter]
