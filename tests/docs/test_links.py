"""Every link in the manual leads somewhere, and every path that it names exists."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, name_of, prose

_FOLDERS = "benchmarks|deploy|docs|exporter|grafana|migrations|tests|\\.ci"
# A path from the repository's root. One with a capital letter, such as NAME.py, is a placeholder.
_PATH = re.compile(rf"(?<![\w/.@-])(?:{_FOLDERS})/[\w/.-]*")

every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    """Returns the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Returns the file and the anchor of each link that stays in the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page.read_text()))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def named_paths(text):
    return {path.rstrip(".") for path in _PATH.findall(text) if path.islower()}


@every_page
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@every_page
def test_every_path_that_a_page_names_exists(page):
    assert [path for path in named_paths(page.read_text()) if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) - {file for file, _ in relative_links(readme)} == set()


def test_every_page_that_the_source_names_exists():
    """Alerts, `--help` and the config that `init` writes all send the user to a page."""
    sources = [path for folder in ("exporter", "grafana") for path in (ROOT / folder).rglob("*.py")]
    named = {page for source in sources for page in re.findall(r"docs/[\w/-]+\.md", source.read_text())}
    assert {"docs/alerts.md", "docs/configuration.md"} <= named <= set(map(name_of, PAGES))
