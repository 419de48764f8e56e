"""Races for a namespace: changes and deletions from copies that are out of date."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from tt_persist.errors import AlreadyExists, VersionConflict
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.testing.contract.races.history import History, Operation, read
from tt_persist.testing.contract.races.plans import Move, duels
from tt_persist.testing.contract.races.subject import Subject
from tt_persist.testing.contract.samples import uuid_of


class NamespacesModel(NamedTuple):
    """The namespaces by ID, and the last version that each ID has had, even if it is deleted."""

    stored: Mapping[str, Namespace] = {}
    versions: Mapping[str, int] = {}

    def named(self, name: str) -> Namespace | None:
        return next((each for each in self.stored.values() if each.name == name), None)

    def create(self, new: Namespace) -> tuple[Self, object]:
        if new.id in self.stored or self.named(new.name):
            return self, AlreadyExists
        return self._with(replace(new, version=self.versions.get(new.id, 0) + 1)), None

    def update(self, new: Namespace) -> tuple[Self, object]:
        if not self._is_at(new.id, new.version - 1):
            return self, VersionConflict
        if (self.named(new.name) or new).id != new.id:
            return self, AlreadyExists
        return self._with(new), None

    def delete(self, namespace_id: str, version: int | None) -> tuple[Self, object]:
        if version is not None and not self._is_at(namespace_id, version):
            return self, VersionConflict
        kept = {id: each for id, each in self.stored.items() if id != namespace_id}
        return self._replace(stored=kept), None

    def _is_at(self, namespace_id: str, version: int) -> bool:
        return namespace_id in self.stored and self.versions[namespace_id] == version

    def _with(self, new: Namespace) -> Self:
        versions = {**self.versions, new.id: new.version}
        return self._replace(stored={**self.stored, new.id: new}, versions=versions)


class Namespaces(Subject[NamespacesModel]):
    """A namespace, and an heir that wants its name."""

    actions = ("update", "rename", "delete", "purge", "create_again", "create_heir")
    rivals = actions
    fixed_plans = duels(actions)
    last_move = Move("create_again")

    async def begin(self) -> None:
        self._id, self._heir_id = uuid_of(next(self.numbers)), uuid_of(next(self.numbers))
        self._name, self._other_name = f"shop {self._id}", f"deleted {self._id}"
        self._copies = [Namespace(self._id, self._name, retention_ns=1)]
        self.history = History(NamespacesModel())
        for action in ("create_again", "update"):
            await self.set_up(self.plan(Move(action), NamespacesModel()))

    def plan(self, move: Move, state: NamespacesModel) -> Operation[NamespacesModel]:
        if (latest := state.stored.get(self._id)) and latest != self._copies[-1]:
            self._copies.append(latest)
        seen = self._copies[move.choice % len(self._copies) if move.is_deposed else -1]
        new = replace(seen, version=seen.version + 1, description=str(next(self.numbers)))
        match move.action:
            case "update" | "rename":
                if move.action == "rename":
                    name = self._other_name if seen.name == self._name else self._name
                    new = replace(new, name=name, state=NamespaceState.DELETED)
                return Operation(
                    f"{move.action} to version {new.version}, described as {new.description}",
                    lambda stores: stores.namespaces.update(new),
                    lambda namespaces: namespaces.update(new),
                )
            case "delete" | "purge":
                version = seen.version if move.action == "delete" else None
                return Operation(
                    f"delete at version {version}",
                    lambda stores: stores.namespaces.delete(seen.id, version),
                    lambda namespaces: namespaces.delete(seen.id, version),
                )
            case _:
                new_id = self._id if move.action == "create_again" else self._heir_id
                new = Namespace(new_id, self._name, 1, description=new.description)
                return Operation(
                    f"{move.action}, described as {new.description}",
                    lambda stores: stores.namespaces.create(new),
                    lambda namespaces: namespaces.create(new),
                )

    def reads(self) -> Iterator[Operation[NamespacesModel]]:
        yield from map(_by_id, (self._id, self._heir_id))
        yield from map(_by_name, (self._name, self._other_name))


def _by_id(namespace_id: str) -> Operation[NamespacesModel]:
    return read(
        f"get {namespace_id}",
        lambda stores: stores.namespaces.get_by_id(namespace_id),
        lambda namespaces: namespaces.stored.get(namespace_id),
    )


def _by_name(name: str) -> Operation[NamespacesModel]:
    return read(
        f"get {name!r}",
        lambda stores: stores.namespaces.get(name),
        lambda namespaces: namespaces.named(name),
    )
