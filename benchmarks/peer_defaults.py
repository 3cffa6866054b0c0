"""One Stable-Baselines3 run with its own defaults, on the env and for the steps of a Longrein config.

python benchmarks/peer_defaults.py agent=ppo env=acrobot steps=3e5 seed=0 [OVERRIDE ...]
"""

import sys

import stable_baselines3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from longrein.assembly.components import make_env
from longrein.assembly.configs import resolve
from longrein.config.compose import Composer

PEERS = {"ppo": "PPO", "dqn": "DQN", "rainbow": "DQN", "sac": "SAC"}


def final_return(overrides):
    config = resolve(Composer(overrides).compose())
    if config["groups"]["agent"] not in PEERS:
        sys.exit(f"Stable-Baselines3 has a counterpart of these agents: {', '.join(PEERS)}.")
    torch.set_num_threads(config["threads"])
    recipe, peer = make_env(config), getattr(stable_baselines3, PEERS[config["groups"]["agent"]])
    model = peer("MlpPolicy", recipe.make(), seed=config["seed"], device="cpu").learn(config["steps"])
    env = Monitor(recipe.make())
    env.reset(seed=config["seed"])
    return evaluate_policy(model, env, config["eval"]["episodes"], deterministic=True)[0]


if __name__ == "__main__":
    print(f"Stable-Baselines3 {stable_baselines3.__version__}: {final_return(sys.argv[1:]):.6g}")
