import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "guarantees.md").read_text()
LINK = re.compile(r"\[`(test_\w+)`\]\((\S+?)\)")


def test_every_named_test_exists():
    links = LINK.findall(PAGE)
    assert len(links) == PAGE.count("`test_")
    assert [name for name, path in links if f"def {name}(" not in (DOCS / path).read_text()] == []


def test_every_guarantee_names_a_test():
    tables = re.findall(r"\| Guarantee \| Test \|\n.*\n((?:\|.*\n)+)", PAGE)
    rows = "".join(tables).splitlines()
    assert rows
    assert [row for row in rows if not LINK.search(row)] == []
