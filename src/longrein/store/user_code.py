"""The user's own modules, and digests of them that show an edit."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_OURS = Path(__file__).parents[1]
_LIBRARIES: tuple[Any, ...] = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _OURS)
_VERSIONED = (
    "longrein",
    "gymnasium",
    "torch",
    "minigrid",
    "ale_py",
    "minatar",
)  # A run records their versions instead.


def defines(cls: type) -> bool:
    """Whether the class is the user's: neither Python's, nor an installed package's, nor ours."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return _is_own(file) if file else cls.__module__ == "__main__"


def digests(named: Iterable[str]) -> dict[str, str]:
    """By file name, for the `named` modules and all of the user's that they import, directly or not."""
    waiting = [name for name in dict.fromkeys(named) if name.partition(".")[0] not in _VERSIONED]
    roots, found = set(waiting), {}
    for name in waiting:  # which grows
        if (file := _file(name)) and (name in roots or _is_own(file)):
            path = Path(file)
            source, is_package = path.read_bytes(), path.stem == "__init__"
            found["/".join(path.parts[-1 - name.count(".") - is_package :])] = hashlib.sha256(source).hexdigest()[:16]
            parent = name.rpartition(".")[0]
            imported = _imports(source, name if is_package else parent) if path.suffix == ".py" else ()
            waiting += [other for other in dict.fromkeys([parent, *imported]) if other and other not in waiting]
    return dict(sorted(found.items()))


def _file(name: str) -> Any:
    """Found without running it: a module that is imported inside a function may not have been yet."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec, parts = None, name.split(".")
        for count in range(1, len(parts) + 1):
            folders = sys.path if count == 1 else spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(parts[count - 1], list(folders)) if folders else None
        file = spec.origin if spec else None
    return file if file and Path(file).is_file() else None


def _imports(source: bytes, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


@functools.cache
def _is_own(file: str) -> bool:
    return not any(Path(file).resolve().is_relative_to(Path(folder).resolve()) for folder in _LIBRARIES)
