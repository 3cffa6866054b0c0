"""The run that `init` names, and probes: the same test inputs for its networks and the new ones."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from longrein.agents import Roles
from longrein.assembly import stand_ins
from longrein.assembly.components import make_agent
from longrein.assembly.saved_policy import SavedPolicy
from longrein.buffers.storage import saved_observations
from longrein.core import tree
from longrein.core.actions import DiscreteActions, choices
from longrein.core.moments import RunningMoments
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.core.views import Views
from longrein.errors import ConfigError
from longrein.reward_signals.normalization import REACH, RewardNormalizer, plausible_returns
from longrein.store import migrations, tensor_files
from longrein.store.directory import RunDirectory
from longrein.store.user_code import locate

_SAMPLES, _IMAGE_SAMPLES, _MOST_SAMPLES = 1024, 128, 8192


class OldRun:
    """The run to start from. `networks` are its agent's, by attribute name; without a checkpoint, only the policy."""

    def __init__(self, path: str) -> None:
        run = RunDirectory(path)
        if not run.exists():
            raise ConfigError(f"init={path} is not a run's directory: it has no run.json.")
        if not run.policy_file.exists():
            raise ConfigError(f"init={path} has saved no policy yet.")
        self.restored, self.saved = SavedPolicy(path), tensor_files.load_policy(run.policy_file)
        self.config, self.spaces = self.restored.config, self.restored.context.spaces
        self.views = Views.of(self.spaces, self.config["network"])
        self.state: dict[str, Any] = {"agent": {"policy": self.saved["policy"]}, "signals": {"by_name": {}}}
        self.agent: Any = None
        self.roles = Roles()
        with suppress(Exception):  # A user's class may no longer be there.
            self.roles = locate(self.config["agent"]["_target_"]).roles
        self.networks: dict[str, nn.Module] = {"policy": self.restored.network}
        if run.checkpoint_file.exists():
            checkpoint = tensor_files.load(run.checkpoint_file, mapped=True)
            self.state = migrations.upgrade_checkpoint(checkpoint, dict(self.config))["experiment"]
            if saved := self.state["signals"].get("normalizer"):  # A policy of an earlier format lacks the unit.
                self.restored.context.heads.normalized = True
                RewardNormalizer(self.restored.context.heads).start_from(saved["low"], saved["high"])
            with suppress(Exception):  # A user's constructor may read something that is no longer there.
                self.agent = make_agent(self.config, self.restored.context)[0]
                self.networks = {name: part for name, part in vars(self.agent).items() if isinstance(part, nn.Module)}
            self.networks = {name: part for name, part in self.networks.items() if name in self.state["agent"]}
            for name, network in self.networks.items():
                network.load_state_dict(self.state["agent"][name])

    def range_of_returns(self, gamma: Tensor) -> tuple[Tensor, Tensor, bool]:
        """Return each signal's lowest and highest return, and whether all are known. If the run did not normalise
        rewards, the extrinsic range is estimated from its buffer, and the other signals keep their unit."""
        if saved := self.state["signals"].get("normalizer"):
            return saved["low"], saved["high"], True
        low, high = torch.full_like(gamma, -REACH), torch.full_like(gamma, REACH)
        storage = self.state.get("buffer", {}).get("storage")
        if not (storage and storage["added"] and "extrinsic" in self.state["signals"]["by_name"]):
            return low, high, False
        columns = storage["columns"]
        reward, terminated = (torch.tensor(columns[name][:, None]) for name in ("reward", "terminated"))
        low[:1], high[:1] = plausible_returns(reward, terminated, torch.ones_like(terminated), gamma[:1])
        return low, high, len(gamma) == 1

    def statistics(self) -> dict[str, RunningMoments]:
        """Return the running moments of each part of the env's observation that the run normalised, by its name."""
        encoders = [(self.restored.network.encoder, self.views.actor)]
        if "critic_encoder" in self.networks:
            encoders.append((self.agent.critic_encoder.encoder, self.views.critic))
        found: dict[str, RunningMoments] = {}
        if not self.restored.hooks.by_name:
            for encoder, view in encoders:
                names = tree.names(view.plain.layout)
                found |= {names[index]: moments for index, moments in encoder.statistics().items()}
        return found

    def observations(self, count: int, rng: np.random.Generator) -> Tree:
        """Sample raw observations from the run's buffer. Return None if it has none, or if a hook transformed them."""
        storage = self.state.get("buffer", {}).get("storage")
        if not storage or not storage["added"] or self.restored.hooks.by_name:
            return None
        slots = rng.integers(min(storage["added"], storage["capacity"]), size=count)
        return saved_observations(storage, self.spaces, slots)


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
        drawn = old.spaces.without_mask(real) if self.are_real else stand_ins.observations(spaces.layout, count, rng)
        theirs = tree.leaves(drawn)
        new_examples = {} if examples is None else {before: tree.leaves(examples)[now] for now, before in pairs.items()}
        moments = old.statistics()
        for index, (name, space) in enumerate(zip(tree.names(spaces.layout), leaves, strict=True)):
            theirs[index] = self._varied(theirs[index], space, moments.get(name), new_examples.get(index), rng)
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
    """Return whether the new space contains every value of the old one. The bounds of a Box are ignored."""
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


def _nested(leaves: list[np.ndarray], spaces: Spaces) -> Tree:
    remaining = iter(leaves)
    return spaces.with_every_action_legal(tree.apply(lambda _: next(remaining), spaces.plain.layout))
