"""Time one contender on one workload, in this process, and print the result as JSON."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import CAPACITY, EPSILON, LR, SIGMA, TARGET_EVERY, WARMUP, WORKLOADS


def longrein_overrides(work, device):
    overrides = [f"agent={work.agent}", "env=gym", f"env.id={work.env}", f"env.num_envs={work.num_envs}"]
    overrides += [f"agent.hidden=[{work.width},{work.width}]", f"agent.lr={LR}", f"device={device}"]
    if work.agent == "ppo":
        return [
            *overrides,
            f"buffer.length={work.rollout}",
            f"agent.epochs={work.epochs}",
            f"agent.batch_size={work.batch_size}",
        ]
    overrides += [f"buffer.batch_size={work.batch_size}", f"buffer.warmup={WARMUP}", f"buffer.capacity={CAPACITY}"]
    overrides += [f"buffer.train_every={work.train_every}", f"exploration.random_steps={WARMUP}"]
    own = {
        "dqn": [f"exploration.epsilon={EPSILON}", f"agent.target_every={TARGET_EVERY}"],
        "td3": [f"exploration.sigma={SIGMA}"],
    }
    return overrides + own.get(work.agent, [])


def time_longrein(work, device, compile):
    """A whole run, with its logging and progress display, timed by its own rows of metrics."""
    import longrein

    end = work.warm + work.timed
    with tempfile.TemporaryDirectory() as directory:
        run = [f"steps={end + 1}", f"log.every={work.warm}", "eval.every=0", "eval.episodes=1", f"compile={compile}"]
        longrein.train([*longrein_overrides(work, device), *run, f"hydra.run.dir={directory}"])
        rows = {row["step"]: row for row in map(json.loads, (Path(directory) / "metrics.jsonl").open())}
    first, last = rows[work.warm], rows[end]
    return first["time/seconds"], last["time/seconds"] - first["time/seconds"], last["updates"] - first["updates"]


def time_peer(work, device, library):
    """Stable-Baselines3 and SBX share an interface."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(1)
    env = make_vec_env(work.env, work.num_envs, seed=0)
    settings = {"learning_rate": LR, "batch_size": work.batch_size, "policy_kwargs": {"net_arch": [work.width] * 2}}
    if work.agent == "ppo":
        settings |= {"n_steps": work.rollout, "n_epochs": work.epochs}
    else:
        settings |= {"learning_starts": WARMUP, "buffer_size": CAPACITY, "train_freq": work.train_every}
    if work.agent == "dqn":
        settings |= {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON}
        settings |= {"target_update_interval": TARGET_EVERY * work.train_every}
    if work.agent == "td3":
        shape = env.action_space.shape
        settings |= {"action_noise": NormalActionNoise(np.zeros(shape), np.full(shape, SIGMA))}
    model = getattr(__import__(library), work.agent.upper())("MlpPolicy", env, seed=0, device=device, **settings)

    began = time.perf_counter()
    model.learn(work.warm)
    warmed, updates = time.perf_counter(), model._n_updates
    model.learn(work.timed, reset_num_timesteps=False)
    per_count = work.num_envs * work.rollout // work.batch_size if work.agent == "ppo" else 1  # PPO counts epochs
    return warmed - began, time.perf_counter() - warmed, (model._n_updates - updates) * per_count


CONTENDERS = {
    "sb3": lambda work, device: time_peer(work, device, "stable_baselines3"),
    "sbx": lambda work, device: time_peer(work, device, "sbx"),
    "eager": lambda work, device: time_longrein(work, device, compile=False),
    "compiled": lambda work, device: time_longrein(work, device, compile=True),
}

if __name__ == "__main__":
    contender, workload, device = sys.argv[1:]
    work = WORKLOADS[workload]
    warm_seconds, seconds, updates = CONTENDERS[contender](work, device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        json.dumps({"speed": work.timed / seconds, "warm_seconds": warm_seconds, "updates": updates, "peak_mb": peak})
    )
