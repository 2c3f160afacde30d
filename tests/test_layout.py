"""Rules for the whole package that neither ruff nor import-linter holds."""

import ast
import re
import tomllib
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def modules():
    return {module_name(path): ast.parse(path.read_bytes()) for path in (ROOT / "monitor").rglob("*.py")}


def imported(tree):
    """Imports inside functions and for type checkers count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (("", alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_client_holds_all_that_it_imports(modules):
    built = tomllib.loads((ROOT / "deploy/client/pyproject.toml").read_text())["tool"]["hatch"]["build"]
    paths = [ROOT / path for path in built["targets"]["wheel"]["force-include"].values()]
    assert all(path.exists() for path in paths)
    shipped = {module_name(file) for path in paths for file in (path, *path.rglob("*")) if file.suffix == ".py"}
    needed = {full if full in modules else parent for name in shipped for parent, full in imported(modules[name])}
    assert "monitor.core.analyzer" in needed
    assert needed & modules.keys() <= shipped


def type_names(tree):
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and not ast.unparse(node.value).startswith("TypeVar("):
            yield ast.unparse(node.targets[0])


def test_no_public_type_name_has_two_meanings(modules):
    places = defaultdict(set)
    for module, tree in modules.items():
        for name in filter(re.compile(r"[A-Z][a-z]\w*").fullmatch, type_names(tree)):
            places[name].add(module)
    # Users import both of these, and each is named by its specification.
    assert {name: found for name, found in places.items() if len(found) > 1} == {
        "SelfModel": {"monitor.core.guard", "monitor.sdk.self_model.model"}
    }


@pytest.mark.parametrize("library", ["aiokafka", "faust-streaming", "kafka-python"])
def test_a_library_whose_private_parts_are_used_is_pinned_to_the_tested_release(library):
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"{library}=={version(library)}" in [re.sub(r"\[.*\]", "", each) for each in required]
