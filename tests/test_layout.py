"""The rules on the source tree that no linter holds."""

import ast
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for folder in ("exporter", "grafana", "migrations") for path in (ROOT / folder).rglob("*.py")]


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, classes in names.items() if classes > 1] == []


def test_every_folder_of_source_is_a_package_that_is_installed():
    """A folder without `__init__.py` would also escape the import contracts."""
    folders = {path.parent for path in SOURCES}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []
    packages = {".".join(folder.relative_to(ROOT).parts).removeprefix("exporter.") for folder in folders}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    assert {name.removeprefix("exporter.") for name in listed} == packages
