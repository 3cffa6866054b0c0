"""The adapter for a natively batched env, in any of Gymnasium's autoreset modes, with arrays or tensors."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from longrein.core import tree
from longrein.core.arrays import to_numpy
from longrein.core.spaces import MASK, OWN, Spaces
from longrein.core.tree import Tree
from longrein.envs import atari, last_observations, masks
from longrein.envs.checking import call_reset, call_step, located, put_checked
from longrein.envs.infos import BatchInfos
from longrein.envs.layers import Layers
from longrein.envs.on_device import PureEnvs, SimulatorEnvs
from longrein.envs.replayable import DIVERGED, with_progress
from longrein.envs.tensor_env import TensorBatch
from longrein.envs.vector import (
    DeviceEnvs,
    EpisodeFacts,
    NeedsArraysError,
    Outcome,
    Restored,
    as_bytes,
    put_bytes,
    refuse_learning_wrappers,
)
from longrein.errors import ConfigError, EnvError, Interrupted

_ALL = slice(None)
_COLUMNS = ("reward", "terminated", "truncated")
_RESET_SINGLE_ENVS = ("gymnasium.vector.sync_vector_env", "gymnasium.vector.async_vector_env", "ale_py.vector_env")


class BatchedEnvs:
    """A `VectorEnv` around one natively batched env.

    `make` takes the number of envs and a seed, since some envs can be seeded only when they are made. Seeding again
    would cut episodes short, so a replay starts from the first reset. Actions are kept for at most `most_replayed`
    steps, summed over all envs.
    """

    def __init__(
        self,
        make: Callable[[int, int], Any],
        seeds: Sequence[int],
        most_replayed: int,
        masked: bool,
        limit: int | None,
        ends_on_previous: bool,
    ) -> None:
        self.ends_on_previous = ends_on_previous  # whether the previous observation stands in for the final one
        self._make, self._count, self._most_replayed, self._limit = make, len(seeds), most_replayed, limit
        self._seed, self._seedings = seeds[0], 0
        self._env: Any = None
        self._device: Any = None  # that of the env's tensors, if a reset has returned any
        self._open(self._derived_seed(0))
        try:
            self._describe(masked)
        except BaseException:
            self.close()
            raise

    def spaces(self) -> Spaces:
        refuse_learning_wrappers(self._layers)
        return self._spaces

    def offers_a_mask(self) -> bool:
        return self._offers_a_mask

    def episode_facts(self) -> EpisodeFacts:
        transforms = self._mode is AutoresetMode.SAME_STEP and any(map(last_observations.transforms, self._layers))
        staggers, gives_tensors = not self._is_well_known, self._device is not None
        return EpisodeFacts(bool(self._limit), staggers, transforms, self._layers.complete, gives_tensors)

    def reset(self, seeds: Sequence[int] | None = None) -> Tree:
        seed = self._derived_seed(self._seedings) if seeds is None else seeds[0] % 2**30
        self._seedings += 1
        if self._is_seeded_once and (seed != self._made_with or self._seedings > 1):
            self._open(seed)
        self._at_seeding = {} if self._layers.complete else self._layers.state()
        self._layers.seed_spaces(seed)
        self._actions: list[np.ndarray] | None = None if seeds or self._layers.complete else []
        self._reward_sum, self._time = 0.0, np.zeros(self._count, int)
        self._ended = np.zeros(self._count, bool)  # envs that ended in the last step, and reset in the next
        try:
            observation, info = call_reset(self._env.reset, **{} if self._is_seeded_once else {"seed": seed})
            leaf = tree.leaves(observation)[0]
            self._device = getattr(leaf, "device", None) if hasattr(leaf, "detach") else None  # only of a tensor
            self._offers_a_mask = bool(masks.offered(observation, info, self._mask_method))
            self._current = self._observation(observation, info, self._ended)
        except EnvError as error:
            raise located(error, None, 0) from None
        return self._current

    def step(self, actions: np.ndarray) -> Outcome:
        try:
            outcome = self._step(actions)
        except EnvError as error:
            raise located(error, None, int(self._time.max())) from None
        self._keep_for_a_replay(actions, outcome.reward)
        self._current = outcome.next_observation if outcome.upcoming is None else outcome.upcoming
        return outcome

    def on_device(self, device: torch.device) -> DeviceEnvs:
        if self._spaces.masked:
            raise NeedsArraysError("action masks are checked on the host")
        if len([*self._layers]) > 1:
            raise NeedsArraysError(f"the env has the wrapper {type(self._env).__name__}")
        if self._mode is not AutoresetMode.SAME_STEP:
            raise NeedsArraysError("the env does not reset in the same step")
        if isinstance(self._env, TensorBatch):
            return PureEnvs(self, self._env)
        return SimulatorEnvs(self, self._env, self._device, device)

    def account(self, actions: np.ndarray, outcome: Outcome) -> None:
        """Check and count a step that was taken on the device. Its info need only show whether it had `final_obs`."""
        self._time = self._time + 1
        ended, (info,) = outcome.terminated | outcome.truncated, outcome.info
        try:
            self._require_its_time_limit()
            if ended.any():
                self._require_its_mode(info)
                self._require_last_observations(info, outcome.terminated, outcome.truncated)
        except EnvError as error:
            raise located(error, None, int(self._time.max())) from None
        self._time *= ~ended
        self._keep_for_a_replay(actions, outcome.reward)

    def note_position(self, observation: Tree, time: np.ndarray) -> None:
        self._current, self._time = observation, time.astype(int)

    def column(self, values: Any, what: str, dtype: type) -> np.ndarray:
        """Convert a reward or a flag that the env has returned to an array."""
        array = np.asarray(to_numpy(values))
        if array.size != self._count or array.dtype.kind not in "fiub":
            raise EnvError(f"The env's {what} must be a number for each of {self._count} envs, but is {values!r:.40}")
        return array.ravel().astype(dtype)

    def state(self) -> list[dict[str, Any]]:
        actions = None if self._actions is None else np.array(self._actions)
        saved = {"layers": self._layers.state(), "time": self._time, "ended": self._ended}
        history = {"seedings": self._seedings, "actions": actions, "reward_sum": self._reward_sum, "earlier": None}
        return [history | {"at_seeding": self._at_seeding, "own": saved, "shown": as_bytes(self._current, _ALL)}]

    def restore(self, states: list[dict[str, Any]]) -> Restored:
        (state,), saved = states, states[0]["own"]
        if "attributes" in saved["layers"]:
            self._seedings, self._time, self._ended = state["seedings"], saved["time"].copy(), saved["ended"].copy()
            self._current = self._spaces.new_observations(self._count)
            put_bytes(self._current, _ALL, state["shown"])
            cause = self._layers.unsaved_cause()
        else:
            cause = self._replay(state)
        self._layers.load(saved["layers"])
        if cause:
            self._seedings = state["seedings"]
            self.reset()
        return Restored(self._current, np.full(self._count, bool(cause)), [cause] if cause else [])

    def close(self) -> None:
        self._env.close()

    def _derived_seed(self, seedings: int) -> int:
        return int(np.random.SeedSequence([self._seed, seedings]).generate_state(1)[0]) % 2**30  # Envs add their index.

    def _open(self, seed: int) -> None:
        if self._env is not None:
            self.close()
        self._env, self._made_with = self._make(self._count, seed), seed
        self._layers = Layers(self._env)

    def _describe(self, masked: bool) -> None:
        env, *_, inner = [self._env, *self._layers]
        if getattr(env, "num_envs", None) != self._count or not hasattr(env, "single_action_space"):
            raise ConfigError(
                f"env.batched=true needs a VectorEnv of the num_envs that it is asked for, here {self._count}. "
                f"This is a {type(env).__name__} of {getattr(env, 'num_envs', 'no')} envs."
            )
        self._is_seeded_once = any(cls.__module__.startswith("envpool.") for cls in type(inner).__mro__)
        resets_single_envs = self._is_seeded_once or type(inner).__module__ in _RESET_SINGLE_ENVS
        is_ours_or_gymnasiums = isinstance(inner, TensorBatch) or type(inner).__module__.startswith("gymnasium.")
        self._is_well_known = resets_single_envs or is_ours_or_gymnasiums
        stated = getattr(env, "metadata", {}).get("autoreset_mode")
        self._mode_is_stated = stated is not None
        # GPU simulators state no mode, and reset in the same step. The first episode's end checks that guess.
        guess = AutoresetMode.NEXT_STEP if self._is_well_known else AutoresetMode.SAME_STEP
        self._mode = AutoresetMode(stated or guess)
        if self._mode is AutoresetMode.NEXT_STEP and env is inner and resets_single_envs:
            self._mode = AutoresetMode.DISABLED  # Resetting the envs ourselves saves the step that an autoreset takes.
        if self.ends_on_previous and self._mode is not AutoresetMode.SAME_STEP:
            raise ConfigError(
                "This env returns each episode's last observation, so env.final_observation=previous would have no "
                "effect. Leave it out."
            )
        if self._mode is AutoresetMode.SAME_STEP and not self.ends_on_previous:
            last_observations.copy_what_members_return(inner)
            last_observations.pass_through_wrappers(list(self._layers))
        takers = (layer for layer in self._layers if "env_ids" in inspect.signature(layer.reset).parameters)
        self._takes_ids: Any = next(takers, None)  # the layer whose reset takes env_ids, as mjlab's does
        observation = env.single_observation_space
        self._plain = Spaces(observation, env.single_action_space, atari.frame_stack(inner, observation))
        self._spaces = self._plain.showing(observation, masked)
        self._mask_method = masks.method_of(env)

    def _step(self, actions: np.ndarray) -> Outcome:
        resetting = self._ended
        self._time = (self._time + 1) * ~resetting
        given = self._spaces.nested.nest(actions) if self._spaces.nested else actions.copy()
        observation, *columns, info = call_step(self._env.step, self._on_its_device(given))
        reward, terminated, truncated = map(self.column, columns, _COLUMNS, (float, bool, bool))
        if np.count_nonzero(resetting):
            reward[resetting], terminated[resetting], truncated[resetting] = 0, False, False
        if self._limit and self._mode is AutoresetMode.DISABLED:
            truncated |= self._time >= self._limit
        else:
            self._require_its_time_limit()
        ended = terminated | truncated
        if not self._is_well_known and np.count_nonzero(ended):
            self._require_its_mode(info)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended, after = ended, self._observation(observation, info, ended)
            return Outcome(after, reward, terminated, truncated, BatchInfos(info, self._count), None, resetting)
        if not np.count_nonzero(ended):
            after, upcoming, infos = self._observation(observation, info, ended), None, BatchInfos(info, self._count)
        elif self._mode is AutoresetMode.SAME_STEP:
            upcoming, infos = self._observation(observation, info, resetting), BatchInfos(info, self._count, ended)
            after = self._last_observations(upcoming, info, infos, terminated, truncated)
        else:
            after, infos = self._observation(observation, info, ended), BatchInfos(info, self._count)
            upcoming = self._reset_ended(after, ended, infos)
        self._time *= ~ended
        return Outcome(after, reward, terminated, truncated, infos, upcoming)

    def _require_its_time_limit(self) -> None:
        if self._limit and np.count_nonzero(self._time > self._limit):
            raise EnvError(f"The env does not keep to max_episode_steps={self._limit}, and resets its envs itself")

    def _require_its_mode(self, info: dict[str, Any]) -> None:
        """Check the autoreset mode when an episode ends. Only an env that resets in the same step gives `final_obs`."""
        has_reset = last_observations.in_info(info) is not None
        if not (self._mode_is_stated or has_reset or self.ends_on_previous):
            raise EnvError(
                "The env has ended an episode, and does not say when it resets. Set its metadata['autoreset_mode'], "
                "or have it give info['final_obs'], as Isaac Lab does with compute_final_obs=True. If it has reset "
                "already and cannot give that, set env.final_observation=previous"
            )
        if has_reset and self._mode is AutoresetMode.NEXT_STEP:
            raise EnvError(
                "The env states that it resets in the next step, but gives info['final_obs'] like one that has reset "
                "already. Set its metadata['autoreset_mode'] to 'SameStep', or leave that entry out of the info"
            )

    def _require_last_observations(self, info: dict[str, Any], terminated: np.ndarray, truncated: np.ndarray) -> None:
        if last_observations.in_info(info) is None and not self.ends_on_previous and (truncated & ~terminated).any():
            raise EnvError(
                "The env reset itself at a time limit without giving the last observation, from which values are "
                "bootstrapped. It must be in info['final_obs']: in Isaac Lab, set compute_final_obs=True. To bootstrap "
                "from the observation before it instead, set env.final_observation=previous"
            )

    def _last_observations(
        self, upcoming: Tree, info: dict[str, Any], infos: BatchInfos, terminated: np.ndarray, truncated: np.ndarray
    ) -> Tree:
        after, ended = tree.copy(upcoming), terminated | truncated
        final, plain = last_observations.in_info(info), after[OWN] if self._spaces.masked else after
        self._require_last_observations(info, terminated, truncated)
        if final is None or self.ends_on_previous:  # The next episode's first observation must not pass for it.
            tree.put(after, ended, tree.take(self._current, ended))
            return after
        if last_observations.has_holes(final):
            for row in np.flatnonzero(ended).tolist():
                put_checked(plain, row, final[row], self._plain.layout, "final observation")
        else:
            tree.put(plain, ended, tree.take(self._batch(final, "final observation"), ended))
        if not self._spaces.masked:
            return after
        for row in np.flatnonzero(ended).tolist():
            given = masks.offered(tree.take(plain, row), infos[row] if "final_info" in info else None)
            if self._mask_method and self._mask_method.overrules:  # The method now describes the next episode.
                given = []
            if not given and not terminated[row]:
                raise EnvError("The env reset itself at a time limit without giving the last action mask in final_info")
            after[MASK][row] = masks.combined(given, self._spaces, ended[row, None])[0]
        return after

    def _reset_ended(self, after: Tree, ended: np.ndarray, infos: BatchInfos) -> Tree:
        upcoming, rows = tree.copy(after), np.flatnonzero(ended)
        if self._takes_ids is self._env:
            observation, info = call_reset(self._env.reset, env_ids=self._on_its_device(rows))
        else:
            with _resetting_only(self._takes_ids, self._on_its_device(rows)) if self._takes_ids else nullcontext():
                observation, info = call_reset(self._env.reset, options={"reset_mask": ended.copy()})
        infos.add_log_of(info)
        if self._is_seeded_once:  # EnvPool returns only the envs that it reset.
            tree.put(upcoming, info["env_id"], self._observation(observation, info, np.zeros(len(rows), bool)))
            return upcoming
        returned = self._observation(observation, info, ~ended)
        if not (self._takes_ids or self._is_well_known):
            now, before = (each[OWN] if self._spaces.masked else each for each in (returned, after))
            if not np.array_equal(as_bytes(now, ~ended), as_bytes(before, ~ended)):
                raise EnvError(
                    "The env's reset() changed the observations of rows that options['reset_mask'] leaves out, so it "
                    "seems to reset them all. Have it return those rows as they were, without new noise, or take "
                    "env_ids, or reset in the same step"
                )
        tree.put(upcoming, rows, tree.take(returned, rows))
        return upcoming

    def _observation(self, observation: Tree, info: dict[str, Any], may_be_stuck: np.ndarray) -> Tree:
        plain = self._batch(observation, "observation", len(may_be_stuck))
        if not self._spaces.masked:
            return plain
        given = masks.offered(plain, info, self._mask_method)
        return {OWN: plain, MASK: masks.combined(given, self._spaces, may_be_stuck)}

    def _batch(self, observation: Tree, part: str, count: int | None = None) -> Tree:
        batch = self._plain.new_observations(count or self._count)
        put_checked(batch, _ALL, observation, self._plain.layout, part)
        return batch

    def _keep_for_a_replay(self, actions: np.ndarray, reward: np.ndarray) -> None:
        if self._actions is not None:
            self._actions.append(actions)
            if len(self._actions) * self._count > self._most_replayed:
                self._actions = None
        self._reward_sum += np.add.reduce(reward)

    def _on_its_device(self, arrays: Tree) -> Tree:
        if self._device is None:
            return arrays
        return tree.apply(functools.partial(torch.as_tensor, device=self._device), arrays)

    def _replay(self, state: dict[str, Any]) -> str | None:
        if state["actions"] is None:
            return f"a batched env without a state_dict is replayed only up to {self._most_replayed:,} steps"
        self._seedings = state["seedings"] - 1
        if self._is_seeded_once:
            self._open(self._derived_seed(self._seedings))
        self._layers.load(state["at_seeding"])
        try:
            self.reset()
            for actions in with_progress(state["actions"]):
                self.step(actions)
        except Interrupted:
            raise
        except Exception:  # An env that has diverged may reject the old actions.
            return DIVERGED
        same = self._reward_sum == state["reward_sum"] and np.array_equal(as_bytes(self._current, _ALL), state["shown"])
        return None if same else DIVERGED


@contextmanager
def _resetting_only(layer: Any, ids: Any) -> Iterator[None]:
    """Make `layer.reset` reset only these envs within the block. Gymnasium's wrappers do not pass `env_ids` on."""
    reset = layer.reset
    layer.reset = functools.partial(reset, env_ids=ids)
    try:
        yield
    finally:
        layer.reset = reset
