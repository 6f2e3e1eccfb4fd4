"""The source keeps to the layout that docs/architecture.md describes."""

import ast
import re
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["_util", "_core", "_engines", "_search", "_models", "_tables", "_workflows"]
SOURCES = sorted((ROOT / "torchknn").glob("_*/**/*.py"))


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1] + ["datasets"] * (layer in ("_tables", "_workflows"))
    upward = [
        (str(path.relative_to(ROOT)), name)
        for path in SOURCES
        if path.relative_to(ROOT).parts[1] == layer
        for name in imports(path)
        if name.startswith("torchknn") and name.split(".")[1] not in allowed
    ]
    assert upward == []


def test_tables_use_no_torch():
    paths = [path for path in SOURCES if "_tables" in path.relative_to(ROOT).parts]
    assert paths and not [name for path in paths for name in imports(path) if name.split(".")[0] == "torch"]


def test_the_top_level_is_small_and_every_private_package_is_a_layer():
    assert len(list((ROOT / "torchknn").glob("*.py"))) <= 12
    assert {path.relative_to(ROOT).parts[1] for path in SOURCES} == set(LAYERS)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent for top in ("torchknn", "cli") for path in (ROOT / top).rglob("__init__.py")]
    found = [re.sub("^cli", "torchknn_cli", ".".join(folder.relative_to(ROOT).parts)) for folder in folders]
    assert sorted(listed) == sorted([*found, "torchknn.data"])


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    files = [path.as_posix() for top in ("torchknn", "cli", "tests") for path in (ROOT / top).rglob("*.py")]
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page))
    assert named and [name for name in named if not any(f"/{name}" in file for file in files)] == []
