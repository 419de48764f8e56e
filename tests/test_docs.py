"""The docs agree with the code: the API reference, the links, and the code that is shown."""

import importlib
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tt_persist
from scripts import generate_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_shows_the_public_api_as_it_is():
    assert generate_reference.PAGE.read_text() == generate_reference.render(), "make reference"


@pytest.mark.parametrize("path", generate_reference.PUBLIC_MODULES)
def test_every_name_in_the_reference_can_be_imported(path):
    module = importlib.import_module(path)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_a_top_level_module_is_in_the_reference_or_has_an_underscore():
    found = {module.name for module in pkgutil.iter_modules(tt_persist.__path__)}
    listed = {path.split(".")[1] for path in generate_reference.PUBLIC_MODULES if "." in path}
    assert {name for name in found if not name.startswith("_")} == listed


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(link)
    assert broken == []


def test_the_architecture_page_quotes_a_real_declaration():
    page = (ROOT / "docs" / "architecture.md").read_text()
    (quoted,) = re.findall(r"```python\n(.*?) *```", page, re.DOTALL)
    source = (ROOT / "src/tt_persist/_kinds/workflow/api/workflows.py").read_text()
    assert textwrap.dedent(quoted) in source


SAMPLES = {
    f"{page.name}-{number}": sample
    for page in PAGES
    for number, sample in enumerate(
        re.findall(
            r"```python\n((?:(?!```).)*)```\n\nIt prints:\n\n```text\n(.*?)```",
            page.read_text(),
            re.DOTALL,
        )
    )
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_prints_what_its_page_says(name, tmp_path):
    code, printed = SAMPLES[name]
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (printed, "")


def test_every_sample_in_a_guide_to_the_stores_is_run():
    for page in (*(ROOT / "docs").glob("*store*.md"), ROOT / "docs" / "ownership.md"):
        run = sum(name.startswith(page.name) for name in SAMPLES)
        assert run == page.read_text().count("```python") > 0, page.name
