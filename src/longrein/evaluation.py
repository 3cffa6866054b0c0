"""Episodes on fixed seeds, apart from training."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from longrein.actor import Player
from longrein.core import randomness, tree
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.settings import Eval
from longrein.core.tree import Tree
from longrein.envs import GymEnv
from longrein.envs.checking import Inspector, require_finite
from longrein.envs.kept import KeptEnvs
from longrein.envs.vector import VectorEnv
from longrein.hooks import Hooks
from longrein.networks import Policy
from longrein.sources.tally import Tally

_MOST_STEPS = 30_000  # the longest episode of an env that has no time limit


class Forecast:
    """Compares the critic's value at the start of each episode with the discounted return that follows.

    An episode that is cut short lacks the rest of its return. So its last step is left out, and the critic's value of
    that step is taken off the prediction.
    """

    def __init__(self, state_values: Callable[[Tree], Tensor | None], heads: Heads) -> None:
        self._state_values, self._heads, self._gamma = state_values, heads, float(heads.gamma[0])
        self._has_critic = True
        self._waves: list[np.ndarray] = []  # [2, envs] each: predicted and real

    def start(self, count: int) -> None:
        self._waves.append(np.zeros((2, count)))

    def add(self, inputs: Tree, reward: np.ndarray, lengths: np.ndarray, first: np.ndarray, cut: np.ndarray) -> None:
        """Record one step of all envs.

        `lengths` includes this step. `first` marks the episodes that begin with it, and `cut` those that are cut at it.
        """
        if not self._has_critic:
            return
        predicted, real = self._waves[-1]
        discount = self._gamma ** np.maximum(lengths - 1, 0)
        if first.any() or cut.any():
            values = self._state_values(inputs)
            if values is None:
                self._has_critic = False
                return
            value = self._heads.as_returns(values)[:, 0].cpu().numpy()
            predicted[first], real[first] = value[first], 0
            predicted -= cut * discount * value
        real += ~cut * discount * reward

    def metrics(self, episodes: int) -> dict[str, float]:
        predicted, real = np.concatenate(self._waves, 1)[:, :episodes].mean(1)
        return {"predicted_return": predicted, "discounted_return": real} if self._has_critic else {}


def describe_episodes(settings: Eval) -> str:
    """What kind of episodes a config's `eval` section asks for."""
    ways = ["sampled actions"] if settings["stochastic"] else []
    if settings["epsilon"]:
        ways.append(f"epsilon {settings['epsilon']:g}")
    return f"episodes with {' and '.join(ways)}" if ways else "deterministic episodes"


def step_limit(settings: Eval, envs: VectorEnv) -> float:
    """Return the step at which an episode is cut.

    That is `eval.max_steps` if it is set. Otherwise only the episodes of an env without a time limit are cut.
    """
    return settings["max_steps"] or (math.inf if envs.episode_facts().has_time_limit else _MOST_STEPS)


@dataclass(frozen=True)
class Scores:
    """The episodes of one evaluation.

    Metrics:
        return: The mean return of the episodes, in the env's own rewards.
        return_std: The standard deviation of their returns.
        length: Their mean length.
        unfinished: The number that were cut at `eval.max_steps`, if any were.
        success: Their mean last value of `is_success` or `success`, if the info has one.
        KEY: Their mean of an entry that `env.info` names.
        NAME: Their mean sum of the entry that the `info` or `cost` signal of this name reads.
        NAME/METRIC: Any of the above on the env that `eval.envs.NAME` describes.
        predicted_return: The critic's mean value at the episodes' starts, for the env's reward alone. Where a time
            limit cuts an episode, the value of its last step is taken off. It is left out if a hook or `clip` changes
            the reward.
        discounted_return: The mean discounted return that really followed, to compare with the prediction.
    """

    returns: np.ndarray
    lengths: np.ndarray
    unfinished: int  # episodes that were cut
    measures: dict[str, float] = field(default_factory=dict)  # success and the keys of `env.info`, as means

    def warning(self) -> str:
        return (
            f"{self.unfinished} evaluation episodes had not ended after {self.lengths.max():,} steps, and count with "
            "their return so far. Give the env a time limit with env.max_episode_steps, or raise eval.max_steps."
        )

    def metrics(self) -> dict[str, float]:
        metrics = {"return": self.returns.mean(), "return_std": self.returns.std(), "length": self.lengths.mean()}
        if self.unfinished:
            metrics["unfinished"] = self.unfinished
        return {name: float(value) for name, value in (metrics | self.measures).items()}


