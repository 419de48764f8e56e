"""Text search in scripts that have combining marks, in new indexes and in those of 0.1.0."""

import asyncio
import re
import unicodedata

from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import parse_sql_url, reading
from tt_persist.backends.migrations.running import upgrade_schema
from tt_persist.backends.opening import open_stores, upgrade, with_schema_lock
from tt_persist.backends.schema import visibility as runs
from tt_persist.backends.schema import visibility_terms as terms
from tt_persist.backends.sql.visibility.rows import writes_for
from tt_persist.testing.contract.visibility import find, record
from tt_persist.visibility import values

TEXTS = {
    1: "काम",
    2: "राम की किताब",
    3: "5वीं कक्षा",
    4: "שָׁלוֹם",
    5: "مُحَمَّد",
    6: "かき",
    7: "がき",
    8: "ශ්\u200dරී",
    9: "plain Café 1\ufe0f\u20e3",
    10: "க",
    11: "கோடு",
}
RECORDS = [record(number, text=text) for number, text in TEXTS.items()]
ANSWERS = {
    "text = 'की'": [2],
    "text = 'काम'": [1],
    "text = 'क'": [],
    "text = '5वीं'": [3],
    "text = 'राम-किताब'": [2],
    "text = 'שלום'": [4],
    "text = 'محمد'": [5],
    "text = 'がき'": [7],
    "text = 'かき'": [6],
    "text = 'き'": [],
    "text = 'ශ්රී'": [8],
    "text = 'cafe-1'": [9],
    "text = 'க'": [10],
    "text != 'கோடு'": [10, 9, 8, 7, 6, 5, 4, 3, 2, 1],
    "text IS NULL": [],
}


def released_words(text):
    """The words as 0.1.0 cut them."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    return [word[:255] for word in re.findall(r"[^\W_]+", plain)]


async def write_as_released(url, records, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(values, "words", released_words)
        writes = writes_for(records)

    def load(connection):
        upgrade_schema(connection, "0004")
        connection.execute(runs.insert(), [write.run._asdict() for write in writes])
        rows = [term for write in writes for term in write.terms]
        connection.execute(
            terms.insert(), [dict(zip(terms.c.keys(), row, strict=True)) for row in rows]
        )

    await asyncio.to_thread(with_schema_lock, url, load)


async def misindexed(url, records):
    async with reading(parse_sql_url(url)) as transaction:
        audit = Audit(transaction)
        return [each for each in records if not await audit.is_indexed(each)]


async def test_a_word_is_found_whole_with_its_marks(db_url):
    async with open_stores(db_url) as stores:
        await stores.visibility.write(RECORDS)
        assert {query: await find(stores, query) for query in ANSWERS} == ANSWERS


async def test_an_upgrade_joins_the_words_that_were_indexed_in_pieces(empty_url, monkeypatch):
    await write_as_released(empty_url, RECORDS, monkeypatch)
    await upgrade(empty_url)
    async with open_stores(empty_url) as stores:
        assert {query: await find(stores, query) for query in ANSWERS} == ANSWERS
    assert await misindexed(empty_url, RECORDS) == []


async def test_an_upgrade_reaches_every_run_and_keeps_its_other_terms(empty_url, monkeypatch):
    texts = ["काम काम", "\u093e", "कि" * 200, "plain", "東京 café", "ｶﾞ"]
    records = [record(n, text=texts[n % len(texts)], word="काम") for n in range(1, 1202)]
    records.append(record(1202, word="काम"))
    await write_as_released(empty_url, records, monkeypatch)
    await upgrade(empty_url)
    assert await misindexed(empty_url, records) == []
