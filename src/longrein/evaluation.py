"""Deterministic episodes on fixed seeds, apart from training."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from longrein.core import randomness, tree
from longrein.core.component import Context
from longrein.core.spaces import Spaces
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.envs.replayable import env_actions
from longrein.envs.vector import put_checked, require_finite
from longrein.hooks import Hooks
from longrein.networks import Policy

_MOST_AT_ONCE = 32


class Player(Stateful):
    """Plays `count` envs deterministically: raw observations in, actions that the envs accept out."""

    transient = ("_actions",)

    def __init__(self, context: Context, policy: Policy, hooks: Hooks, count: int) -> None:
        self._actions, self._policy, self._hooks = context.spaces.actions, policy, hooks
        self._memory = policy.memory(context, count)
        self.record, self.reset = self._memory.record, self._memory.reset

    def act(self, observation: Tree) -> np.ndarray:
        """Follow each call with one of `record`."""
        require_finite(observation, "observation")
        action = self._policy.act(self._memory.inputs(self._hooks.observation(observation)))
        require_finite(action, "action")
        return self._actions.to_env(self._actions.to_stored(action))


def manner(settings: Mapping[str, Any]) -> str:
    """What kind of episodes a config's `eval` section asks for."""
    return f"episodes with epsilon {settings['epsilon']:g}" if settings["epsilon"] else "deterministic episodes"


@dataclass(frozen=True)
class Scores:
    returns: np.ndarray
    lengths: np.ndarray
    unfinished: int  # episodes that were stopped at `max_steps`

    def warning(self, max_steps: int) -> str:
        return (
            f"{self.unfinished} evaluation episodes had not ended after eval.max_steps={max_steps} steps, and "
            "count with their return so far. Give the env a time limit with env.max_episode_steps."
        )

    def metrics(self) -> dict[str, float]:
        metrics = {
            "return": self.returns.mean(),
            "return_std": self.returns.std(),
            "length": self.lengths.mean(),
        }
        if self.unfinished:
            metrics["unfinished"] = self.unfinished
        return {name: float(value) for name, value in metrics.items()}


def evaluate(
    context: Context,
    policy: Policy,
    hooks: Hooks,
    make_env: Callable[[], gymnasium.Env],
    episodes: int,
    max_steps: int,
    each_step: Callable[[], None] = lambda: None,
    epsilon: float = 0.0,
) -> Scores:
    """Episode i always has the same seed and an env of its own, and is played to its end: short episodes
    count no more than long ones. Envs, hooks, memory and global random state are all its own, so training
    cannot tell that it happened. With `epsilon`, that share of the actions is random."""
    seeds = randomness.seeds(context.seed, "evaluation", episodes)
    waves = []
    with randomness.isolated(context.seed, "evaluation globals"), policy.evaluating():
        for start in range(0, episodes, _MOST_AT_ONCE):
            wave = seeds[start : start + _MOST_AT_ONCE]
            player = Player(context, policy, hooks.detached(), len(wave))
            with contextlib.ExitStack() as stack:
                envs = [stack.enter_context(make_env()) for _ in wave]
                waves.append(_play(player, envs, wave, max_steps, each_step, epsilon))
    returns, lengths, running = (np.concatenate(column) for column in zip(*waves, strict=True))
    return Scores(returns, lengths, int(running.sum()))


def _play(
    player: Player,
    envs: list[gymnasium.Env],
    seeds: list[int],
    max_steps: int,
    each_step: Callable[[], None],
    epsilon: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    spaces, count = Spaces.of(envs[0]), len(envs)
    observation = spaces.new_observations(count)
    for row, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
        put_checked(observation, row, env.reset(seed=seed)[0])
    reward, returns, lengths, running = (
        np.zeros(count),
        np.zeros(count),
        np.zeros(count, int),
        np.ones(count, bool),
    )
    streams = [randomness.stream(seed, "evaluation actions") for seed in seeds] if epsilon else []
    while running.any() and lengths.max() < max_steps:
        each_step()
        chosen = player.act(observation)
        for row, rng in enumerate(streams):
            if rng.random() < epsilon:
                chosen[row] = spaces.actions.to_env(spaces.actions.to_stored(spaces.actions.uniform(rng, 1)))[0]
        actions = env_actions(spaces.action, chosen.copy())
        observation, reward = tree.apply(np.copy, observation), np.zeros(count)
        lengths += running
        for row in np.flatnonzero(running).tolist():
            after, reward[row], terminated, truncated, _ = envs[row].step(actions[row])
            tree.put(observation, row, after)
            running[row] = not (terminated or truncated)
        require_finite(reward, "evaluation reward")
        player.record(chosen, reward)
        returns += reward
    return returns, lengths, running
