"""Longrein as a contender."""

import functools
import logging
import sys

import torch
from laps import DEVICE, SEED, Laps
from workloads import CAPACITY, EPSILON, LR, SIGMA, TARGET_EVERY, WARMUP

import longrein
from longrein.loggers import Logger

_RAW = ["agent.normalize_observations=false", "reward_signal.extrinsic.normalize=false"]
_TEXTBOOK = {  # what the peers do, and for xqc what its paper does
    "ppo": [*_RAW, "agent.initial_log_std=0"],
    "dqn": [*_RAW, "buffer.n_step=1"],
    "td3": _RAW,
    "sac": [*_RAW, "agent.initial_temperature=1"],
    "xqc": ["agent.normalize_observations=false", "agent.policy_delay=3", "agent.tau=0.01", "network.regularize=all"],
    "dt": [],
}


class Stopwatch(Logger):
    def log(self, row):
        Laps.report(updates=row["updates"], score=row.get("episode/return"))


def env_overrides(work):
    """Without presets, whose settings are not the peers'."""
    if work.tensor:
        return [f"env={work.tensor}", "tuned=null"]
    return [*(["env=atari", "tuned=null"] if work.env.startswith("ALE/") else ["env=gym"]), f"env.id={work.env}"]


def longrein_overrides(work, scratch):
    hidden = [work.width] * (3 if work.agent == "dt" else 2) if work.width else []
    shared = [f"agent={work.agent}", *env_overrides(work), f"env.num_envs={work.num_envs}", f"device={DEVICE}"]
    shared += [f"agent.hidden={hidden}", f"agent.lr={LR}", "eval.every=0", "eval.episodes=1", f"seed={SEED}"]
    shared += _TEXTBOOK[work.agent]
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
    handler = logging.Handler(logging.WARNING)
    handler.emit = _refuse_a_fallback
    logging.getLogger("longrein").addHandler(handler)
    run = ["steps=1e9", f"log.every={work.lap}", "logger._target_=ours.Stopwatch", "checkpoint.every_seconds=1e9"]
    longrein.train([*longrein_overrides(work, scratch), *run, f"compile={compile}", f"hydra.run.dir={scratch}/run"])


def time_unrewritten(work, scratch):
    """Compiled, but without the quicker forms of operations, which `torch.compile` does not get either."""
    from longrein.compiler.rewrites import REWRITES

    REWRITES.clear()
    time_longrein(work, scratch, compile=True)


def time_torch_compile(work, scratch):
    """Each pure step as one graph of `torch.compile`, which checks nothing when it is called."""
    from longrein.compiler.compiled import CompiledStep

    options = {"cpp_wrapper": True, "size_asserts": False, "guard_filter_fn": torch.compiler.skip_all_guards_unsafe}
    torch._dynamo.config.trace_autograd_ops = True

    def call(step, *arguments):
        if not step._programs:

            def run(*arguments):
                return step._step(*arguments)

            run.__code__ = run.__code__.replace()  # Without guards, steps that shared code would share one program.
            step._programs[()] = torch.compile(run, fullgraph=True, dynamic=False, options=options)
        return step._programs[()](*arguments)

    CompiledStep.__call__ = call
    CompiledStep.holding = lambda step, *held: functools.partial(step, *held)
    time_longrein(work, scratch, compile=True)


def _refuse_a_fallback(record):
    if record.getMessage().startswith("compile=true, but"):
        sys.exit(record.getMessage())


def recipe(work, batched=""):
    """The env's, for the other contenders."""
    from longrein.assembly.components import make_env
    from longrein.assembly.configs import resolve
    from longrein.config.compose import Composer

    overrides = env_overrides(work) + ([f"env={batched}", "env.batched=true"] if batched else [])
    return make_env(resolve(Composer(overrides).compose()))
