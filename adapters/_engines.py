"""Imports an engine on first use, and says what to install where that fails."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from types import ModuleType
from typing import Any


def load(name: str, requirement: str, *needs: str) -> ModuleType:
    """The module `name`, which must have the attributes `needs`, as `requirement` does."""
    if (module := find(name, requirement)) is None or not all(hasattr(module, n) for n in needs):
        raise unsupported(requirement)
    return module


def find(name: str, requirement: str) -> ModuleType | None:
    """Like `load`, but None where this version of the engine has no such module."""
    package = name.partition(".")[0]
    if sys.modules.get(package) is None and importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"this adapter needs {package}; run `pip install '{requirement}'`", name=package
        )
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise  # One of the engine's own dependencies, which the error names.


def unsupported(requirement: str) -> ImportError:
    distribution = requirement.partition(">")[0]
    try:
        version = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        version = "of unknown version"
    return ImportError(
        f"{distribution} {version} lacks the interface that this adapter uses; "
        f"run `pip install --upgrade '{requirement}'`"
    )


def derive(methods: type, *bases: type) -> Any:
    """`methods` on top of an engine's own classes, under its name without the underscore."""
    name = methods.__name__.removeprefix("_")
    body = {"__module__": methods.__module__, "__doc__": methods.__doc__}
    return type(name, (methods, *bases), body)
