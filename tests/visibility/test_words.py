"""Text search in scripts that have combining marks, in new indexes and in those of 0.1.0."""

import re
import unicodedata

import pytest

from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import parse_sql_url, reading
from tt_persist.backends.opening import open_stores
from tt_persist.backends.sql.visibility import rows
from tt_persist.testing.contract.visibility import find, record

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


@pytest.fixture
async def stores(sql_url):
    async with open_stores(sql_url) as stores:
        yield stores


def released_terms(attribute):
    """The words as 0.1.0 cut them."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", attribute.value).casefold())
    return set(re.findall(r"[^\W_]+", plain))


async def write_as_released(stores, records, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rows, "searchable", released_terms)
        patch.setattr(rows, "_term_bytes", lambda value, _: value.encode())
        await stores.visibility.write(records)


async def test_a_word_is_found_whole_with_its_marks(db_url):
    async with open_stores(db_url) as stores:
        await stores.visibility.write(RECORDS)
        assert {query: await find(stores, query) for query in ANSWERS} == ANSWERS


async def test_words_that_were_indexed_in_pieces_are_found_whole(stores, monkeypatch):
    for query, answer in ANSWERS.items():
        await write_as_released(stores, RECORDS, monkeypatch)
        assert await find(stores, query) == answer, query


async def test_a_run_is_indexed_again_once_and_only_if_a_search_concerns_it(stores, monkeypatch):
    records = [record(number, text="काम") for number in range(1, 101)]
    await write_as_released(stores, [*records, record(101, text="राम plain")], monkeypatch)
    written, write = [], stores.visibility.write
    monkeypatch.setattr(stores.visibility, "write", lambda c: written.extend(c) or write(c))
    for _ in range(2):
        assert len(await find(stores, "text = 'काम plain'")) == 101
    assert sorted(written) == sorted(records)


async def test_a_check_does_not_take_pieces_for_damage(stores, sql_url, monkeypatch):
    await write_as_released(stores, RECORDS, monkeypatch)
    async with reading(parse_sql_url(sql_url)) as transaction:
        audit = Audit(transaction)
        assert all([await audit.is_indexed(each) for each in RECORDS])
        assert not await audit.is_indexed(record(1, text="राम"))
