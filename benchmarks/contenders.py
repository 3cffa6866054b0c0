"""One contender on one workload, in this process. It reports each lap as a line of JSON, and waits for a line to go on.

python benchmarks/contenders.py CONTENDER WORKLOAD DEVICE SEED
"""

import collections
import contextlib
import functools
import itertools
import json
import resource
import sys
import tempfile
import time

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import CAPACITY, EPSILON, LR, SIGMA, TARGET_EVERY, WARMUP, WORKLOADS

import longrein
from longrein import loop
from longrein.assembly.components import make_env
from longrein.assembly.configs import resolve
from longrein.compiler.compiled import obstacle
from longrein.config.compose import Composer
from longrein.loggers import Logger

CONTENDER, WORKLOAD, DEVICE, SEED = sys.argv[1:]


def now():
    """CPU time, or with a GPU the time on the wall."""
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


class Laps:
    began = 0.0

    @classmethod
    def start(cls):
        cls.began = now()

    @classmethod
    def report(cls, **facts):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": now() - cls.began, "peak_mb": peak} | facts), file=sys.__stdout__, flush=True)
        if not sys.stdin.readline():
            raise KeyboardInterrupt
        cls.start()


class Stopwatch(Logger):
    def log(self, row):
        Laps.report(updates=row["updates"], score=row.get("episode/return"))


def env_overrides(work):
    return ["env=atari" if work.env.startswith("ALE/") else "env=gym", f"env.id={work.env}"]


def longrein_overrides(work, scratch):
    hidden = [work.width] * (3 if work.agent == "dt" else 2) if work.width else []
    shared = [f"agent={work.agent}", *env_overrides(work), f"env.num_envs={work.num_envs}", f"device={DEVICE}"]
    shared += [f"agent.hidden={hidden}", f"agent.lr={LR}", "eval.every=0", "eval.episodes=0", f"seed={SEED}"]
    if work.batched:
        shared += ["env.batched=true", f"env={work.batched}"]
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


def time_longrein(work, scratch, compile):
    """A whole run, with its checks, logging and progress display."""
    if compile and (cause := obstacle(torch.device(DEVICE))):
        sys.exit(f"There is no working compiler here: {cause}")
    run = ["steps=1e9", f"log.every={work.lap}", "logger._target_=__main__.Stopwatch", "checkpoint.every_seconds=1e9"]
    longrein.train([*longrein_overrides(work, scratch), *run, f"compile={compile}", f"hydra.run.dir={scratch}/run"])


def time_peer(work, library):
    """Stable-Baselines3 and SBX share an interface."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    env = make_vec_env(_recipe(work).make if not work.width or work.hindsight else work.env, work.num_envs, int(SEED))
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
    model = algorithm(policy, env, seed=int(SEED), device=DEVICE, **settings)
    per_count = work.num_envs * work.rollout // work.batch_size if work.agent == "ppo" else 1  # PPO counts epochs
    for lap in itertools.count():
        model.learn(work.lap, reset_num_timesteps=not lap)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        model.ep_info_buffer.clear()
        Laps.report(updates=model._n_updates * per_count, score=float(np.mean(returns)) if returns else None)


def time_rejax(work):
    """Its env is gymnax's CartPole, compiled into the training step. It is spared its evaluations."""
    import jax
    import rejax

    settings = {"env": work.env, "num_envs": work.num_envs, "learning_rate": LR}
    if work.agent == "ppo":
        batches = work.num_envs * work.rollout // work.batch_size
        settings |= {"num_steps": work.rollout, "num_epochs": work.epochs, "num_minibatches": batches}
        algorithm = rejax.PPO.create(**settings, agent_kwargs={"activation": "tanh"}, max_grad_norm=0.5)
        turns, updates = work.lap // (work.num_envs * work.rollout), lambda state: state.actor_ts.step
    else:
        settings |= {"buffer_size": CAPACITY, "fill_buffer": WARMUP, "batch_size": work.batch_size, "ddqn": False}
        settings |= {"eps_start": EPSILON, "eps_end": EPSILON, "target_update_freq": TARGET_EVERY}
        algorithm = rejax.DQN.create(**settings, agent_kwargs={"activation": "relu"}, max_grad_norm=10.0)
        turns, updates = work.lap, lambda state: state.q_ts.step
    lap = jax.jit(lambda state: jax.lax.fori_loop(0, turns, lambda _, each: algorithm.train_iteration(each), state))
    state = algorithm.init_state(jax.random.PRNGKey(int(SEED)))
    lap(lap(state))  # The first lap changes types in the state, so the second is compiled again.
    while True:
        state = jax.block_until_ready(lap(state))
        Laps.report(updates=int(updates(state)))