class Evaluation:
    """Plays a policy's evaluation episodes.

    Episode i always has the same seed and is played to its end, so short episodes count no more than long ones. The
    envs, hooks, memory and global random state are separate from those of training, so it does not affect training.

    `settings` is a config's `eval` section. `held_out` selects other seeds, for a policy that was chosen by its score
    on the usual ones. `sums` maps the names of further measures to the entries of the info that they sum.
    """

    def __init__(
        self,
        context: Context,
        policy: Policy,
        hooks: Hooks,
        settings: Eval,
        each_step: Callable[[], None] = lambda: None,
        held_out: bool = False,
        sums: Mapping[str, str] | None = None,
    ) -> None:
        self._context, self._policy, self._hooks = context, policy, hooks
        self._settings, self._each_step, self._sums = settings, each_step, sums
        self._stream = "held-out evaluation" if held_out else "evaluation"

    def on(self, recipe: GymEnv, forecast: Forecast | None = None, kept: KeptEnvs | None = None) -> Scores:
        """Play the episodes. A costly env's instance is left in `kept` for the next evaluation."""
        episodes = self._settings["episodes"]
        width = min(self._settings["num_envs"] or recipe.evaluation_width(), episodes)
        # One instance of a costly env plays every wave of episodes, so the last is padded with envs that do not count.
        padding = -episodes % width if recipe.is_costly() else 0
        seeds = randomness.seeds(self._context.seed, self._stream, episodes + padding)
        waves, folded, seen = [], [], set[str]()
        with (
            randomness.isolated(self._context.seed, f"{self._stream} globals"),
            self._policy.evaluating(),
            ExitStack() as stack,
        ):
            for start in range(0, episodes, width):
                wave, counted = seeds[start : start + width], min(width, episodes - start)
                if recipe.is_costly() and not start:
                    envs, observation = (kept or stack.enter_context(closing(KeptEnvs()))).begin(recipe, wave)
                else:
                    if not start or len(wave) < width:
                        stack.close()
                        envs = stack.enter_context(closing(recipe.vector(wave, workers=0)))
                    observation = envs.reset(wave)
                tally = Tally(recipe.info, len(wave), self._sums)
                waves.append(tree.take(self._play(envs, observation, wave, counted, tally, forecast), slice(counted)))
                folded.append(tally.take(np.arange(counted)))
                seen |= tally.values.keys()
        returns, lengths, running = (np.concatenate(column) for column in zip(*waves, strict=True))
        found = {key: np.concatenate([each[key] for each in folded if key in each]) for key in sorted(seen)}
        measures = {key: values.mean() for key, values in found.items() if len(values)}
        return Scores(returns, lengths, int(running.sum()), measures | (forecast.metrics(episodes) if forecast else {}))

    def one_game(self, recipe: GymEnv) -> Scores:
        """Play the episodes, as `on` does. This matches `TeamEvaluation.one_game`, which plays only one pairing."""
        return self.on(recipe)

    def _play(
        self,
        envs: VectorEnv,
        observation: Tree,
        seeds: list[int],
        counted: int,
        tally: Tally,
        forecast: Forecast | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The return and the length of an episode in each of the first `counted` envs, and whether it was cut."""
        settings, spaces, count = self._settings, envs.spaces(), len(seeds)
        player = Player(self._context, self._policy, self._hooks.detached(), count)
        inspect = Inspector(spaces, self._context.outbox.warn_once)
        sampling = randomness.stream(seeds[0], "evaluation samples") if settings["stochastic"] else None
        streams = [randomness.stream(seed, "evaluation actions") for seed in seeds] if settings["epsilon"] else []

        def choose(inputs: Tree) -> np.ndarray:
            action = self._policy.act(inputs) if sampling is None else self._policy.sample(inputs, sampling)
            for row, rng in enumerate(streams):
                if rng.random() < settings["epsilon"]:
                    legal = spaces.legal(tree.take(observation, slice(row, row + 1)))
                    action[row] = spaces.actions.uniform(rng, 1, legal)[0]
            return action

        returns, lengths, limit = np.zeros(count), np.zeros(count, int), step_limit(settings, envs)
        running, cut = np.arange(count) < counted, np.zeros(count, bool)
        warming_up = np.full(count, envs.episode_facts().may_start_midway)  # These play their next episode instead.
        inspect(observation, lengths)
        if forecast:
            forecast.start(count)
        while running.any():
            self._each_step()
            outcome = envs.step(chosen := player.act(observation, choose))
            moved = running if outcome.resetting is None else running & ~outcome.resetting
            lengths += moved
            inspect(outcome.next_observation, lengths)
            reward = np.where(moved, outcome.reward, 0)
            require_finite(reward, "evaluation reward")
            tally.add(outcome.info, moved)
            player.record(chosen, reward)
            returns += reward
            ended = moved & (outcome.terminated | outcome.truncated)
            if forecast:
                is_cut = moved & ~outcome.terminated & (outcome.truncated | (lengths >= limit))
                forecast.add(player.inputs, reward, lengths, moved & (lengths == 1), is_cut)
            if np.count_nonzero(again := ended & warming_up):
                returns[again], lengths[again], warming_up[again], ended[again] = 0, 0, False, False
                tally.take(np.flatnonzero(again))
            if np.count_nonzero(begun := again if outcome.resetting is None else outcome.resetting):
                player.reset(begun)
            cut |= running & ~ended & (lengths >= limit)
            running &= ~(ended | cut)
            observation = outcome.next_observation if outcome.upcoming is None else outcome.upcoming
        return returns, lengths, cut
