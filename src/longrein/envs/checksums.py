"""Checksums of an env's attributes, which show whether a replay has restored them."""

import enum
import io
import itertools
import os
import pickle
import random
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from longrein.store import user_code

_SCALARS = (type(None), bool, int, float, str, bytes, np.generic, enum.Enum)
_MOST_SUMMED = 10_000  # entries of an array or a list; a longer one is sampled at even intervals


def checksum(root: Any, layers: Sequence[Any]) -> int:
    """Return a checksum of the data in a value and in the user's objects within it. Other objects count as equal."""
    total, seen = 0, {id(layer): layer for layer in layers}  # Objects often refer to each other.
    waiting = [(0, root)]  # each value with a hash of its path
    for place, value in itertools.islice(waiting, 10 * _MOST_SUMMED):  # The list grows during the loop.
        if (content := _content(value)) is None and id(value) not in seen:
            if not isinstance(value, tuple):
                seen[id(value)] = value
            waiting += [(zlib.crc32(key, place), part) for key, part in _parts(value)]
        total += zlib.crc32(content or b"", place)
    return total % 2**32


def shared_numbers(cls: type) -> dict[str, Any]:
    """Return the numbers that a user's class keeps outside its instances: in the class, or in globals that it uses."""
    found: dict[str, Any] = {}
    for base in filter(user_code.defines, reversed(cls.__mro__)):
        found |= vars(base)
        for method in (each for each in vars(base).values() if isinstance(each, FunctionType)):
            found |= {name: method.__globals__.get(name) for name in method.__code__.co_names if name not in found}
    return {name: value for name, value in found.items() if type(value) in (bool, int, float)}


def _content(value: Any) -> bytes | None:
    """Return the bytes of a scalar, an array, a random generator or a library's iterator, or else None."""
    if isinstance(value, _SCALARS):
        return repr(value).encode()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state).encode()
    if isinstance(value, (random.Random, np.random.RandomState)):
        return pickle.dumps(value.getstate() if isinstance(value, random.Random) else value.get_state())
    if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):  # A worker may never import PyTorch.
        entries = value.detach().to_dense().flatten()
        return repr(entries[:: max(len(entries) // _MOST_SUMMED, 1)].tolist()).encode()
    if isinstance(value, Iterator) and not isinstance(value, (GeneratorType, io.IOBase)):
        return None if user_code.defines(type(value)) else _position(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.flat[:: max(value.size // _MOST_SUMMED, 1)].tobytes()
    return None


def _parts(value: Any) -> Iterator[tuple[bytes, Any]]:
    """Yield the contents of a container or a user's object, each with a key that is the same in every process."""
    if isinstance(value, (dict, list, tuple, deque, set, frozenset)):
        yield b"length", len(value)
    elif isinstance(value, GeneratorType):
        value = value.gi_frame and {**value.gi_frame.f_locals, 0: value.gi_frame.f_lasti}
    elif user_code.defines(type(value)):
        value = getattr(value, "__dict__", None)
    if isinstance(value, dict):
        yield from ((repr(key).encode() if _is_literal(key) else b"", part) for key, part in value.items())
    elif isinstance(value, (set, frozenset)):  # whose order differs from one process to the next
        yield from ((b"", part) for part in value if len(value) <= _MOST_SUMMED and _is_literal(part))
    elif isinstance(value, (list, tuple, deque)):
        sample = itertools.islice(value, 0, None, max(len(value) // _MOST_SUMMED, 1))
        yield from ((str(index).encode(), part) for index, part in enumerate(sample))


def _position(iterator: Iterator[Any]) -> bytes:
    """Return a checksum of an iterator's position. If that is unknown, return random bytes, so it never matches."""
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        suppress(TypeError, NotImplementedError),
    ):
        return checksum(iterator.__reduce__()[1:], ()).to_bytes(4)
    return os.urandom(4)


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, _SCALARS)
