"""Digests of the code that this process has in memory, which may differ from a file edited since its import."""

import argparse
import ast
import dataclasses
import dis
import hashlib
import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

_SCALARS = (type(None), bool, int, float, str, bytes)
_DEEPEST = 6  # how many levels of a collection are read, since it may contain itself


def is_outdated(module: ModuleType, source: bytes) -> bool:
    """Whether the imported module's functions, defaults or constants differ from those in `source`."""
    try:
        parsed = ast.parse(source)
        written = set(map(_signature, _nested(compile(parsed, "", "exec", dont_inherit=True))))
    except (SyntaxError, ValueError):
        return True
    members = list(_members(module, module.__name__))
    loaded = [each.__code__ for _, each in members if isinstance(each, FunctionType)]
    if any(_signature(code) not in written for code in loaded if code.co_filename == module.__file__):
        return True
    stores = Counter(_stored_name(node) for node in ast.walk(parsed))
    return any(_differs(module, node, stores) for node in parsed.body)


class Constants(NamedTuple):
    """The constants in a module's source, used to detect other code overwriting them."""

    written: dict[tuple[str, ...], Any]  # each constant of the module or of its classes that is assigned only once
    attributes_set: set[str]  # the names of the attributes that the module assigns to, on any object

    @classmethod
    def of(cls, source: bytes) -> "Constants":
        try:
            parsed = ast.parse(source)
        except (SyntaxError, ValueError):
            return cls({}, set())
        stores = Counter(_stored_name(node) for node in ast.walk(parsed))
        written = {path: value for path, value in _literals(parsed.body, ()) if stores[path[-1]] == 1}
        return cls(written, {_stored_name(node) or "" for node in ast.walk(parsed) if isinstance(node, ast.Attribute)})

    def patches(self, module: ModuleType, variables: Collection[str]) -> str:
        """Return a digest of the constants that were overwritten, as by `module.NAME = 2`, or "" if none was."""
        changed = []
        for path, written in self.written.items():
            value: Any = module
            for name in path:
                value = getattr(value, name, None)
            if path[-1] not in variables and value is not None and _is_constant(value) and value != written:
                changed.append((".".join(path), value))
        return _digest(changed) if changed else ""


def digest_of_module(module: ModuleType) -> str:
    return _digest((name, each) for name, each in _members(module, module.__name__) if not name.startswith("__"))


def digest_of_objects(module: ModuleType, roots: Iterable[Any]) -> str:
    """Return a digest of the classes and functions in `roots`, and of what they use from their notebook or script.

    A name that this code assigns to counts as a variable, and its value is left out.
    """
    found: dict[str, Any] = {}
    waiting, variables = [(each.__qualname__, each) for each in roots], set[str]()
    for name, value in waiting:  # The list grows during the loop.
        if name in found:
            continue
        found[name] = value
        if isinstance(value, type) and value.__module__ == module.__name__:
            waiting += _members(value, module.__name__, f"{name}.")
            waiting += [(base.__qualname__, base) for base in value.__bases__]
        elif isinstance(value, FunctionType) and value.__module__ == module.__name__:
            steps = [each for code in _nested(value.__code__) for each in dis.get_instructions(code)]
            used = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
            variables |= {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_ATTR")}
            variables |= {first.argval for first, second in pairwise(steps) if second.argval in ("append", "extend")}
            waiting += [(each, vars(module)[each]) for each in sorted(used & vars(module).keys())]
    return _digest((name, value) for name, value in found.items() if name.rpartition(".")[2] not in variables)


def _digest(members: Iterable[tuple[str, Any]]) -> str:
    described = []
    for name, value in members:
        if isinstance(value, FunctionType):
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            described.append((name, repr([_signature(value.__code__), *filter(_is_constant, defaults)])))
        elif (data := _data(value)) and not name.endswith("__firstlineno__"):
            described.append((name, data))
    return hashlib.sha256(repr(sorted(described)).encode()).hexdigest()[:16]


def _members(holder: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the attributes of a module or class by dotted name, descending into the classes that it defines."""
    for name, value in list(vars(holder).items()):
        if isinstance(value, (staticmethod, classmethod)):
            value = value.__func__
        elif isinstance(value, property):
            value = value.fget
        if isinstance(value, type) and value.__module__ == module and value.__qualname__ == prefix + name:
            yield from _members(value, module, f"{prefix}{name}.")
        else:
            yield prefix + name, inspect.unwrap(value) if isinstance(value, FunctionType) else value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _signature(code: Any) -> Any:
    """Return a comparable form of a code object that leaves out its position in the file."""
    if isinstance(code, CodeType):
        return code.co_qualname, code.co_code, code.co_names, tuple(map(_signature, code.co_consts))
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)


def _is_constant(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_constant, value)))


def _data(value: Any, depth: int = 0) -> str | None:
    """Return text that identifies a constant, array or collection, such as a notebook's settings, or else None."""
    if _is_constant(value):
        return repr(value)
    if type(value).__module__ in ("numpy", "torch") and hasattr(value, "tolist"):
        return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if isinstance(value, (SimpleNamespace, argparse.Namespace)) or dataclasses.is_dataclass(type(value)):
        value = getattr(value, "__dict__", None)
    if depth < _DEEPEST and isinstance(value, (list, tuple, dict)):
        return repr([_data(item, depth + 1) for item in (value.items() if isinstance(value, dict) else value)])
    return None


def _literals(body: list[ast.stmt], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for node in body:
        match node:
            case ast.ClassDef(name, body=inner):
                yield from _literals(inner, (*path, name))
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
                with suppress(ValueError, TypeError):
                    yield (*path, name), ast.literal_eval(value)


def _stored_name(node: ast.AST) -> str | None:
    if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        return node.id if isinstance(node, ast.Name) else node.attr
    return node.name if isinstance(node, (ast.FunctionDef, ast.ClassDef)) else None


def _differs(holder: Any, node: ast.stmt, stores: Counter[str | None]) -> bool:
    """Whether running a statement of a module or class again would add a name, or change a constant or a default.

    A name that is assigned in several places is a variable, so its value is ignored.
    """
    members = vars(holder)
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name not in members:
        return not node.name.startswith("__") or node.name.endswith("__")  # Private names are mangled.
    match node:
        case ast.ClassDef(name, body=body) if isinstance(members[name], type):
            return any(_differs(members[name], inner, stores) for inner in body)
        case ast.FunctionDef(name, arguments, decorator_list=[]) if isinstance(members[name], FunctionType):
            loaded = [*(members[name].__defaults__ or ()), *(members[name].__kwdefaults__ or {}).values()]
            written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
            return len(loaded) != len(written) or any(map(_literal_differs, written, loaded))
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value and name in members:
            return stores[name] == 1 and _literal_differs(value, members[name])
    return False


def _literal_differs(written: ast.expr, loaded: Any) -> bool:
    with suppress(ValueError, TypeError):
        return _is_constant(loaded) and ast.literal_eval(written) != loaded
    return False
