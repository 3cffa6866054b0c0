"""The user's own modules, and the digests of them that are part of a run's identity."""

import ast
import functools
import hashlib
import importlib.util
import os
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from longrein.store import loaded_code, secrets

SESSION = "__main__"  # the module of whatever a notebook or a script defines
_PATCHED = "~"  # separates a file's digest from the digest of its module's overwritten constants
_OURS = Path(__file__).parents[1]
_LIBRARIES: tuple[Any, ...] = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _OURS)
_IMPORTING = ("import_module", "__import__")
_WELL_KNOWN = ("longrein", "gymnasium", "torch", "minigrid", "ale_py", "minatar", "pettingzoo", "mpe2", "vmas")


class _Version(NamedTuple):
    digest: str
    imports: list[str]
    constants: loaded_code.Constants
    spec: Any = None  # Reloading a module gives it a new one.


_loaded: dict[str, _Version] = {}  # the version of each file that this process imported
_named: set[str] = set()  # the packages that configs have named


def defines(cls: type) -> bool:
    """Whether the class is the user's: its package is named by a config, or is not installed."""
    if cls.__module__.partition(".")[0] in _named:
        return True
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return is_user_file(file) if file else cls.__module__ == SESSION


def is_stock(path: str) -> bool:
    """Whether a module's name or an import path is one of Longrein's."""
    return path.startswith("longrein.")


def is_well_known(path: str) -> bool:
    """Whether an import path is in Longrein, or in a library whose behaviour is known and whose version runs record."""
    return _package_of(path) in _WELL_KNOWN


def claim(path: str) -> None:
    """Count the package of an import path in a config as the user's, even if it is installed."""
    if not is_well_known(path) and _package_of(path) not in sys.stdlib_module_names:
        _named.add(_package_of(path))


def locate(path: str) -> Any:
    """Import the class or function that a config names."""
    found = pkgutil.resolve_name(path)
    claim(path)
    return found


def _package_of(path: str) -> str:
    return path.replace(":", ".").partition(".")[0]


def digests(named: Iterable[str]) -> dict[str, str]:
    """Return digests, by file name, of the `named` modules and of the user's modules that they import at any depth.

    The digest of an imported module describes the code in memory, even if its file has changed since. A named module of
    an installed package also adds one digest of all the package's Python files, under `PACKAGE/`.
    """
    waiting = [name for name in dict.fromkeys(named) if not is_well_known(name)]
    roots, found, modules = set(waiting), {}, {}
    for name in waiting:  # The list grows during the loop.
        if (file := _file(name)) and (name in roots or is_user_file(file)):
            path, version = Path(file), _version(name, file)
            parts = path.parts[-1 - name.count(".") - (path.stem == "__init__") :]
            if name != SESSION:
                found["/".join(parts)], modules["/".join(parts)] = version.digest, (name, version.constants)
            if len(parts) > 1 and not is_user_file(file):
                found[f"{parts[0]}/"] = _digest_of_package(path.parents[len(parts) - 2])
            waiting += [other for other in version.imports if other not in waiting]
    variables = {name for _, constants in modules.values() for name in constants.attributes_set}
    for file, (name, constants) in modules.items():
        if name in sys.modules and (patches := constants.patches(sys.modules[name], variables)):
            found[file] += f"{_PATCHED}{patches[:8]}"
    return dict(sorted(found.items()))


def edited(code: Mapping[str, str], folders: Sequence[str]) -> list[str]:
    """Return the files and environment variables in `code` that have changed, without importing anything.

    Of a history such as `OLD+NEW`, the last digest counts. A file that is in none of `folders` is skipped.
    """
    changed = []
    for name, history in code.items():
        if name.startswith("$"):
            now = secrets.fingerprint(name[1:]) if name[1:] in os.environ else None
        elif name.endswith("/"):
            path = next(filter(Path.is_dir, (Path(folder, name) for folder in folders)), None)
            now = _digest_of_package(path) if path and not is_user_file(str(path)) else None
        else:
            path = next(filter(Path.is_file, (Path(folder, name) for folder in folders)), None)
            now = _digest_on_disk(path, path.stat().st_mtime_ns, path.stat().st_size) if path else None
        if now and now != history.rpartition("+")[2].partition(_PATCHED)[0]:
            changed.append(name)
    return changed


@functools.cache  # The runs of a sweep share their files.
def _digest_on_disk(path: Path, *stamp: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


@functools.cache  # The digest stays as this process first found it.
def _digest_of_package(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _version(name: str, file: str) -> _Version:
    module, path = sys.modules.get(name), Path(file)
    spec = getattr(module, "__spec__", None)
    if module and file in _loaded and _loaded[file].spec is spec:
        return _loaded[file]
    source, parent = path.read_bytes(), name.rpartition(".")[0]
    digest, imports = hashlib.sha256(source).hexdigest()[:16], [parent]
    constants = loaded_code.Constants.of(source if path.suffix == ".py" else b"")
    if path.suffix == ".py":
        imports += _imports(source, name if path.stem == "__init__" else parent)
        if module and path.stat().st_mtime > _process_start() and loaded_code.is_outdated(module, source):
            digest, constants = loaded_code.digest_of_module(module), constants._replace(written={})
    version = _Version(digest, list(dict.fromkeys(filter(None, imports))), constants, spec)
    if module:
        _loaded[file] = version
    return version


@functools.cache
def _process_start() -> float:
    import psutil

    return psutil.Process().create_time() - 2  # a margin, because the system rounds its boot time


def _file(name: str) -> Any:
    """Return a module's file, or None. The module is not run, since a lazy import may not have loaded it yet."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec, parts = None, name.split(".")
        for count in range(1, len(parts) + 1):
            folders = sys.path if count == 1 else spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(parts[count - 1], list(folders)) if folders else None
        file = spec.origin if spec else None
    return file if file and Path(file).is_file() else None


def imports(source: bytes, file: str) -> Iterator[str]:
    """Yield the modules that a file imports. `file` is its path from the folder that it is imported from."""
    return _imports(source, ".".join(Path(file).parent.parts))


def _imports(source: bytes, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
            elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(_IMPORTING):
                yield from _imported_by_name(node.args[0], package)


def _imported_by_name(argument: ast.expr, package: str) -> Iterator[str]:
    """Yield the modules that a dynamic import may load. For `f"levels.{name}"`, that is all with this prefix."""
    match argument:
        case ast.Constant(str(name)):
            yield importlib.util.resolve_name(name, package)
        case ast.JoinedStr([ast.Constant(str(start)), *_]) | ast.BinOp(ast.Constant(str(start))):
            parent, _, stem = importlib.util.resolve_name(f"{start}*", package).rpartition(".")
            for folder in sys.path:
                if is_user_file(folder or "."):
                    paths = sorted(Path(folder, *parent.split(".")).glob(f"{stem}.py"))
                    yield from (f"{parent}.{path.stem}".lstrip(".") for path in paths)


@functools.cache
def is_user_file(file: str) -> bool:
    path = Path(file).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)  # also in another environment
    return not (is_installed or any(path.is_relative_to(Path(folder).resolve()) for folder in _LIBRARIES))
