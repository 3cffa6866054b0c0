"""Time one contender on one workload, in this process, and print the result as JSON."""

import collections
import contextlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import CAPACITY, EPSILON, LR, SIGMA, TARGET_EVERY, WARMUP, WORKLOADS

import longrein
from longrein import loop
from longrein.assembly.components import make_env
from longrein.assembly.configs import resolve
from longrein.config.compose import Composer


def env_overrides(work):
    return ["env=atari" if work.env.startswith("ALE/") else "env=gym", f"env.id={work.env}"]


def longrein_overrides(work, device, scratch):
    hidden = [work.width] * (3 if work.agent == "dt" else 2) if work.width else []
    shared = [f"agent={work.agent}", *env_overrides(work), f"env.num_envs={work.num_envs}", f"device={device}"]
    shared += [f"agent.hidden={hidden}", f"agent.lr={LR}", "eval.every=0", "eval.episodes=1", "eval.max_steps=1"]
    if work.memory:
        shared += ["network.memory=lstm", f"network.memory_size={work.memory}", f"network.memory_span={work.rollout}"]
    if work.hindsight:
        shared.append("buffer=hindsight")
    if work.agent == "ppo":
        own = [f"buffer.length={work.rollout}", f"agent.epochs={work.epochs}", f"agent.batch_size={work.batch_size}"]
        return shared + own
    shared.append(f"buffer.batch_size={work.batch_size}")
    if work.agent == "dt":
        random_run = ["agent=td3", *env_overrides(work), "exploration=random", "steps=5000", "buffer.warmup=1e6"]
        longrein.train([*random_run, "eval.episodes=1", f"hydra.run.dir={scratch}/random"])
        return [*shared, f"buffer.length={work.rollout}", f"dataset={scratch}/random"]
    shared += [f"buffer.warmup={WARMUP}", f"buffer.capacity={CAPACITY}", f"buffer.train_every={work.train_every}"]
    own = {
        "dqn": [f"exploration.epsilon={EPSILON}", f"agent.target_every={TARGET_EVERY}"],
        "td3": [f"exploration.sigma={SIGMA}"],
    }
    return [*shared, f"exploration.random_steps={WARMUP}", *own.get(work.agent, [])]


def time_longrein(work, device, scratch, compile):
    """A whole run, with its logging and progress display, timed by its own rows of metrics."""
    end = work.warm + work.timed
    run = [f"steps={end}", f"log.every={work.warm}", f"compile={compile}", f"hydra.run.dir={scratch}/run"]
    longrein.train(longrein_overrides(work, device, scratch) + run)
    if json.loads(Path(scratch, "run/run.json").read_text())["versions"]["compile"] != compile:
        sys.exit("There is no working compiler here.")
    first, *rows = map(json.loads, Path(scratch, "run/metrics.jsonl").read_text().splitlines())
    # The last row's own speed leaves out the final evaluation, which the peers do not run.
    before, last = [first, *rows][-2:]
    seconds = before["time/seconds"] - first["time/seconds"] + (end - before["step"]) / last["time/steps_per_second"]
    return {"warm_seconds": first["time/seconds"], "seconds": seconds, "updates": last["updates"] - first["updates"]}


