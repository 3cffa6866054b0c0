"""Action masks, in the three ways that envs give them."""

from typing import Any

import gymnasium
import numpy as np

from longrein.core.spaces import MASK, OWN, Spaces
from longrein.envs.checking import five_values, to_numpy, two_values
from longrein.errors import EnvError

WAYS = "in info['action_mask'], from a method action_masks(), or as the observation's 'action_mask'"


def offered(observation: Any, info: Any, method: Any) -> Any:
    """The mask as the env gives it, or None."""
    for holder in (observation, info):
        if isinstance(holder, dict) and holder.get(MASK) is not None:
            return holder[MASK]
    return method() if method else None


def method_of(env: gymnasium.Env) -> Any:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def checked(mask: Any, actions: Any, ended: np.ndarray) -> np.ndarray:
    """`[rows, choices]`, from an array or from one for each part of the action. An episode's last observation may
    have no legal action, and then all count as legal."""
    if mask is None:
        if ended.all():
            return np.ones((len(ended), actions.mask_size), bool)
        raise EnvError(f"env.action_mask=true, but the env gave no mask {WAYS}")
    legal = _flat(mask, len(ended))
    if legal.shape[1] != actions.mask_size or (legal.dtype != bool and not np.isin(legal, (0, 1)).all()):
        raise EnvError(
            f"The env's action mask must hold a 0 or a 1 for each of {actions.mask_size} choices, but is {mask!r:.60}"
        )
    legal = legal.astype(bool)
    stuck = ~np.logical_or.reduceat(legal, actions.first_columns, 1)  # [rows, parts of the action]
    if stuck.any():
        if stuck[~ended].any():
            raise EnvError("The env's action mask allows no action, although the episode has not ended")
        legal |= np.repeat(stuck, np.diff([*actions.first_columns, actions.mask_size]), 1)
    return legal


class Masked(gymnasium.Wrapper):
    """Shows the mask beside the env's own observation."""

    shows_its_mask = True

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        spaces = Spaces.of(env).showing(env.observation_space, masked=True)
        self.observation_space, self._actions, self._method = spaces.observation, spaces.actions, method_of(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = two_values(self.env.reset(**arguments))
        return self._shown(observation, info, False), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = five_values(self.env.step, action)
        return self._shown(observation, info, bool(terminated or truncated)), reward, terminated, truncated, info

    def _shown(self, observation: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        legal = checked(offered(observation, info, self._method), self._actions, np.array([ended]))
        return {OWN: observation, MASK: legal[0]}


def _flat(mask: Any, rows: int) -> np.ndarray:
    if isinstance(mask, dict):
        mask = tuple(mask[key] for key in sorted(mask) if mask[key] is not None)
    if isinstance(mask, (tuple, list)) and any(not np.isscalar(part) for part in mask):
        return np.concatenate([_flat(part, rows) for part in mask if part is not None], 1)
    array = np.asarray(to_numpy(mask))
    return array.reshape(rows, -1) if array.size % rows == 0 else array.reshape(1, -1)
