"""Write docs/reference.md from the public modules' signatures and docstrings."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
PUBLIC_MODULES = {
    "tt_persist": "running.md",
    "tt_persist.errors": "stores.md",
    "tt_persist.metrics": "running.md",
    "tt_persist.execution": "execution-store.md",
    "tt_persist.tasks": "task-store.md",
    "tt_persist.namespaces": "namespace-store.md",
    "tt_persist.visibility": "visibility-store.md",
    "tt_persist.hosts": "host-store.md",
    "tt_persist.outbox": "outbox-store.md",
    "tt_persist.stores": "stores.md",
    "tt_persist.ownership": "ownership.md",
    "tt_persist.backends.opening": "stores.md",
    "tt_persist.streams": "streams.md",
    "tt_persist.grove": "grove.md",
    "tt_persist.grove.runtime": "grove.md",
    "tt_persist.testing": "testing.md",
    "tt_persist.testing.contract": "backends.md",
    "tt_persist.testing.fixtures": "testing.md",
    "tt_persist.testing.postgres": "testing.md",
}
"""Each public module, with the page that explains it. Its `__all__` holds its public names."""
_HANDED_OUT = {"Delivery", "OwnedBacklog", "OwnedShard", "Owner", "Transaction"}
"""The classes that only the library makes, whose constructors are private."""
_INTRODUCTION = """# API reference

This page lists every public name. A program that uses only these keeps working in later releases,
unless the [changelog](../CHANGELOG.md) gives an upgrade step. Every other module and name is
private, whether or not it starts with an underscore.

Each entry shows the first paragraph of its docstring, and `help()` shows the rest. The page is
written by `make reference`, and a test fails when the code differs from it.
"""


def render() -> str:
    package = griffe.load("tt_persist", search_paths=[ROOT / "src"], allow_inspection=False)
    parts, shown_in = [_INTRODUCTION], {}
    for path, guide in PUBLIC_MODULES.items():
        module = package.modules_collection[path]
        parts.append(f"## `{path}`\n\n{_summary(module)} See [{guide}]({guide}).\n")
        for name in sorted(module.exports, key=str.lower):
            member = module[name]
            member = member.final_target if member.is_alias else member
            if shown_in.setdefault(member.path, path) != path:
                parts.append(f"**`{name}`** is the same as in `{shown_in[member.path]}`.\n")
                continue
            assert member.docstring, f"{path}.{name} is public, so it needs a docstring"
            parts.append(f"**`{_signature(member)}`**\\\n{_summary(member)}\n")
            if member.is_class and (rows := list(_member_rows(member))):
                parts.append("\n".join(rows) + "\n")
    return "\n".join(parts)


def _member_rows(cls: griffe.Class) -> Iterator[str]:
    for name, member in cls.all_members.items():
        member = member.final_target if member.is_alias else member
        is_undeclared = "instance-attribute" in member.labels and not (
            "class-attribute" in member.labels or member.annotation or member.docstring
        )
        if not name.startswith(("_", "test_")) and not is_undeclared:
            yield f"- `{_signature(member)}`{': ' * bool(member.docstring)}{_summary(member)}"


def _signature(member: griffe.Object) -> str:
    if member.is_attribute:
        annotation = f": {member.annotation}" if member.annotation else ""
        has_default = member.value and (
            "class-attribute" in member.labels or "dataclass" in member.parent.labels
        )
        return f"{member.name}{annotation}" + (
            f" = {_default(member.value)}" if has_default else ""
        )
    if member.is_function:
        return f"{'async ' * ('async' in member.labels)}{member.signature()}"
    if member.name in _HANDED_OUT:
        return f"class {member.name}"
    initialiser = member.members.get("__init__")
    if initialiser is not None and initialiser.lineno:
        return f"class {initialiser.signature(name=member.name).removesuffix(' -> None')}"
    bases = ", ".join(str(base) for base in member.bases if not str(base).startswith("_"))
    return f"class {member.name}" + (f"({bases})" if bases else "")


def _default(value: griffe.Expr | str) -> str:
    """Show a field's default, and not the call to `field` or the like that declares it."""
    if not isinstance(value, griffe.ExprCall) or not re.match("field$|_", str(value.function)):
        return str(value)
    first = value.arguments[0]
    if not isinstance(first, griffe.ExprKeyword):
        return str(first)
    return f"{first.value}()" if first.name == "default_factory" else str(first.value)


def _summary(member: griffe.Object) -> str:
    first_paragraph = member.docstring.value.partition("\n\n")[0] if member.docstring else ""
    return re.sub(r"\s+", " ", first_paragraph)


if __name__ == "__main__":
    PAGE.write_text(render())
