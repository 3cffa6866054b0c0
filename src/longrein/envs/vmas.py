"""The scenarios of VMAS, the vectorised multi-agent simulator (Bettini et al., 2022)."""

import copy
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from longrein.core import randomness, tree
from longrein.core.arrays import to_numpy
from longrein.core.groups import OBSERVATIONS, STATUS, joint_spaces
from longrein.core.tree import Tree
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.envs.object_graph import ObjectGraph
from longrein.errors import ConfigError
from longrein.quiet import quietly

_OURS = ("scenario", "num_envs", "seed", "max_steps", "dict_spaces", "terminated_truncated", "wrapper", "grad_enabled")


class VMAS(MultiAgentEnv):
    """A recipe for a scenario of VMAS, all of whose envs are stepped as one batch.

    Args:
        id: The name of one of VMAS's scenarios, or `module:Name` for a scenario's class.
        kwargs: The arguments of `vmas.make_env`, such as `continuous_actions`, and those of the scenario.
        batched: Step all envs as one batch. Only a video needs false.
    """

    extra = "vmas"

    def __init__(self, *, batched: bool = True, **options: Any) -> None:
        super().__init__(batched=batched, **options)
        if self.wrappers or self.uses_masks:
            raise ConfigError("env=vmas takes neither env.wrappers nor env.action_mask. Leave them out.")
        if taken := set(_OURS) & set(self.kwargs):
            advice = "Set env.max_episode_steps instead." if "max_steps" in taken else "Leave it out."
            raise ConfigError(f"The run sets env.kwargs.{min(taken)} itself. {advice}")

    def make(self, **overrides: Any) -> gymnasium.Env:
        return _Single(self.make_batched(1, 0))

    def make_batched(self, count: int, seed: int) -> Any:
        with quietly():  # The old Gym, which VMAS imports, prints a notice.
            import vmas
        if ":" not in self.id and self.id not in {*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios}:
            known = ", ".join(vmas.scenarios)
            raise ConfigError(f"VMAS has no scenario {self.id}. For your own, write module:Name. It has: {known}.")
        scenario = self.maker()() if ":" in self.id else self.id
        return _Batch(vmas, scenario, count, self.max_episode_steps, copy.deepcopy(self.kwargs))

    def batched_time_limit(self) -> int | None:
        return self.max_episode_steps

    def maker(self) -> Any:
        return pkgutil.resolve_name(self.id) if ":" in self.id else None

    def modules(self) -> list[str]:
        return [self.id.partition(":")[0] if ":" in self.id else "vmas"]


class _Batch(gymnasium.vector.VectorEnv):
    """A scenario's envs, with joint spaces and NumPy arrays.

    VMAS has one random state for all its instances, so each batch swaps in its own while it runs.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}  # type: ignore[misc]

    def __init__(self, vmas: Any, scenario: Any, count: int, limit: int | None, arguments: dict[str, Any]) -> None:
        self._shared = vmas.simulator.environment.Environment.vmas_random_state
        with randomness.isolated(0, "vmas"):  # Training and evaluation must get the same world.
            generators = randomness.GlobalGenerators().state_dict()
        self._random = [generators[name] for name in ("torch", "numpy", "python")]
        with self._its_own_randomness():
            ours = {"max_steps": limit, "dict_spaces": True, "terminated_truncated": True}
            self.simulator = vmas.make_env(scenario, count, **ours, **arguments)
        names = [agent.name for agent in self.simulator.agents]
        observations = {name: _converted(self.simulator.observation_space[name]) for name in names}
        actions = {name: _converted(self.simulator.action_space[name]) for name in names}
        self.num_envs, self._graph, self._last = count, ObjectGraph(self.simulator), dict[str, Tree]()
        self.single_observation_space, self.single_action_space = joint_spaces(observations, actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict[str, Any]]:
        ended = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        with self._its_own_randomness():
            if ended.all():
                observations = self.simulator.reset(seed=seed)
            else:
                for index in np.flatnonzero(ended).tolist():
                    self.simulator.reset_at(index, return_observations=False)
                (observations,) = self.simulator.get_from_scenario(True, False, False, False)
        status = np.zeros((self.num_envs, 4, len(observations)))
        status[:, -1] = 1
        fresh = {OBSERVATIONS: tree.apply(to_numpy, observations), STATUS: status}
        return fresh if ended.all() else tree.where(ended, fresh, self._last), {}

    def step(self, actions: Any) -> tuple[Tree, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        given = {name: torch.as_tensor(each, device=self.simulator.device) for name, each in actions.items()}
        with self._its_own_randomness():
            observations, rewards, *flags, infos = self.simulator.step(given)
        reward = np.stack([to_numpy(each).ravel() for each in rewards.values()], 1).astype(float)
        terminated, truncated = map(to_numpy, flags)
        columns = [each[:, None] for each in (terminated, truncated, ~(terminated | truncated))]
        status = np.stack(np.broadcast_arrays(reward, *columns), 1)
        self._last = {OBSERVATIONS: tree.apply(to_numpy, observations), STATUS: status}
        return self._last, reward.mean(1), terminated, truncated, infos

    def state_dict(self) -> dict[str, Any]:
        return {"objects": self._graph.state(), "random": self._random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._graph.load(state["objects"])
        self._random = state["random"]

    @contextmanager
    def _its_own_randomness(self) -> Iterator[None]:
        self._shared[:] = self._random
        with torch.no_grad():
            yield
        self._random = list(self._shared)


class _Single(gymnasium.Env):
    """A batch of one env as a plain env, which can be filmed."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, batch: _Batch) -> None:
        self._batch = batch
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict[str, Any]]:
        return tree.take(self._batch.reset(seed=seed)[0], 0), {}

    def step(self, action: Any) -> tuple[Any, ...]:
        *columns, infos = self._batch.step(tree.apply(lambda leaf: np.asarray(leaf)[None], action))
        return *tree.take(tuple(columns), 0), tree.apply(lambda leaf: to_numpy(leaf)[0], infos)

    def render(self) -> Any:
        return self._batch.simulator.render("rgb_array", visualize_when_rgb=False)


def _converted(space: Any) -> gymnasium.Space:
    """Convert a space of the old Gym to Gymnasium's."""
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, _converted(part)) for key, part in space.spaces.items()])
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    return spaces.MultiDiscrete(space.nvec) if hasattr(space, "nvec") else spaces.Discrete(space.n)
