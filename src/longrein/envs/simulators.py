"""Recipes for the robot simulators Isaac Lab, ManiSkill and mjlab."""

import atexit
import importlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode

from longrein import processes
from longrein.envs.library_env import LibraryEnv
from longrein.errors import ConfigError
from longrein.processes import local_rank


class Simulator(LibraryEnv, ABC):
    """A recipe for a task of a robot simulator. An id of the form `module:Task` first imports that module."""

    package: str  # the one that registers the simulator's own tasks

    def __init__(self, *, batched: bool = True, **options: Any) -> None:
        super().__init__(batched=batched, **options)
        if taken := {"seed", "num_envs"} & set(self.kwargs):
            raise ConfigError(f"The run sets the simulator's {min(taken)} itself. Leave env.kwargs.{min(taken)} out.")

    @abstractmethod
    def make_task(self, task: str, count: int, seed: int) -> Any:
        """Make the simulator's batched env."""

    def make_batched(self, count: int, seed: int) -> Any:
        module, _, task = self.id.rpartition(":")
        try:
            importlib.import_module(self.package)
        except ImportError as error:
            advice = "Install it by its own instructions, into the same environment as Longrein."
            raise ConfigError(f"env.id={self.id} needs {type(self).__name__} ({error}). {advice}") from error
        if module:
            importlib.import_module(module)
        return self._wrapped(self.make_task(task, count, seed), self.wrappers)

    def is_costly(self) -> bool:
        return True

    def simulator(self) -> str:
        return type(self).__name__

    def modules(self) -> list[str]:
        return [module] if (module := self.id.rpartition(":")[0]) else []


class IsaacLab(Simulator):
    """A recipe for a task of Isaac Lab 3.

    `kwargs` change the task's config, as in `env.kwargs.episode_length_s=10`. `env.kwargs.overrides` is a list of Isaac
    Lab's own overrides, such as `physics=newton_mjwarp`.
    """

    package, allows_several, known_parts = "isaaclab_tasks", False, ("policy", "critic")

    def make_task(self, task: str, count: int, seed: int) -> Any:
        from isaaclab.app import launch_simulation
        from isaaclab_tasks.utils import parse_env_cfg

        changes = dict(self.kwargs)
        config = parse_env_cfg(task, num_envs=count, overrides=changes.pop("overrides", ()))
        config.seed, config.compute_final_obs = seed, self.final_observation == "info"
        _edit(config, changes)
        if self.max_episode_steps:
            config.episode_length_s = _seconds(self.max_episode_steps, config.sim.dt * config.decimation)
        runtime = ExitStack()
        runtime.enter_context(launch_simulation(config))
        atexit.register(_shut_down, runtime)
        with _keeping_the_kernels():
            env = gymnasium.make(task, cfg=config).unwrapped
        if hasattr(env, "possible_agents"):
            env.close()
            raise ConfigError(f"{task} is a task for several agents, which env=isaac_lab does not take.")
        return _Adapted(env)


class Mjlab(Simulator):
    """A recipe for a task of mjlab. It runs on a GPU if there is one, or else on `env.kwargs.device`.

    The other `kwargs` change the task's config, as in `env.kwargs.episode_length_s=10`.
    """

    package, known_parts = "mjlab.tasks", ("actor", "policy", "critic")

    def make_task(self, task: str, count: int, seed: int) -> Any:
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks.registry import list_tasks, load_env_cfg

        if task not in list_tasks():
            raise ConfigError(f"mjlab has no task {task}. It has: {', '.join(list_tasks())}.")
        changes, config = dict(self.kwargs), load_env_cfg(task)
        device = changes.pop("device", f"cuda:{local_rank()}" if torch.cuda.is_available() else "cpu")
        # With `auto_reset`, mjlab gives no final observations.
        config.seed, config.scene.num_envs, config.auto_reset = seed, count, self.final_observation == "previous"
        _edit(config, changes)
        if self.max_episode_steps:
            config.episode_length_s = _seconds(self.max_episode_steps, config.sim.mujoco.timestep * config.decimation)
        env = ManagerBasedRlEnv(config, device)
        return _Adapted(env) if config.auto_reset else _ResetWhenAsked(env)


