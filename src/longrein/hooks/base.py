"""The interface of a hook, and the chain of hooks that a run uses."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import gymnasium
import numpy as np

from longrein.buffers import Buffer
from longrein.core import tree
from longrein.core.component import Component
from longrein.core.experience import Step
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.errors import LongreinError, NonFiniteError

_CHANGEABLE = ("reward", "action", "terminated", "truncated")


class Hook(Component):
    """Sees or changes a run's steps and metrics.

    A subclass writes any of `__call__`, `observation`, `on_start` and `on_row`. Hooks run in the order of the config's
    list.
    """

    group = "hook"
    transient: ClassVar[tuple[str, ...]] = ("_experiment",)

    sees_masks: ClassVar[bool] = False  # whether the observations in its steps include the action masks
    changes_rewards: ClassVar[bool] = False  # If set, the check refuses parts that need the env's own rewards.

    _experiment: Any = None

    @cached_property
    def experiment(self) -> Any:
        """The run's `Experiment`, from `on_start` on."""
        return self._experiment

    def on_start(self) -> None:
        """Called once the experiment has been built. Like the constructor, this runs again before each resume."""

    def on_row(self, row: Mapping[str, Any]) -> Mapping[str, float] | None:
        """Write this to see each log entry before it is written.

        Return a dict of numbers to add them under `hook/NAME/`.
        """
        return None

    def __call__(self, step: Step, buffer: Buffer) -> Mapping[str, Any] | None:
        """See a read-only step of all envs. Return only the fields to change, if any: `reward`, `action`,
        `terminated` or `truncated`."""
        return None

    def observation(self, observation: Tree) -> Tree:
        """Transform each observation of a batch on its own. This runs wherever the policy acts, evaluation
        and the loaded policy included, so update any state in `__call__` instead."""
        return observation

    def observation_space(self, space: gymnasium.Space) -> gymnasium.Space:
        """The space of what `observation` returns."""
        return space

    @cached_property
    def shown(self) -> Spaces:
        """The spaces as the parts after this hook see them."""
        spaces = self.context.spaces
        return spaces.showing(self.observation_space(spaces.plain.observation))

    @classmethod
    def sees_steps(cls) -> bool:
        return cls.__call__ is not Hook.__call__

    @classmethod
    def transforms_observations(cls) -> bool:
        return cls.observation is not Hook.observation


class Hooks(Stateful):
    """Hooks in the order of the config. Each sees what the ones before it made of a step."""

    transient = ("_masked", "take_part_in_steps")

    def __init__(self, hooks: Mapping[str, Hook] | None = None, masked: bool = False) -> None:
        self.by_name, self._masked = dict(hooks or {}), masked

    @cached_property
    def take_part_in_steps(self) -> bool:
        """Whether any hook sees single steps or transforms observations. Other hooks cost nothing per step."""
        return any(hook.sees_steps() or hook.transforms_observations() for hook in self.by_name.values())

    def observers(self) -> "Hooks":
        """The hooks that transform observations, and so belong to the policy."""
        observers = {name: hook for name, hook in self.by_name.items() if hook.transforms_observations()}
        return Hooks(observers, self._masked)

    def start(self, experiment: Any) -> None:
        for hook in self.by_name.values():
            hook._experiment = experiment
            hook.on_start()

    def detached(self, alone: bool = False) -> "Hooks":
        """Return deep copies of the hooks that transform observations. Unless `alone`, they share the experiment."""
        observers = self.observers()
        whole = {id(hook._experiment): hook._experiment for hook in observers.by_name.values() if hook._experiment}
        copies = copy.deepcopy(observers, dict(whole))
        if alone:
            for hook in copies.by_name.values():
                for name in [name for name, value in vars(hook).items() if id(value) in whole]:
                    delattr(hook, name)
        return copies

    def see(self, row: dict[str, Any]) -> dict[str, Any]:
        """Show a log entry to the hooks, and return it with the metrics that they add."""
        for name, hook in self.by_name.items():
            for key, value in (hook.on_row(dict(row)) or {}).items():
                if value is not None:
                    if not hasattr(value, "__float__"):
                        raise LongreinError(
                            f"Hook {name} must add numbers to a log entry, but its {key} is {value!r:.40}."
                        )
                    row = row | {f"hook/{name}/{key}": float(value)}
        return row

    def observation(self, observation: Tree) -> Tree:
        if not self.take_part_in_steps:
            return observation
        if self._masked:
            return {OWN: self._transformed(observation[OWN]), MASK: observation[MASK]}
        return self._transformed(observation)

    def _transformed(self, observation: Tree) -> Tree:
        for name, hook in self.by_name.items():
            if hook.transforms_observations():
                result = hook.shown.new_observations(len(tree.leaves(observation)[0]))
                changed = hook.observation(tree.read_only(observation))
                tree.apply(lambda into, value, name=name: _fill(into, value, name, "observation"), result, changed)
                observation = result
        return observation

    def apply(self, step: Step, buffer: Any) -> Step:
        if not self.take_part_in_steps:
            return step
        for name, hook in self.by_name.items():
            seen = step.without_masks() if self._masked and not hook.sees_masks else step
            changes = hook(seen.read_only(), buffer) or {}
            if not isinstance(changes, Mapping) or not set(changes) <= set(_CHANGEABLE):
                raise LongreinError(f"Hook {name} must return None or a dict with keys among {_CHANGEABLE}.")
            for key, value in changes.items():
                step = step._replace(**{key: _fill(np.empty_like(getattr(step, key)), value, name, key)})
            if "terminated" in changes or "truncated" in changes:  # Nothing may run on across the env's reset.
                step = step._replace(truncated=step.truncated | (step.env_done & ~step.terminated))
        return step


def _fill(into: np.ndarray, value: Any, hook: str, field: str) -> Any:
    if np.shape(value) != into.shape:
        raise LongreinError(f"Hook {hook} returned a {field} of shape {np.shape(value)}, not {into.shape}.")
    if not np.isfinite(value).all():
        raise NonFiniteError(f"Hook {hook} returned a NaN or infinite {field}.")
    into[...] = value
    if into.dtype.kind != "f" and not np.array_equal(into, value):
        raise LongreinError(f"Hook {hook} returned a {field} that {into.dtype} cannot hold.")
    return into
