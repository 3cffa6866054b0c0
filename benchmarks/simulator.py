"""PPO on a stand-in for a robot simulator: against rsl_rl's, and with and without a privileged critic.

pip install -r benchmarks/requirements.txt
python benchmarks/simulator.py [peer | critic]
"""

import contextlib
import io
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from speed import table

import longrein
from longrein.loggers import Logger

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulators import Rover

ENVS, LENGTH, HIDDEN, SEEDS, GUSTS = 512, 24, [64, 64], range(10, 13), 3.0
PEER_ROLLOUTS, CRITIC_ROLLOUTS = 30, (10, 20, 30)


class Stopwatch(Logger):
    """Notes the CPU time at the end of each rollout."""

    times = ()

    def log(self, row):
        Stopwatch.times += (time.process_time(),)


class ForRslRl(Rover):
    num_actions, device, cfg = 2, "cpu", None

    def get_observations(self):
        from tensordict import TensorDict

        return TensorDict({key: part.clone() for key, part in self.show().items()}, [self.num_envs])

    def step(self, actions):
        _, reward, fell, timed_out, info = super().step(actions)
        return self.get_observations(), reward, (fell | timed_out).long(), info


@torch.no_grad()
def tracking(act):
    """The mean return without gusts of 2,000 deterministic episodes, which are the same for every policy."""
    env = Rover(2000)
    observation, total, running = env.reset(seed=0)[0], 0.0, torch.ones(2000, dtype=torch.bool)
    while running.any():
        observation, reward, fell, timed_out, _ = env.step(act(observation))
        total, running = total + (reward * running).mean().item(), running & ~(fell | timed_out)
    return total


def speed(times):
    """Steps per second in the median rollout, which leaves out starting and compiling."""
    return ENVS * LENGTH / statistics.median(after - before for before, after in itertools.pairwise(times))


def ours(seed, rollouts, *overrides):
    """The returns after each of so many rollouts, and the speed."""
    steps, Stopwatch.times = [count * ENVS * LENGTH for count in rollouts], ()
    env = ["env=simulator", "env.id=simulators:Rover", f"env.num_envs={ENVS}", "env.kwargs.staggers=true"]
    run = [
        f"steps={steps[-1]}",
        f"checkpoint.snapshot_every={steps[0]}",
        "eval.every=0",
        "eval.episodes=0",
        f"seed={seed}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        rest = [f"agent.hidden={HIDDEN}", "device=cpu", "logger._target_=__main__.Stopwatch", f"hydra.run.dir={folder}"]
        longrein.train([*env, *run, *rest, *overrides])
        return [tracking(longrein.load(folder, step=step).network) for step in steps], speed(Stopwatch.times)


def rsl_rl(seed):
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    torch.manual_seed(seed)
    env, times = ForRslRl(ENVS, gives_last=False, staggers=True), []
    env.reset(seed=seed)
    model = {"class_name": "MLPModel", "hidden_dims": HIDDEN, "activation": "elu", "obs_normalization": True}
    config = {
        "num_steps_per_env": LENGTH,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy", "critic"]},
        "algorithm": {"class_name": "PPO"},  # Its defaults are the settings of our preset.
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
    }
    runner = OnPolicyRunner(env, config)
    runner.iteration_callbacks.append(lambda *_: times.append(time.process_time()))
    runner.learn(PEER_ROLLOUTS)
    policy = runner.get_inference_policy()
    return [tracking(lambda observation: policy(TensorDict(observation, [2000])))], speed(times)


def cell(values):
    return f"**{statistics.median(values):.1f}** ({', '.join(f'{value:.1f}' for value in values)})"


def against_the_peer():
    contenders = {
        "rsl_rl": rsl_rl,
        "Longrein, eager": lambda seed: ours(seed, [PEER_ROLLOUTS]),
        "Longrein, compiled": lambda seed: ours(seed, [PEER_ROLLOUTS], "compile=true"),
    }
    by_seed = [[run(seed) for run in contenders.values()] for seed in SEEDS]  # They take turns.
    lines = [["", "Return", "Steps per second"]]
    for name, results in zip(contenders, zip(*by_seed, strict=True), strict=True):
        returns, speeds = zip(*results, strict=True)
        lines.append([name, cell([last for (last,) in returns]), f"{statistics.median(speeds):,.0f}"])
    return lines


def with_and_without_privilege():
    lines = [["The critic reads", *(f"After {count} rollouts" for count in CRITIC_ROLLOUTS)]]
    for inputs in ("all", "policy"):
        overrides = f"env.kwargs.gusts={GUSTS}", *(["network.critic_inputs=policy"] if inputs == "policy" else [])
        curves = [ours(seed, CRITIC_ROLLOUTS, *overrides)[0] for seed in SEEDS]
        lines.append([f"`{inputs}`", *map(cell, zip(*curves, strict=True))])
    return lines


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {"peer": against_the_peer, "critic": with_and_without_privilege}
    for part in sys.argv[1:] or parts:
        with contextlib.redirect_stdout(io.StringIO()):
            found = parts[part]()
        table(*found)
