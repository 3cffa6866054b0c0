"""Envs that are written as pure functions of tensors."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor, nn

from longrein.core import arrays, randomness, tree
from longrein.core.spaces import Spaces
from longrein.core.state.strictly import require_entries, require_like
from longrein.core.tree import Tree
from longrein.envs.checking import put_checked
from longrein.errors import ConfigError, EnvError


class TensorEnv(ABC):
    """An env as three pure functions of tensors, each with a row for each env.

    Longrein keeps the state, draws the random numbers, counts the time and resets the envs. The methods must not change
    the object, draw random numbers of their own, or branch on a tensor's value. The constructor gets `env.kwargs`,
    and always the same numbers from the global generators. Tensors and networks among the attributes are moved to the
    run's device.

    Attributes:
        observation_space: The Gymnasium space of one env's observation.
        action_space: The Gymnasium space of one env's action.
        noise_size: How many random numbers `start` and `step` get for each env. They are uniform in [0, 1).
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    noise_size: int = 0

    @abstractmethod
    def start(self, noise: Tensor) -> Tree:
        """Write this to return the first state of an episode: a tensor, or a dict of tensors."""

    @abstractmethod
    def step(self, state: Tree, action: Tree, noise: Tensor) -> tuple[Tree, Tensor, Tensor]:
        """Write this to return the next state, the reward, and whether the episode has reached a final state.

        The action is in the env's own scale, and within its bounds.
        """

    @abstractmethod
    def observe(self, state: Tree) -> Tree:
        """Write this to return the observation of a state."""