class ManiSkill(Simulator):
    """A recipe for a task of ManiSkill 3, whose arguments are `kwargs`. Its physics runs on a GPU if there is one."""

    package = "mani_skill.envs"

    def make_task(self, task: str, count: int, seed: int) -> Any:
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        # With one env ManiSkill defaults to the CPU, after which this process could not start GPU physics.
        arguments: dict[str, Any] = {"sim_backend": "physx_cuda" if torch.cuda.is_available() else "physx_cpu"}
        if self.max_episode_steps:
            arguments["max_episode_steps"] = self.max_episode_steps
        arguments |= {"obs_mode": "state", "reconfiguration_freq": 0} | self.kwargs
        runs_on = arguments.pop("ignore_terminations", False)
        return ManiSkillVectorEnv(gymnasium.make(task, num_envs=count, **arguments), ignore_terminations=runs_on)


class _Adapted(gymnasium.vector.VectorEnv):
    """An env of Isaac Lab or mjlab, with Gymnasium's spaces. With a finite horizon, a time-out is a termination."""

    def __init__(self, env: Any) -> None:
        self._env, self.num_envs = env, env.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = _space(env.single_observation_space)
        self.single_action_space = _space(env.single_action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with _keeping_the_kernels():
            return self._env.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = self._env.step(actions)
        if self._env.cfg.is_finite_horizon:
            terminated = terminated | truncated
        return observation, reward, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()


class _ResetWhenAsked(_Adapted):
    """Adapts an env of mjlab without autoreset. It resets ended envs in the same step, and adds `final_obs`."""

    def step(self, actions: Any) -> Any:
        observation, *results, info = super().step(actions)
        reward, terminated, truncated = map(torch.clone, results)
        if len(ended := (terminated | truncated).nonzero()[:, 0]):
            last, log = _cloned(observation), dict(info.get("log", {}))
            observation, after = self._env.reset(env_ids=ended)
            info = info | {"final_obs": last, "log": log | after.get("log", {})}
        return observation, reward, terminated, truncated, info


def _shut_down(runtime: ExitStack) -> None:
    """Close Isaac Sim. That ends the process, so it is given the exit status to use."""
    ending = SystemExit(processes.exit_status())
    runtime.__exit__(SystemExit, ending, None)


@contextmanager
def _keeping_the_kernels() -> Iterator[None]:
    """Restore `cudnn.benchmark` after the block, since Isaac Lab turns it on whenever it is seeded."""
    before = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _cloned(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return {key: _cloned(part) for key, part in observation.items()}
    return observation.clone()


def _space(space: Any) -> gymnasium.Space:
    """Convert one of mjlab's own spaces to Gymnasium's."""
    if isinstance(space, gymnasium.Space):
        return space
    if hasattr(space, "spaces"):
        return Dict([(key, _space(part)) for key, part in space.spaces.items()])
    low, high = (np.broadcast_to(np.array(bound, space.dtype), space.shape) for bound in (space.low, space.high))
    return Box(low, high, dtype=space.dtype)


def _seconds(steps: int, step_seconds: float) -> float:
    """Return a length in seconds that the simulators round up to exactly this many steps."""
    return (steps - 1e-6) * step_seconds


def _edit(config: Any, changes: Mapping[str, Any], prefix: str = "env.kwargs") -> None:
    """Apply nested changes to a task's config, whose parts are objects or dicts."""
    entries = config if isinstance(config, dict) else vars(config)
    put: Any = operator.setitem if isinstance(config, dict) else setattr
    for key, value in changes.items():
        if key not in entries:
            raise ConfigError(f"{prefix}.{key} is not in the task's config, which has: {', '.join(entries)}.")
        old = entries[key]
        if isinstance(value, Mapping) and (isinstance(old, dict) or hasattr(old, "__dict__")):
            _edit(old, value, f"{prefix}.{key}")
        else:
            put(config, key, tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value)