def time_peer(work, device, library):
    """Stable-Baselines3 and SBX share an interface."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    env = make_vec_env(_recipe(work).make if not work.width or work.hindsight else work.env, work.num_envs, seed=0)
    settings = {"learning_rate": LR, "batch_size": work.batch_size}
    if work.width:
        settings |= {"policy_kwargs": {"net_arch": [work.width] * 2}}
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
    algorithm, policy = getattr(__import__(library), work.agent.upper()), "MlpPolicy" if work.width else "CnnPolicy"
    if work.memory:  # One LSTM for actor and critic, as ours is.
        algorithm, policy = __import__("sb3_contrib").RecurrentPPO, "MlpLstmPolicy"
        settings["policy_kwargs"] |= {"lstm_hidden_size": work.memory, "shared_lstm": True, "enable_critic_lstm": False}
    if work.hindsight:
        settings["replay_buffer_class"], policy = __import__(library).HerReplayBuffer, "MultiInputPolicy"
    model = algorithm(policy, env, seed=0, device=device, **settings)
    warm_seconds, updates = _seconds(lambda: model.learn(work.warm), device), model._n_updates
    seconds = _seconds(lambda: model.learn(work.timed, reset_num_timesteps=False), device)
    per_count = work.num_envs * work.rollout // work.batch_size if work.agent == "ppo" else 1  # PPO counts epochs
    return {"warm_seconds": warm_seconds, "seconds": seconds, "updates": (model._n_updates - updates) * per_count}


def time_transformers(work, device):
    """Hugging Face's Decision Transformer on one fixed batch, so it pays nothing for sampling."""
    from transformers import DecisionTransformerConfig, DecisionTransformerModel

    spaces, shape = _recipe(work).spaces(), (work.batch_size, work.rollout)
    sizes = {"state_dim": spaces.observation.shape[0], "act_dim": spaces.actions.size}
    config = DecisionTransformerConfig(**sizes, hidden_size=work.width, n_layer=3, attn_pdrop=0.0, max_ep_len=1000)
    model = DecisionTransformerModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=1e-4)
    states, actions, returns = (torch.randn(*shape, size, device=device) for size in (*sizes.values(), 1))
    ones = torch.ones(shape, dtype=torch.long, device=device)

    def learn(steps):
        for _ in range(steps):
            output = model(states, actions, returns_to_go=returns, timesteps=ones, attention_mask=ones)
            optimizer.zero_grad()
            (output.action_preds - actions).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()

    warm_seconds, seconds = (_seconds(lambda n=n: learn(n), device) for n in (work.warm, work.timed))
    return {"warm_seconds": warm_seconds, "seconds": seconds, "updates": work.timed}


class _Products(TorchDispatchMode):
    """Counts matrix products and convolutions by their shapes, and keeps an example of each."""

    def __init__(self):
        super().__init__()
        self.counts, self.examples = collections.Counter(), {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function._opname in ("mm", "addmm", "bmm", "baddbmm", "linear", "convolution", "convolution_backward"):
            key = (function, *((item.shape, item.stride()) for item in args if isinstance(item, torch.Tensor)))
            self.counts[key] += 1
            self.examples[key] = args
        return function(*args, **kwargs or {})


def time_floor(work, device, scratch):
    """What the env alone, and PyTorch's matrix products alone, need for the timed steps."""
    experiment = longrein.build(longrein_overrides(work, device, scratch))
    clock, watched = experiment.clock, work.num_envs * work.rollout if work.agent == "ppo" else 8
    loop.train(experiment, lambda: clock.step < work.warm)
    with _Products() as products:
        loop.train(experiment, lambda: clock.step < work.warm + watched)
    product_seconds = 0.0
    with torch.inference_mode():
        for key, count in products.counts.items():
            repeated = lambda key=key: [key[0](*products.examples[key]) for _ in range(5)]  # noqa: E731
            product_seconds += count * min(_seconds(repeated, device) for _ in range(3)) / 5
    env = _recipe(work).make()
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(0 if work.agent == "dt" else min(work.timed, 5000))]
    env_seconds = _seconds(lambda: [any(env.step(action)[2:4]) and env.reset() for action in actions], "cpu")
    return {"env": env_seconds / max(len(actions), 1) * work.timed, "products": product_seconds / watched * work.timed}


def _recipe(work):
    return make_env(resolve(Composer(env_overrides(work)).compose()))


def _seconds(action, device):
    began = time.perf_counter()
    action()
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - began


CONTENDERS = {
    "sb3": lambda work, device, scratch: time_peer(work, device, "stable_baselines3"),
    "sbx": lambda work, device, scratch: time_peer(work, device, "sbx"),
    "transformers": lambda work, device, scratch: time_transformers(work, device),
    "eager": lambda *arguments: time_longrein(*arguments, compile=False),
    "compiled": lambda *arguments: time_longrein(*arguments, compile=True),
    "floor": time_floor,
}

if __name__ == "__main__":
    contender, workload, device = sys.argv[1:]
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        result = CONTENDERS[contender](WORKLOADS[workload], device, scratch)
    print(json.dumps(result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
