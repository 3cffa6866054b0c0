"""Strict checks that saved state fits what it is loaded into."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from longrein.errors import LongreinError


class MisfitError(LongreinError):
    """Saved state does not fit the code. `faults` holds what is wrong, by the entry's name."""

    def __init__(self, faults: Mapping[Any, str]) -> None:
        super().__init__(faults)
        self.faults = dict(faults)

    def __str__(self) -> str:
        lines = [f"{name or 'the state'} {fault}" for name, fault in self.faults.items()]
        more = f"; and {len(lines) - 6} more" if len(lines) > 6 else ""
        return "; ".join(lines[:6]) + more


@contextmanager
def entry(name: Any) -> Iterator[None]:
    """Report a failure to load within the block as a `MisfitError` under the entry `name`."""
    try:
        yield
    except MisfitError as error:
        raise MisfitError({f"{name}.{inner}".rstrip("."): fault for inner, fault in error.faults.items()}) from None
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise MisfitError({name: f"cannot be loaded ({type(error).__name__}: {error})"}) from error


def require_entries(saved: Any, names: Iterable[Any], optional: Iterable[Any] = ()) -> None:
    if not isinstance(saved, Mapping):
        raise MisfitError({"": f"is {describe(saved)}, not a mapping"})
    wanted = dict.fromkeys(names)
    allowed = {*wanted, *optional}
    faults = {name: "is missing" for name in wanted if name not in saved}
    if faults := faults | {name: "is stored, but nothing takes it" for name in saved if name not in allowed}:
        raise MisfitError(faults)


def require_like(saved: Any, like: Any, name: Any = "") -> None:
    if describe(saved) != describe(like):
        raise MisfitError({name: f"is {describe(saved)}, not {describe(like)}"})


def put(into: Any, saved: Any, name: Any) -> None:
    """Copy `saved` into an array or a tensor, refusing what would be broadcast or cast."""
    require_like(saved, into, name)
    into[...] = saved


def load_module(module: nn.Module, saved: Any) -> None:
    """Load a module's state strictly. PyTorch's check would cast other dtypes, and not name the enclosing entry."""
    expected = module.state_dict()
    require_entries(saved, expected)
    for name, tensor in expected.items():
        if isinstance(tensor, torch.Tensor) and not name.endswith("_extra_state"):
            require_like(saved[name], tensor, name)
    module.load_state_dict(saved)


def describe(value: Any) -> str:
    if isinstance(value, (np.ndarray, torch.Tensor)):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    if isinstance(value, (list, tuple)):
        return f"a {type(value).__name__} of {len(value)}"
    return "a mapping" if isinstance(value, Mapping) else "a set" if isinstance(value, set) else "a single value"