def time_transformers(work):
    """Hugging Face's Decision Transformer on one fixed batch, so it pays nothing for sampling."""
    from transformers import DecisionTransformerConfig, DecisionTransformerModel

    spaces, shape = _recipe(work).spaces(), (work.batch_size, work.rollout)
    sizes = {"state_dim": spaces.observation.shape[0], "act_dim": spaces.actions.size}
    config = DecisionTransformerConfig(**sizes, hidden_size=work.width, n_layer=3, attn_pdrop=0.0, max_ep_len=1000)
    model = DecisionTransformerModel(config).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=1e-4)
    states, actions, returns = (torch.randn(*shape, size, device=DEVICE) for size in (*sizes.values(), 1))
    ones = torch.ones(shape, dtype=torch.long, device=DEVICE)

    for lap in itertools.count(1):
        for _ in range(work.lap):
            output = model(states, actions, returns_to_go=returns, timesteps=ones, attention_mask=ones)
            optimizer.zero_grad()
            (output.action_preds - actions).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
        Laps.report(updates=lap * work.lap)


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


def time_floor(work, scratch):
    """What the env alone needs for a lap, and the matrix products alone: by PyTorch's default routines, and each by
    the quicker of that and oneDNN's."""
    experiment, warm = longrein.build(longrein_overrides(work, scratch)), work.warm_laps * work.lap
    clock, watched = experiment.clock, work.num_envs * work.rollout if work.agent == "ppo" else 12
    loop.train(experiment, lambda: clock.step < warm)
    with _Products() as products:
        loop.train(experiment, lambda: clock.step < warm + watched)
    ways = {key: _ways(key[0], *example) for key, example in products.examples.items()}
    while True:
        with torch.inference_mode():
            times = [[count * _seconds(way, 5) for way in ways[key]] for key, count in products.counts.items()]
        scale = work.lap / watched
        default, quickest = sum(each[0] for each in times) * scale, sum(map(min, times)) * scale
        Laps.report(env=_env_seconds(work), products=default, quickest=quickest)


def _ways(function, *operands):
    ways = [lambda: function(*operands)]
    if DEVICE == "cpu" and function._opname.endswith("mm"):
        left, right = (matrix.reshape(-1, *matrix.shape[-2:]) for matrix in operands[-2:])
        pairs = list(zip(left.contiguous(), right.mT.contiguous(), strict=True))
        ways.append(lambda: [torch.ops.mkldnn._linear_pointwise(*pair, None, "none", [], "") for pair in pairs])
    return ways


def _env_seconds(work):
    if work.agent == "dt":
        return 0.0
    env, count = _env_alone(work), work.num_envs if work.batched else 1
    actions = iter([np.array([env.single_action_space.sample() for _ in range(count)])] * 200) if work.batched else None
    actions = actions or iter([env.action_space.sample() for _ in range(200)])

    def step():
        _, _, terminated, truncated, _ = env.step(next(actions))
        if not work.batched and (terminated or truncated):
            env.reset()

    return _seconds(step, 200) * work.lap / count


@functools.cache
def _env_alone(work):
    env = _recipe(work, work.batched).make_batched(work.num_envs, 0) if work.batched else _recipe(work).make()
    env.reset()
    return env


def _recipe(work, batched=""):
    overrides = env_overrides(work) + ([f"env={batched}", "env.batched=true"] if batched else [])
    return make_env(resolve(Composer(overrides).compose()))


def _seconds(action, repeats):
    began = now()
    for _ in range(repeats):
        action()
    return (now() - began) / repeats


CONTENDERS = {
    "sb3": lambda work, scratch: time_peer(work, "stable_baselines3"),
    "sbx": lambda work, scratch: time_peer(work, "sbx"),
    "rejax": lambda work, scratch: time_rejax(work),
    "transformers": lambda work, scratch: time_transformers(work),
    "eager": functools.partial(time_longrein, compile=False),
    "compiled": functools.partial(time_longrein, compile=True),
    "floor": time_floor,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        Laps.start()
        with contextlib.suppress(KeyboardInterrupt):
            CONTENDERS[CONTENDER](WORKLOADS[WORKLOAD], scratch)
