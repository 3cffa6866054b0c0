"""`longrein collect`."""

from argparse import Namespace
from collections.abc import Iterator

import gymnasium
import numpy as np
import torch
from tqdm import tqdm

from longrein.assembly.components import make_env
from longrein.core import randomness, tree
from longrein.datasets import Episode
from longrein.datasets.minari_writing import write
from longrein.envs.replayable import env_actions
from longrein.envs.vector import put_checked, require_finite
from longrein.errors import ConfigError
from longrein.runs.saved_policy import SavedPolicy


def main(options: Namespace) -> None:
    torch.set_num_threads(1)
    policy = SavedPolicy(options.run, options.best)
    if options.noise and policy.spaces.actions.kind != "continuous":
        raise ConfigError("--noise is for continuous actions. For this env, use --epsilon.")
    recipe = make_env(policy.config)
    recipe.spaces()  # explains an env that cannot be made
    origin = (
        f"{policy.config['groups']['agent']} at step {policy.step}, epsilon {options.epsilon}, noise {options.noise}"
    )
    with recipe.make() as env, randomness.isolated(options.seed, "collect globals"):
        played = _play(policy, env, options)
        print(write(options.out, policy.spaces, env.spec, played, origin, options.overwrite))


def _play(policy: SavedPolicy, env: gymnasium.Env, options: Namespace) -> Iterator[Episode]:
    spaces, actions = policy.spaces, policy.spaces.actions
    rng, limit = randomness.stream(options.seed, "collect noise"), policy.config["eval"]["max_steps"]

    def copied(observation: tree.Tree) -> tree.Tree:
        batch = spaces.new_observations(1)
        put_checked(batch, 0, observation)
        require_finite(batch, "observation")
        return batch

    for seed in tqdm(
        randomness.seeds(options.seed, "collect", options.episodes), unit="episode", leave=False, disable=None
    ):
        player, shown = policy.player(1), [copied(env.reset(seed=seed)[0])]
        steps, terminated, truncated = [], False, False
        while not (terminated or truncated):
            action = player.act(shown[-1])
            if rng.random() < options.epsilon:
                action = actions.to_env(actions.to_stored(actions.uniform(rng, 1)))
            elif options.noise:
                noise = rng.normal(0, options.noise, (1, actions.size))
                action = actions.to_env(actions.to_stored(actions.to_agent(action) + noise))
            observation, paid, terminated, truncated, _ = env.step(env_actions(spaces.action, action.copy())[0])
            reward, truncated = np.asarray(paid, np.float64).reshape(1), truncated or len(shown) >= limit
            require_finite(reward, "reward")
            player.record(action, reward)
            shown.append(copied(observation))
            steps.append((action, reward, np.full(1, terminated, bool), np.full(1, truncated, bool)))
        yield Episode(tree.join(shown), *tree.join(steps))
