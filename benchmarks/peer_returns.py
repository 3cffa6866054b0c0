"""One Stable-Baselines3 run with the settings of a Longrein config, to compare final returns.

python benchmarks/peer_returns.py agent=td3 env=halfcheetah steps=1e5 [OVERRIDE ...]
"""

import sys
import time

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

from longrein.assembly.configs import resolve
from longrein.config.compose import Composer


def main(overrides):
    config = resolve(Composer(overrides).compose())
    name, agent, buffer = config["groups"]["agent"], config["agent"], config["buffer"]
    if name not in ("td3", "sac"):
        sys.exit("This compares agent=td3 and agent=sac.")
    if agent["normalize_observations"] or config["reward_signal"]["extrinsic"]["normalize"]:
        sys.exit("Add agent.normalize_observations=false reward_signal.extrinsic.normalize=false, as the peer has it.")
    torch.set_num_threads(config["threads"])
    env = gymnasium.make(config["env"]["id"])
    settings = {
        "learning_rate": agent["lr"],
        "tau": agent["tau"],
        "policy_kwargs": {"net_arch": agent["hidden"]},
        "gamma": config["reward_signal"]["extrinsic"]["gamma"],
        "buffer_size": buffer["capacity"],
        "batch_size": buffer["batch_size"],
        "learning_starts": buffer["warmup"],
        "train_freq": buffer["train_every"],
        "gradient_steps": buffer["updates"],
    }
    if name == "td3":
        sigma = np.full(env.action_space.shape, config["exploration"]["sigma"])
        settings["action_noise"] = NormalActionNoise(0 * sigma, sigma)
    else:
        settings["ent_coef"] = f"auto_{agent['initial_temperature']}"
    model = getattr(stable_baselines3, name.upper())("MlpPolicy", env, seed=config["seed"], device="cpu", **settings)
    began = time.perf_counter()
    model.learn(config["steps"])
    seconds = time.perf_counter() - began
    env = Monitor(gymnasium.make(config["env"]["id"]))
    env.reset(seed=config["seed"])
    mean, deviation = evaluate_policy(model, env, config["eval"]["episodes"], deterministic=True)
    print(f"Stable-Baselines3 {stable_baselines3.__version__} {name}: {mean:.0f} +- {deviation:.0f} in {seconds:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
