"""Files as people write them, and the names that they end up with."""

import re

import pytest

from tests.grove.support import EXAMPLE, ROOT, load
from tt_persist import grove

RETRY_POLICY = """\
retry_policy {
  max_attempts: 5
  backoff: 1s
  max_backoff: 60s
}
"""
WORKFLOW = """\
workflow fulfill_order v1 {
  search {
    order_id: input.order_id
    customer_id: input.customer_id
  }
  // ...
}
"""
SERVICE = """\
service legacy_billing {
  operation calculate_tax {
    input: { amount: Decimal, region: String }
    output: { tax: Decimal, rate: Decimal }
  }
}
"""


def test_the_published_forms_are_accepted_alone_and_together(tmp_path):
    assert load(tmp_path, RETRY_POLICY).task_queues == []
    assert load(tmp_path, SERVICE).task_queues == []
    assert load(tmp_path, WORKFLOW).task_queues == ["app.main"]
    (code,) = load(tmp_path, RETRY_POLICY + WORKFLOW + SERVICE).generate().values()
    assert "class FulfillOrderInput(TypedDict):\n    order_id: str\n    customer_id: str\n" in code
    assert "maximum_attempts=5" in code


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("  ", "\u00a0\u00a0"),
        lambda text: text.replace("\n", ' // "é {\n'),
        lambda text: re.sub(r"(?<=\w): ", " /* a */ : /* } */ ", text),
        lambda text: re.sub(r"//.*|\n", " ", text),
    ],
)
def test_spelling_changes_nothing(tmp_path, change):
    (tmp_path / "acme").mkdir()
    for path in EXAMPLE.glob("*.grove"):
        (tmp_path / "acme" / path.name).write_bytes(change(path.read_text()).encode())
    assert grove.load(tmp_path).generate() == grove.load(EXAMPLE).generate()


def test_the_folder_and_the_file_name_the_project_and_the_module(tmp_path, monkeypatch):
    folder = tmp_path / "9-lives.shop"
    folder.mkdir()
    (folder / "order entry.grove").write_text(WORKFLOW)
    (folder / "._order entry.grove").write_bytes(b"\x00\x05\x16\x07")
    monkeypatch.chdir(folder)
    assert grove.load("order entry.grove", ".").task_queues == ["_9_lives_shop.order_entry"]
    (folder / "café.grove").write_text("")
    with pytest.raises(grove.SourceError, match="add a line: module NAME"):
        grove.load(folder)


def test_a_folder_includes_files_whose_extension_is_in_capitals(tmp_path):
    load(tmp_path, WORKFLOW)
    (tmp_path / "app" / "other.GROVE").write_text(WORKFLOW)
    assert grove.load(tmp_path).task_queues == ["app.main", "app.other"]


def test_names(tmp_path):
    versions = "".join(f"workflow process_order v{n} {{}}" for n in (2, 10, 1))
    load(tmp_path, f"project acme module fulfillment {versions}")
    registry = load(tmp_path, "project acme workflow process_order v1 {}", "returns")
    name = "acme::fulfillment::process_order"
    assert registry.temporal_type(f"{name}::v2") == "acme.fulfillment.process_order.v2"
    assert (
        registry.temporal_type("fulfillment.process_order") == "acme.fulfillment.process_order.v10"
    )
    assert registry.task_queue(name) == "acme.fulfillment"
    for wrong, message in {
        "process_order": f"could be {name} or acme::returns::process_order",
        f"{name}::v3": "has no v3; it has v1, v2, v10",
        "proces_order": "did you mean 'process_order'",
    }.items():
        with pytest.raises(grove.GroveError, match=message):
            registry.temporal_type(wrong)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("type A {}\n// café".encode("cp1252"), ":2:7: this is not UTF-8"),
        ("type A {}".encode("utf-16"), ":1:1: this is not UTF-8"),
        (b" " * (2**20 + 1), ":1:1: the file is over the limit"),
    ],
    ids=["cp1252", "utf-16", "large"],
)
def test_files_that_cannot_be_read(tmp_path, data, message):
    (tmp_path / "a.grove").write_bytes(data)
    with pytest.raises(grove.SourceError, match=message):
        grove.load(tmp_path)


def test_the_samples_in_the_reference_make_a_program(tmp_path):
    samples = re.findall(r"```grove\n(.*?)```", (ROOT / "docs" / "grove.md").read_text(), re.DOTALL)
    registry = load(tmp_path, "".join(samples))
    assert registry.task_queues == ["shop.orders"]
    assert registry.warnings == []
