"""Imports run one way, and the library loads without torch."""

import ast
import importlib.util
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import constrain

ROOT = Path(__file__).parents[1]
FOLDERS = ("constrain", "engine", "adapters")


def package_of(path):
    parts = path.parent.relative_to(ROOT).parts
    return ".".join(parts if parts[0] == "constrain" else ("constrain", *parts))


def imports(folder):
    """(file, dotted name) for all that the files of a folder import, at any depth of code."""
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(relative, package_of(path))
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def is_under(name, *packages):
    return any(f"{name}.".startswith(f"constrain.{package}.") for package in packages)


@pytest.mark.parametrize(
    ("folder", "barred"),
    [("constrain", ["engine", "adapters"]), ("engine", ["adapters"]), ("adapters", ["engine"])],
)
def test_no_package_imports_one_above_or_beside_it(folder, barred):
    assert [(path, name) for path, name in imports(folder) if is_under(name, *barred)] == []


def test_the_core_knows_only_itself_and_the_error():
    own = [name for _, name in imports("constrain/core") if name.startswith("constrain.")]
    assert own and [name for name in own if not is_under(name, "core", "errors")] == []


def test_adapters_use_only_public_names():
    own = {name for _, name in imports("adapters") if name.startswith("constrain.")}
    used = {name.removeprefix("constrain.") for name in own if not is_under(name, "adapters")}
    assert used and used <= set(constrain.__all__)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {package_of(path) for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
    assert found == set(listed)


def test_the_library_and_the_command_line_load_without_torch():
    script = (
        "import sys, constrain, constrain.engine.cli\n"
        "assert constrain.JsonSchema({'type': 'integer'}).matches('1')\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
