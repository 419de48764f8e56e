"""Index Text attributes by whole words, where they were cut at each combining mark.

How words and terms are made is repeated here, so that no later change to the code affects this.
"""

import functools
import hashlib
import json
import re
import unicodedata
import uuid
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from alembic import op

revision = "0007"
down_revision = "0006"

_TEXT_TYPE = 1
_PREFIX_BYTES = 8
_MAX_WORD_LENGTH = 255
_PAGE_ROWS = 1000
_LETTERS = r"[^\W_]+"
_MARKABLE = "[\u0590-\U0010ffff]"
_JOINERS = "\u200c\u200d"
_VARIATION_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"

_READ_RUNS = sa.text("""
SELECT run_id, namespace_id, kind, close_time_ns, start_time_ns, attributes FROM tt_visibility
WHERE (run_id, namespace_id) > (:run_id, :namespace_id) AND attributes IS NOT NULL
ORDER BY run_id, namespace_id LIMIT :rows""")
_REMOVE_TERM = sa.text("""
DELETE FROM tt_visibility_terms
WHERE run_id = :run_id AND namespace_id = :namespace_id AND term = :term""")
_ADD_TERM = sa.text("""
INSERT INTO tt_visibility_terms (run_id, namespace_id, term, close_time_ns, start_time_ns)
VALUES (:run_id, :namespace_id, :term, :close_time_ns, :start_time_ns)
ON CONFLICT DO NOTHING""")


def upgrade() -> None:
    connection = op.get_bind()
    after: dict[str, Any] = {"run_id": b"", "namespace_id": b""}
    while page := connection.execute(_READ_RUNS, after | {"rows": _PAGE_ROWS}).mappings().all():
        removed, added = [], []
        for run in map(dict, page):
            for prefix, text in _texts(run):
                # Text with no words has the empty word, by which it is not null.
                pieces, words = _pieces(text) or {""}, _words(text) or {""}
                removed += [run | {"term": prefix + each.encode()} for each in pieces - words]
                added += [run | {"term": prefix + each.encode()} for each in words - pieces]
        for statement, terms in ((_REMOVE_TERM, removed), (_ADD_TERM, added)):
            if terms:
                connection.execute(statement, terms)
        after = dict(page[-1])


def downgrade() -> None:
    raise NotImplementedError("words are not cut again; restore a backup instead")


def _texts(run: dict[str, Any]) -> Iterator[tuple[bytes, str]]:
    """Yield the terms' prefix and the folded value of each Text attribute that may have marks."""
    try:
        attributes = json.loads(bytes(run["attributes"]))
        texts = [(name, _folded(text)) for name, type_, text in attributes if type_ == _TEXT_TYPE]
        namespace_id = uuid.UUID(bytes=bytes(run["namespace_id"]))
    except (ValueError, TypeError):
        return  # Damage is left as it is, for `db check` to report.
    for name, text in texts:
        if re.search(_MARKABLE, text):
            identity = f"{namespace_id} {run['kind']} {_TEXT_TYPE} {name}".encode()
            yield hashlib.blake2b(identity, digest_size=_PREFIX_BYTES).digest(), text


def _folded(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())


def _pieces(text: str) -> set[str]:
    return {each[:_MAX_WORD_LENGTH] for each in re.findall(_LETTERS, text)}


def _words(text: str) -> set[str]:
    word, optional_marks = _patterns()
    return {optional_marks.sub("", each)[:_MAX_WORD_LENGTH] for each in word.findall(text)}


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the pattern of a word, and that of the marks which are left out of it."""
    marks = _marks(0x0590, 0x20000) + _VARIATION_SELECTORS
    marked = f"(?<={_MARKABLE})[{marks}][{marks}{_JOINERS}]*"
    return (
        re.compile(f"{_LETTERS}(?:{marked}(?:(?={_MARKABLE}){_LETTERS})?)*"),
        re.compile(f"[{_marks(0x0590, 0x0700)}{_VARIATION_SELECTORS}{_JOINERS}]"),
    )


def _marks(start: int, stop: int) -> str:
    return "".join(c for c in map(chr, range(start, stop)) if unicodedata.category(c)[0] == "M")
