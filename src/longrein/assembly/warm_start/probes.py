"""Probes: the same test inputs for the old and the new networks, each in its run's spaces."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from longrein.assembly import stand_ins
from longrein.assembly.warm_start.old_run import OldRun
from longrein.core import tree
from longrein.core.actions import DiscreteActions, choices
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree

_SAMPLES, _IMAGE_SAMPLES, _MOST_SAMPLES = 1024, 128, 8192


class Probe(NamedTuple):
    """Raw observations, with an action in the env's scale and a reward for each."""

    observation: Tree
    action: np.ndarray
    reward: np.ndarray


class Probes:
    """The `old` and the `new` probe of a warm start. Half the observations are real ones from the old run, if it kept
    any. The rest are perturbed, so that every entry varies independently.

    An entry that never varied in the old run has no meaning for its networks. If the new env's `examples` have another
    value there, `has_moved` is set. If that value is constant too, all probes use it.
    """

    def __init__(self, old: OldRun, new: Spaces, examples: Tree) -> None:
        rng, spaces = np.random.default_rng(0), old.restored.spaces.plain
        leaves, pairs = tree.leaves(spaces.layout), matching_leaves(spaces, new.plain)
        most_categories = max((int(choices(leaf)[0].max()) for leaf in leaves if not isinstance(leaf, Box)), default=0)
        count = _IMAGE_SAMPLES if any(map(spaces.image, leaves)) else _SAMPLES
        count = min(max(count, 2 * most_categories), _MOST_SAMPLES)
        real = old.observations(count, rng)
        self.are_real, self.has_moved = real is not None, False
        theirs = tree.leaves(
            _plain(real, old.spaces) if self.are_real else stand_ins.observations(spaces.layout, count, rng)
        )
        new_examples = (
            dict(zip(pairs.values(), (tree.leaves(examples)[now] for now in pairs), strict=True))
            if examples is not None
            else {}
        )
        moments = {} if old.restored.hooks.by_name else old.restored.network.encoder.statistics()
        for index, space in enumerate(leaves):
            theirs[index] = self._varied(theirs[index], space, moments.get(index), new_examples.get(index), rng)
        ours = tree.leaves(stand_ins.observations(new.plain.layout, count, rng))
        for now, before in pairs.items():
            ours[now] = theirs[before].astype(ours[now].dtype)
        old_actions, new_actions = _actions(old.spaces.actions, new.actions, count, rng)
        reward = rng.normal(size=count)
        self.old = Probe(_nested(theirs, old.restored.spaces), old_actions, reward)
        self.new = Probe(_nested(ours, new), new_actions, reward)

    def _varied(
        self, samples: np.ndarray, space: Any, moments: Any, examples: Any, rng: np.random.Generator
    ) -> np.ndarray:
        half = len(samples) // 2
        if not isinstance(space, Box):
            counts, start = choices(space)
            every = rng.permuted(np.arange(len(samples) - half).reshape(-1, *[1] * counts.ndim) % counts, axis=0)
            return np.concatenate([samples[:half], (start + every).astype(samples.dtype)])
        if samples.dtype.kind != "f":
            return np.concatenate([samples[:half], stand_ins.observations(space, len(samples) - half, rng)])
        noise = rng.normal(size=samples.shape).clip(-3, 3)
        spread = np.where(samples.std(0) > 0, samples.std(0), 1)
        if moments:
            mean, spread = (each.reshape(space.shape) for each in (moments.mean, np.sqrt(moments.variance)))
            samples = samples if self.are_real else mean + spread * rng.normal(size=samples.shape).clip(-3, 3)
            if examples is not None and (moved := (spread == 0) & (examples != mean).any(0)).any():
                self.has_moved = True
                samples = np.where(moved & (examples == examples[0]).all(0), examples[0], samples)
        noise[:half] = 0
        return (samples + 0.3 * spread * noise).astype(space.dtype)


def matching_leaves(old: Spaces, new: Spaces) -> dict[int, int]:
    """Map the index of each leaf of the new observation to that of a compatible leaf of the old one. Leaves are paired
    by key or, if no key is shared, by position."""
    before, now = (dict(zip(tree.names(each.layout), tree.leaves(each.layout), strict=True)) for each in (old, new))
    keys = {key: key for key in now if key in before} or dict(zip(now, before, strict=False))
    return {
        list(now).index(key): list(before).index(other)
        for key, other in keys.items()
        if _holds(now[key], before[other])
    }


def outline_of(actions: Any) -> tuple[Any, ...]:
    """Return what must be equal for two networks' outputs to stand for the same actions, bounds aside."""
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
    """Return random actions for the old and the new space: the same, within both bounds, if kind and size agree."""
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
    """Nest leaves into an observation. If it has an action mask, every action is legal."""
    remaining = iter(leaves)
    plain = tree.apply(lambda _: next(remaining), spaces.plain.layout)
    return {OWN: plain, MASK: np.ones((len(leaves[0]), spaces.actions.mask_size), bool)} if spaces.masked else plain
