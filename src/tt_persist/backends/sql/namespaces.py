"""The namespace store on SQL."""

import dataclasses
import json

from tt_persist.backends import rules
from tt_persist.backends.arguments import check_limit
from tt_persist.backends.codec import id_to_find, uuid_bytes, uuid_text, uuid_to_find
from tt_persist.backends.sql.database import Database, Row
from tt_persist.namespaces import AttributeType, Namespace, NamespaceState

_CREATE = """
INSERT INTO tt_namespaces (id, name, version, details) VALUES ($1, $2, $3, $4)
ON CONFLICT DO NOTHING RETURNING version"""

_UPDATE = """
UPDATE tt_namespaces SET name = $2, version = $3, details = $4
WHERE id = $1 AND version + 1 = $3 RETURNING version"""

_DELETE = "DELETE FROM tt_namespaces WHERE id = $1"

_SELECT = "SELECT id, name, version, details FROM tt_namespaces"

_DETAILS = [
    f.name for f in dataclasses.fields(Namespace) if f.name not in ("id", "name", "version")
]


class SqlNamespaceStore:
    """A `NamespaceStore` on `tt_namespaces`, in which each write is one conditional statement."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def create(self, namespace: Namespace) -> None:
        if not await self._db.change(_CREATE, *_to_row(namespace)):
            raise rules.namespace_taken(namespace)

    async def update(self, namespace: Namespace) -> None:
        try:
            if not await self._db.change(_UPDATE, *_to_row(namespace)):
                raise rules.namespace_conflict(namespace)
        except rules.KeyTaken:
            raise rules.namespace_taken(namespace) from None

    async def delete(self, namespace_id: str) -> None:
        await self._db.change(_DELETE, uuid_to_find(namespace_id))

    async def get(self, name: str) -> Namespace | None:
        rows = await self._db.query(f"{_SELECT} WHERE name = $1", id_to_find(name))
        return _from_row(rows[0]) if rows else None

    async def get_by_id(self, namespace_id: str) -> Namespace | None:
        rows = await self._db.query(f"{_SELECT} WHERE id = $1", uuid_to_find(namespace_id))
        return _from_row(rows[0]) if rows else None

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        check_limit(limit)
        first = b"" if name is None else id_to_find(name) + b"\0"
        sql = f"{_SELECT} WHERE name >= $1 ORDER BY name LIMIT $2"
        return [_from_row(row) for row in await self._db.query(sql, first, limit)]


def _to_row(namespace: Namespace) -> Row:
    rules.check_namespace(namespace)
    details = json.dumps({name: getattr(namespace, name) for name in _DETAILS}, default=dict)
    return uuid_bytes(namespace.id), namespace.name.encode(), namespace.version, details.encode()


def _from_row(row: Row) -> Namespace:
    namespace_id, name, version, stored_details = row
    details = json.loads(stored_details)
    details["state"] = NamespaceState(details["state"])
    details["search_attributes"] = {
        attribute: AttributeType(type_) for attribute, type_ in details["search_attributes"].items()
    }
    return Namespace(id=uuid_text(namespace_id), name=name.decode(), version=version, **details)
