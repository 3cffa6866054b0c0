"""The code that this process really runs, which an edit of its file does not change."""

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
_DEEPEST = 6  # levels of a collection, which may hold itself


def is_outdated(module: ModuleType, source: bytes) -> bool:
    """Whether the module was imported from other source than this: its functions, defaults or constants differ."""
    try:
        parsed = ast.parse(source)
        written = set(map(_signature, _nested(compile(parsed, "", "exec", dont_inherit=True))))
    except (SyntaxError, ValueError):
        return True
    members = list(_members(module, module.__name__))
    own = [each.__code__ for _, each in members if isinstance(each, FunctionType)]
    if any(_signature(code) not in written for code in own if code.co_filename == module.__file__):
        return True
    stores = Counter(_stored_name(node) for node in ast.walk(parsed))
    return any(_differs(module, node, stores) for node in parsed.body)


class Constants(NamedTuple):
    """What a module's source says about values that other code could set."""

    written: dict[tuple[str, ...], Any]  # each constant of the module or of its classes that is assigned only once
    attributes_set: set[str]  # the names of the attributes that it assigns to, on any object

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
        """A digest of the constants that have other values now, as after `module.NAME = 2` in a script. Or nothing."""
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
    """Of these classes and functions, and of what they use from their module, such as a notebook or a script.

    What this code itself assigns to is a variable, and its value is left out.
    """
    found: dict[str, Any] = {}
    waiting, variables = [(each.__qualname__, each) for each in roots], set[str]()
    for name, value in waiting:  # which grows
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
    """The attributes of a module or a class, and those of the module's classes among them."""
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
    """All of a function's code but its place in the file."""
    if isinstance(code, CodeType):
        return code.co_qualname, code.co_code, code.co_names, tuple(map(_signature, code.co_consts))
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)


def _is_constant(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_constant, value)))


def _data(value: Any, depth: int = 0) -> str | None:
    """A text for a constant, or for an array or a collection of them, in which a notebook keeps its settings."""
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
    """Whether a statement of a module or class, run again, would give it a new name or another constant.

    A name that is assigned in several places is a variable, and its value says nothing.
    """
    own = vars(holder)
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name not in own:
        return not node.name.startswith("__") or node.name.endswith("__")  # Private names are mangled.
    match node:
        case ast.ClassDef(name, body=body) if isinstance(own[name], type):
            return any(_differs(own[name], inner, stores) for inner in body)
        case ast.FunctionDef(name, arguments, decorator_list=[]) if isinstance(own[name], FunctionType):
            loaded = [*(own[name].__defaults__ or ()), *(own[name].__kwdefaults__ or {}).values()]
            written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
            return len(loaded) != len(written) or any(map(_is_other, written, loaded))
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value and name in own:
            return stores[name] == 1 and _is_other(value, own[name])
    return False


def _is_other(written: ast.expr, loaded: Any) -> bool:
    with suppress(ValueError, TypeError):
        return _is_constant(loaded) and ast.literal_eval(written) != loaded
    return False