class TensorBatch(gymnasium.vector.VectorEnv):
    """Runs a `TensorEnv` as a batched env that resets in the same step. Its state changes only in place."""

    def __init__(self, env: TensorEnv, count: int, limit: int | None, device: torch.device) -> None:
        if missing := [name for name in ("observation_space", "action_space") if not hasattr(env, name)]:
            raise ConfigError(f"{type(env).__name__} must have an {' and an '.join(missing)}, for one env.")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.num_envs, self._env, self._limit, self._device = count, env, limit, device
        self._spaces, self._rng = Spaces(env.observation_space, env.action_space), np.random.default_rng(0)
        _move(env, device)
        for name in ("compute_reward", "compute_terminated"):  # for hindsight
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))
        with torch.no_grad():
            self._state = tree.apply(torch.zeros_like, tree.copy(self._tried()))
        self._time = torch.zeros(count, dtype=torch.int32, device=device)

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tree, dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        tree.apply(Tensor.copy_, self._state, self._env.start(self._noise()))
        self._time.zero_()
        return self._observed(self._state), {}

    @torch.no_grad()
    def step(self, actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        after, reward, terminated, truncated, upcoming = self.advance(actions, self._noise(2))
        return upcoming, reward, terminated, truncated, {"final_obs": after}

    def draw(self, *shape: int) -> np.ndarray:
        """Draw uniform noise of the shape `[*shape, envs, noise_size]`."""
        return self._rng.random((*shape, self.num_envs, self._env.noise_size), np.float32)

    def advance(self, action: Tree, noise: Tensor) -> tuple[Tree, Tensor, Tensor, Tensor, Tree]:
        """Take a pure step, and reset the envs whose episodes end. `noise[0]` is for the step, and `noise[1]` for them.

        Return the observation before the resets, the reward, `terminated`, `truncated`, and the observation after them.
        """
        state, reward, terminated = self._env.step(tree.copy(self._state), tree.copy(action), noise[0])
        terminated, time = terminated.reshape(-1).bool(), self._time + 1
        truncated = time >= self._limit if self._limit else torch.zeros_like(terminated)
        ended, after = terminated | truncated, self._observed(state)
        state = tree.where(ended, self._env.start(noise[1]), state)
        tree.apply(Tensor.copy_, self._state, state)
        self._time.copy_(time.masked_fill(ended, 0))
        return after, reward.reshape(-1), terminated, truncated, self._observed(state)

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [leaf.cpu() for leaf in self._tensors()], "generator": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_entries(state, ["tensors", "generator"])
        require_like(state["tensors"], self._tensors(), "tensors")
        for leaf, saved in zip(self._tensors(), state["tensors"], strict=True):
            require_like(saved, leaf, "state")
            leaf.copy_(saved)
        self._rng.bit_generator.state = state["generator"]

    def _tensors(self) -> list[Tensor]:
        return [*tree.leaves(self._state), self._time]

    def _noise(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.draw(*shape)).to(self._device, non_blocking=True)

    def _observed(self, state: Tree) -> Tree:
        observation = self._env.observe(tree.copy(state))
        return tree.apply(
            lambda space, leaf: arrays.cast(leaf, space.dtype, copy=True), self._spaces.layout, observation
        )

    def _tried(self) -> Tree:
        """Check the form of what the env returns, and that its methods are pure. Return an example of its state."""
        env, spaces, count, name = self._env, self._spaces, self.num_envs, type(self._env).__name__
        noise, chosen = self._noise(2), spaces.actions.uniform(self._rng, count)
        flat = torch.from_numpy(spaces.actions.to_env(spaces.actions.to_stored(chosen))).to(self._device)
        action = spaces.nested.nest(flat) if spaces.nested else flat
        attributes, trials = _fingerprints(env), []
        for seed in range(2):
            with randomness.isolated(seed, "trial"):
                first = env.start(noise[0].clone())
                _require_rows(first, count, f"{name}.start must return a tensor, or a dict of tensors,")
                result = env.step(tree.copy(first), tree.copy(action), noise[1].clone())
                if not (isinstance(result, tuple) and len(result) == 3):
                    raise ConfigError(f"{name}.step must return three things: the state, the reward and `terminated`.")
                trials.append((first, *result, env.observe(tree.copy(first))))
        first, state, reward, terminated, observation = trials[0]
        for what, values in (("reward", reward), ("`terminated`", terminated)):
            if not isinstance(values, Tensor) or values.squeeze().shape != ((count,) if count > 1 else ()):
                raise ConfigError(f"{name}.step must return a {what} of shape [{count}], but it is {_form(values)}.")
        if _form(state) != _form(first):
            raise ConfigError(
                f"{name}.step must return a state like that of start, {_form(first)}, not {_form(state)}."
            )
        _require_rows(observation, count, f"{name}.observe must return tensors")
        try:
            put_checked(spaces.new_observations(count), slice(None), observation, spaces.layout)
        except EnvError as error:
            raise ConfigError(f"{error}. {name}.observe must return a row for each of {count} envs.") from None
        if changed := [key for key, value in _fingerprints(env).items() if value != attributes.get(key)]:
            raise ConfigError(f"{name}'s methods change self.{changed[0]}. Keep all that changes in the state.")
        pairs = zip(*map(tree.leaves, trials), strict=True)
        if not all(torch.allclose(one.double(), other.double(), atol=1e-6, equal_nan=True) for one, other in pairs):
            raise ConfigError(f"{name} gives other results for the same arguments. Take all randomness from `noise`.")
        return first


def _move(env: TensorEnv, device: torch.device) -> None:
    """Give the env its own copies of its tensors and networks on the device. Others may share the originals."""
    if isinstance(env, nn.Module):
        env.to(device)
    for name, value in inspect.getmembers_static(env):
        is_special = name.startswith("__") or (isinstance(env, nn.Module) and name in vars(nn.Module()))
        if not is_special and any(isinstance(leaf, (Tensor, nn.Module)) for leaf in _parts(value)):
            vars(env)[name] = _moved(value, device)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, (Tensor, nn.Module)):
        return (value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)).to(device)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return type(value)(_moved(item, device) for item in value) if type(value) in (list, tuple) else value


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (dict, list, tuple)):
        return [part for item in (value.values() if isinstance(value, dict) else value) for part in _parts(item)]
    return [value]


def _fingerprints(env: TensorEnv) -> dict[str, list[Any]]:
    """Return a fingerprint of each attribute, which changes whenever the attribute does."""

    def of_one(part: Any) -> Any:
        return arrays.to_numpy(part).tobytes() if isinstance(part, (Tensor, np.ndarray)) else repr(part)

    return {name: [*map(of_one, _parts(value))] for name, value in vars(env).items()}


def _require_rows(values: Tree, count: int, demand: str) -> None:
    if not all(isinstance(leaf, Tensor) and leaf.shape[:1] == (count,) for leaf in tree.leaves(values)):
        raise ConfigError(f"{demand} with a row for each of {count} envs, but it returned {_form(values)}.")


def _form(values: Tree) -> Tree:
    def of_one(leaf: Any) -> str:
        return f"{leaf.dtype} {list(leaf.shape)}" if isinstance(leaf, Tensor) else f"a {type(leaf).__name__}"

    return tree.apply(of_one, values)
