"""The namespace store on SQL.

A deleted namespace leaves its row as a tombstone, so that its versions are never used again.
"""

import dataclasses
import json

from tt_persist.backends import rules
from tt_persist.backends.arguments import check_limit
from tt_persist.backends.codec import id_to_find, uuid_bytes, uuid_text, uuid_to_find
from tt_persist.backends.sql.database import Database, Row
from tt_persist.namespaces import AttributeType, Namespace, NamespaceState

DELETED_MARK = b"\xff"
"""What starts the name of a tombstone, whose ID follows. It sorts after any name in UTF-8."""

_CREATE = """
INSERT INTO tt_namespaces AS t (id, name, version, details) VALUES ($1, $2, $3, $4)
ON CONFLICT (id) DO UPDATE SET name = $2, details = $4,
    version = CASE WHEN t.version < $3 THEN $3 ELSE t.version + 1 END
WHERE t.name > $5 RETURNING version"""

_UPDATE = """
UPDATE tt_namespaces SET name = $2, version = $3, details = $4
WHERE id = $1 AND version + 1 = $3 AND name < $5 RETURNING version"""

_DELETE = """
UPDATE tt_namespaces SET name = $2, details = $3
WHERE id = $1 AND version = coalesce($4, version) AND name <> $2 RETURNING version"""

_SELECT = "SELECT id, name, version, details FROM tt_namespaces"

_DETAILS = [
    f.name for f in dataclasses.fields(Namespace) if f.name not in ("id", "name", "version")
]


class SqlNamespaceStore:
    """A `NamespaceStore` on `tt_namespaces`, in which each write is one conditional statement."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def create(self, namespace: Namespace) -> None:
        if not await self._write(_CREATE, namespace):
            raise rules.namespace_taken(namespace)

    async def update(self, namespace: Namespace) -> None:
        if not await self._write(_UPDATE, namespace):
            raise rules.namespace_conflict(namespace)

    async def delete(self, namespace_id: str, version: int | None = None) -> None:
        rules.check_namespace_delete(namespace_id, version)
        stored_id = uuid_to_find(namespace_id)
        deleted = await self._db.change(_DELETE, stored_id, DELETED_MARK + stored_id, b"", version)
        if version is not None and not deleted:
            raise rules.namespace_not_at(namespace_id, version)

    async def get(self, name: str) -> Namespace | None:
        rows = await self._db.query(f"{_SELECT} WHERE name = $1", id_to_find(name))
        return _from_row(rows[0]) if rows else None

    async def get_by_id(self, namespace_id: str) -> Namespace | None:
        sql = f"{_SELECT} WHERE id = $1 AND name < $2"
        rows = await self._db.query(sql, uuid_to_find(namespace_id), DELETED_MARK)
        return _from_row(rows[0]) if rows else None

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        check_limit(limit)
        first = b"" if name is None else id_to_find(name) + b"\0"
        sql = f"{_SELECT} WHERE name >= $1 AND name < $2 ORDER BY name LIMIT $3"
        return [_from_row(row) for row in await self._db.query(sql, first, DELETED_MARK, limit)]

    async def _write(self, sql: str, namespace: Namespace) -> bool:
        try:
            return bool(await self._db.change(sql, *_to_row(namespace), DELETED_MARK))
        except rules.KeyTaken:
            raise rules.namespace_taken(namespace) from None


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
