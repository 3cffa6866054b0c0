"""`Stateful`, the base class whose checkpoint holds every attribute that contains data.

A resume runs the constructors again and loads the saved values into what they made. So each object keeps a blueprint of
what its constructor made, and its saved state has a note for each departure from that. Any difference that no note
explains is an error.

Constructor options come from the config, so an attribute that only holds one is saved only once it has changed.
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
    """An object that saves and restores its attributes automatically, with the references among them.

    It saves numbers, text, arrays, tensors, NumPy generators, anything with a `state_dict`, and lists, tuples, deques,
    sets and dicts of these. Functions, spaces and paths come from the constructor. Saving anything that a resume could
    not restore is an error: name the attribute in `transient` if it does not matter, or if another part owns it.
    """

    transient: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return capture(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self, state)

    def _after_constructor(self) -> None:
        """Called once the last subclass's constructor is done."""


def take_as_built(owner: Stateful) -> None:
    """Record the current form of `owner` and all its parts as the one that a resume will start from."""
    _record(owner, range(next(_SERIAL)))


def _record(owner: Stateful, serials: range, options: Mapping[str, Any] | None = None) -> None:
    """Make the blueprint of `owner`, and of each part that has none or got its own while `owner` was being built.

    `serials` are the serial numbers of the blueprints that were made in that time.
    """
    blueprint = vars(owner)[BLUEPRINT] = Blueprint(owner, next(_SERIAL), options)
    for part in blueprint.visible.values():
        if isinstance(part, CompiledStep):
            part.take_as_built()
        elif isinstance(part, Stateful) and (not (existing := vars(part).get(BLUEPRINT)) or existing.serial in serials):
            _record(part, serials)
