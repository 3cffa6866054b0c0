"""The code that this process really runs, which an edit of its file does not change."""

import ast
import dis
import hashlib
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SCALARS = (type(None), bool, int, float, str, bytes)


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
        elif _is_data(value) and not name.endswith("__firstlineno__"):
            described.append((name, repr(value)))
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


def _is_data(value: Any) -> bool:
    """Constants, and the lists and dicts of them in which a notebook keeps its settings."""
    if type(value) in (list, dict):
        return all(map(_is_constant, value.items() if isinstance(value, dict) else value))
    return _is_constant(value)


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
