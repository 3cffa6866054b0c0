"""Checkpointing by default: an object's state is all its attributes that hold data.

A resume runs the constructors again, and fills in what they made. So each object keeps a blueprint of that, and
its saved state notes where it has departed from it. Any difference that no note explains is an error.

A constructor's option comes from the config. An attribute that just holds one is saved only once it has changed.
"""

import itertools
from abc import ABCMeta
from collections.abc import Mapping
from typing import Any, ClassVar

from longrein.compiler.compiled import CompiledStep
from longrein.core.state.blueprint import BLUEPRINT, Blueprint
from longrein.core.state.capturing import capture
from longrein.core.state.restoring import restore

_SERIAL = itertools.count()


class _Blueprinted(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        began = next(_SERIAL)
        made = super().__call__(*arguments, **options)
        made._after_constructor()
        _record(made, range(began, next(_SERIAL)), options)
        return made


class Stateful(metaclass=_Blueprinted):
    """Saves numbers, text, arrays, tensors, NumPy generators, anything with a `state_dict`, and lists, tuples,
    deques, sets and dicts of these, with the links among them. Functions, spaces and paths come from the
    constructor. Whatever a resume could not bring back is an error when it is saved, so nothing is left out
    unnoticed: name the attribute in `transient` if it does not matter, or if another part owns it."""

    transient: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return capture(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self, state)

    def _after_constructor(self) -> None:
        """Called once the last subclass's constructor is done."""


def take_as_built(owner: Stateful) -> None:
    """Note that a resume will find `owner` and all its parts as they are now."""
    _record(owner, range(next(_SERIAL)))


def _record(owner: Stateful, serials: range, options: Mapping[str, Any] | None = None) -> None:
    """Make the blueprint of `owner`, and again of those parts whose blueprints have one of these serial numbers."""
    blueprint = vars(owner)[BLUEPRINT] = Blueprint(owner, next(_SERIAL), options)
    for part in blueprint.visible.values():
        if isinstance(part, CompiledStep):
            part.take_as_built()
        elif isinstance(part, Stateful) and (not (own := vars(part).get(BLUEPRINT)) or own.serial in serials):
            _record(part, serials)
