"""The same experience for the old and the new networks, each in its own spaces."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from longrein.assembly import stand_ins
from longrein.assembly.warm_start.old_run import OldRun
from longrein.core import tree
from longrein.core.actions import DiscreteActions, choices
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree

_ROWS, _ROWS_OF_IMAGES, _MOST_ROWS = 1024, 128, 8192


class Probe(NamedTuple):
    """Raw observations, with an action in the env's scale and a reward for each."""

    observation: Tree
    action: np.ndarray
    reward: np.ndarray


class Probes:
    """Half of the observations are real ones from the old run, where it kept any. The others are shaken, so that
    every entry varies by itself.

    An entry that never varied in the old run has no meaning for its networks. If the new env, of which `examples` are
    some observations, shows another value there, then it `has_moved`, and keeps that value in all probes.
    """

    def __init__(self, old: OldRun, new: Spaces, examples: Tree) -> None:
        rng, spaces = np.random.default_rng(0), old.restored.spaces.plain
        leaves, pairs = tree.leaves(spaces.layout), matching_leaves(spaces, new.plain)
        most_choices = max((int(choices(leaf)[0].max()) for leaf in leaves if not isinstance(leaf, Box)), default=0)
        count = _ROWS_OF_IMAGES if any(map(spaces.image, leaves)) else _ROWS
        count = min(max(count, 2 * most_choices), _MOST_ROWS)
        real = old.observations(count, rng)
        self.are_real, self.has_moved = real is not None, False
        theirs = tree.leaves(
            _plain(real, old.spaces) if self.are_real else stand_ins.observations(spaces.layout, count, rng)
        )
        shown = (
            dict(zip(pairs.values(), (tree.leaves(examples)[now] for now in pairs), strict=True))
            if examples is not None
            else {}
        )
        moments = {} if old.restored.hooks.by_name else old.restored.network.encoder.statistics()
        for index, space in enumerate(leaves):
            theirs[index] = self._varied(theirs[index], space, moments.get(index), shown.get(index), rng)
        ours = tree.leaves(stand_ins.observations(new.plain.layout, count, rng))
        for now, before in pairs.items():
            ours[now] = theirs[before].astype(ours[now].dtype)
        old_actions, new_actions = _actions(old.spaces.actions, new.actions, count, rng)
        reward = rng.normal(size=count)
        self.old = Probe(_nested(theirs, old.restored.spaces), old_actions, reward)
        self.new = Probe(_nested(ours, new), new_actions, reward)

    def _varied(
        self, rows: np.ndarray, space: Any, moments: Any, examples: Any, rng: np.random.Generator
    ) -> np.ndarray:
        half = len(rows) // 2
        if not isinstance(space, Box):
            counts, start = choices(space)
            every = rng.permuted(np.arange(len(rows) - half).reshape(-1, *[1] * counts.ndim) % counts, axis=0)
            return np.concatenate([rows[:half], (start + every).astype(rows.dtype)])
        if rows.dtype.kind != "f":
            return np.concatenate([rows[:half], stand_ins.observations(space, len(rows) - half, rng)])
        noise = rng.normal(size=rows.shape).clip(-3, 3)
        spread = np.where(rows.std(0) > 0, rows.std(0), 1)
        if moments:
            mean, spread = (each.reshape(space.shape) for each in (moments.mean, np.sqrt(moments.variance)))
            rows = rows if self.are_real else mean + spread * rng.normal(size=rows.shape).clip(-3, 3)
            if examples is not None and (moved := (spread == 0) & (examples != mean).any(0)).any():
                self.has_moved = True
                rows = np.where(moved & (examples == examples[0]).all(0), examples[0], rows)
        noise[:half] = 0
        return (rows + 0.3 * spread * noise).astype(space.dtype)


def matching_leaves(old: Spaces, new: Spaces) -> dict[int, int]:
    """For each part of the new observation, by its place, the old part that it stands for: the one with the same key
    or, if no key is the same, in the same place."""
    before, now = (dict(zip(tree.names(each.layout), tree.leaves(each.layout), strict=True)) for each in (old, new))
    keys = {key: key for key in now if key in before} or dict(zip(now, before, strict=False))
    return {
        list(now).index(key): list(before).index(other)
        for key, other in keys.items()
        if _holds(now[key], before[other])
    }


def outline_of(actions: Any) -> tuple[Any, ...]:
    """What must be equal for two networks' outputs to stand for the same actions, bounds aside."""
    if not isinstance(actions, DiscreteActions):
        return actions.kind, actions.size, *getattr(actions, "first_columns", ())
    return actions.kind, *actions.counts.flat, *np.ravel(actions.to_stored(np.zeros_like(actions.counts)))


def _holds(new: Any, old: Any) -> bool:
    """Whether each value of the old space is one of the new, bounds aside."""
    if new.shape != old.shape or isinstance(new, Box) != isinstance(old, Box):
        return False
    if isinstance(new, Box):
        return True
    (counts, start), (old_counts, old_start) = choices(new), choices(old)
    return bool(np.all(start <= old_start) and np.all(start + counts >= old_start + old_counts))


def _actions(old: Any, new: Any, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The same for both, within the bounds of both, if they are of one kind and size."""
    theirs, ours = (each.to_env(each.to_stored(each.uniform(rng, count))) for each in (old, new))
    if (old.shape, outline_of(old)) != (new.shape, outline_of(new)):
        return theirs, ours
    if old.kind != "continuous":
        return theirs, new.to_env(new.to_stored(old.to_agent(theirs)))
    shared = np.where(old.scale.reshape(old.shape) <= new.scale.reshape(new.shape), theirs, ours)
    shared = old.to_env(new.to_env(shared))
    return shared, new.to_env(shared)


def _plain(observation: Tree, spaces: Spaces) -> Tree:
    return observation[OWN] if spaces.masked else observation


def _nested(leaves: list[np.ndarray], spaces: Spaces) -> Tree:
    """Every action is legal."""
    remaining = iter(leaves)
    own = tree.apply(lambda _: next(remaining), spaces.plain.layout)
    return {OWN: own, MASK: np.ones((len(leaves[0]), spaces.actions.mask_size), bool)} if spaces.masked else own
