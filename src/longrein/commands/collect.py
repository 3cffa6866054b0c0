"""`longrein collect`: record a saved policy's episodes as a Minari dataset."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing

import numpy as np
import torch
from tqdm import tqdm

from longrein.assembly.components import has_several_agents, make_env
from longrein.assembly.saved_policy import SavedPolicy, load
from longrein.core import randomness, tree
from longrein.core.tree import Tree
from longrein.datasets import Episode
from longrein.datasets.minari_writing import write
from longrein.envs import specs
from longrein.envs.checking import Inspector, require_finite
from longrein.envs.vector import VectorEnv
from longrein.errors import ConfigError
from longrein.evaluation import step_limit
from longrein.runs.stop_signals import stoppable, until_stopped
from longrein.store.directory import RunDirectory


def main(options: Namespace) -> None:
    torch.set_num_threads(1)
    with stoppable() as stop, ExitStack() as resources:
        with stop.at_once():
            if has_several_agents(RunDirectory.open(options.run).config()):
                raise ConfigError("This run has several agents, and a dataset holds the episodes of only one.")
            policy = load(options.run, options.best)
            if options.noise and policy.spaces.actions.kind != "continuous":
                raise ConfigError("--noise is for continuous actions. For this env, use --epsilon.")
            recipe = make_env(policy.config)
            recipe.spaces()  # raises a clear error if the env cannot be made
            spec = specs.recoverable(recipe)
            resources.enter_context(randomness.isolated(options.seed, "collect globals"))
            envs = resources.enter_context(closing(recipe.vector([options.seed], workers=0)))
        agent = policy.config["groups"]["agent"]
        origin = f"{agent} at step {policy.step}, epsilon {options.epsilon}, noise {options.noise}"
        episodes = until_stopped(_play(policy, envs, options), stop)
        spaces = policy.history.single if policy.history else policy.spaces
        written = write(options.out, spaces, spec, episodes, origin, options.overwrite)
    print(written)


def _first_observation(policy: SavedPolicy, envs: VectorEnv, seed: int, limit: float) -> Tree:
    """Reset the env, and return the first observation of a whole episode.

    If the first episode after a reset may start midway, it is played to its end and dropped.
    """
    observation = envs.reset([seed])
    if not envs.episode_facts().may_start_midway:
        return observation
    player = policy.player(1)
    for _ in itertools.takewhile(lambda step: step <= limit, itertools.count()):
        outcome = envs.step(action := player.act(observation))
        player.record(action, outcome.reward)
        if outcome.upcoming is not None:
            return outcome.upcoming
        observation = outcome.next_observation
        if outcome.resetting is not None and outcome.resetting[0]:
            return observation
    return envs.reset([seed])  # The episode did not end within the limit, so there is no second one.


def _play(policy: SavedPolicy, envs: VectorEnv, options: Namespace) -> Iterator[Episode]:
    spaces, actions = policy.spaces, policy.spaces.actions
    rng, limit = randomness.stream(options.seed, "collect noise"), step_limit(policy.config["eval"], envs)
    inspect = Inspector(spaces, policy.context.outbox.warn_once)
    seeds = randomness.seeds(options.seed, "collect", options.episodes)
    for seed in tqdm(seeds, unit="episode", leave=False, disable=None):
        player, steps, ended = policy.player(1), [], False
        observations = [_first_observation(policy, envs, seed, limit)]
        inspect(observations[0], np.zeros(1))
        while not ended:
            action = player.act(observations[-1])
            if rng.random() < options.epsilon:
                action = spaces.random_action(rng, observations[-1])
            elif options.noise:
                noise = rng.normal(0, options.noise, (1, actions.size))
                action = actions.to_env(actions.to_stored(actions.to_agent(action) + noise))
            observation, reward, terminated, truncated, *_ = envs.step(action)
            inspect(observation, np.full(1, len(observations)))
            require_finite(reward, "reward")
            player.record(action, reward)
            steps.append((action, reward, terminated, truncated | (len(observations) >= limit)))
            observations.append(observation)
            ended = bool((terminated | steps[-1][-1])[0])
        observed = tree.join(observations)
        yield Episode(policy.history.newest(observed) if policy.history else observed, *tree.join(steps))
