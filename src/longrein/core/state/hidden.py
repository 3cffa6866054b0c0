"""Finding state outside an object's attributes: on its networks, in closures, in a space's generator, on its class."""

import functools
import hashlib
import inspect
import pickle
import random
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from longrein.core.state import kinds
from longrein.store import user_code

_OF_EVERY_MODULE = set(vars(nn.Module())) - {"training"}
_GLOBAL_GENERATORS = [getattr(draw, "__self__", None) for draw in (random.random, np.random.rand)]  # saved elsewhere
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, Iterator)


def slots(value: Any) -> Iterator[tuple[str, Any, str]]:
    """Yield a label, a holder and an attribute name for each piece of state in `value` that no `state_dict` covers."""
    if isinstance(value, nn.Module):
        for prefix, module in value.named_modules():
            if type(module).get_extra_state is nn.Module.get_extra_state:
                skipped = _OF_EVERY_MODULE.union(kinds.declared_transient(module))
                for name in sorted(vars(module).keys() - skipped):
                    if not isinstance(getattr(module, name), torch.distributions.Distribution):  # set by forward()
                        yield f"{prefix}.{name}".lstrip("."), module, name
    elif isinstance(value, torch.Tensor):
        if value.is_leaf:
            yield from ((name, value, name) for name in ("requires_grad", "grad"))
    elif isinstance(value, gymnasium.Space):
        yield from ((name, value, name) for name in ("_np_random", "spaces") if name in vars(value))
    elif isinstance(value, functools.partial):
        yield from ((name, value, name) for name in ("func", "args", "keywords"))
    elif inspect.isfunction(value):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield name, cell, "cell_contents"
        yield from ((name, value, name) for name in ("__defaults__", "__kwdefaults__", *vars(value)))
    elif inspect.isroutine(value):
        if getattr(value, "__self__", None) not in _GLOBAL_GENERATORS:
            yield "__self__", value, "__self__"
    elif user_code.defines(type(value)) and not kinds.has_state(value):
        yield from ((name, value, name) for name in getattr(value, "__dict__", ()))


def class_slots(cls: type) -> Iterator[tuple[str, Any, str]]:
    for base in filter(user_code.defines, cls.__mro__):
        for name, value in vars(base).items():
            if not name.startswith("__") and (
                isinstance(value, (int, float, *kinds.ARRAYS)) or kinds.is_container(value)
            ):
                yield f"{base.__name__}.{name}", base, name


def read(holder: Any, name: str) -> Any:
    with suppress(AttributeError, ValueError):  # deleted, or an empty cell
        return getattr(holder, name)
    return None


def fingerprint(value: Any, saved_anyway: Container[int], within: tuple[int, ...] = ()) -> Any:
    """Return something that stays equal while `value` is unchanged. Objects in `saved_anyway` count by id alone."""
    if isinstance(value, kinds.SCALARS):
        return repr(value)
    if id(value) in saved_anyway or id(value) in within:
        return id(value)
    if isinstance(value, (nn.Module, torch.optim.Optimizer)):
        return id(value), fingerprint(list(value.state_dict().values()), ())[1:]
    if kinds.has_state(value) and user_code.defines(type(value)):
        return id(value), fingerprint(value.state_dict(), ())
    if isinstance(value, torch.Tensor) and not value.is_meta:
        return hashlib.sha256(value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data).digest()
    if kinds.is_container(value):
        parts = ((key, fingerprint(item, saved_anyway, (*within, id(value)))) for key, item in kinds.items(value))
        return type(value), frozenset(value) if isinstance(value, set) else None, *parts
    if isinstance(value, (np.ndarray, *_GENERATORS)):
        with suppress(TypeError, pickle.PicklingError):
            return hashlib.sha256(pickle.dumps(value)).digest()
    return id(value)
