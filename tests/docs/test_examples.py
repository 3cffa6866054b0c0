"""Every example of the manual runs, and the longer ones do what their pages say."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import wandb_server
from helpers import cli, finish, outcome, probe, sabotage
from manual import NEED_WANDB, PAGES, blocks, commands, run_examples, write_files

import longrein
from longrein import loop
from longrein.config import catalog
from longrein.store.directory import RunDirectory

NEED_LARGE_PACKAGES = ("batched_envs", "trained_policies", "returns")


def pages(chosen):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if chosen(page.stem) and blocks(page, "(?:sh|python)")],
        ids=lambda page: page.stem,
    )


@pytest.fixture
def _data(experience):
    """Small stand-ins for the datasets that the guide to stored experience makes."""
    Path("data").mkdir()
    for env, run in (("pendulum", "td3_pendulum"), ("cartpole", "ppo_cartpole"), ("acrobot", "ppo_acrobot")):
        for name in (run, *(f"{env}-{kind}" for kind in ("expert", "demos", "random", "falls"))):
            Path("data", name).symlink_to(experience(f"env={env}", steps=220))


@pytest.fixture
def _files(_data):
    for page in ("extending", "your_method", "your_env"):
        write_files(f"guides/{page}.md")


@pages(lambda name: name not in (*NEED_LARGE_PACKAGES, *NEED_WANDB))
def test_a_pages_examples_run(page, traces, request):
    if page.stem != "offline":
        request.getfixturevalue("_data")
    names = run_examples(page)
    assert page.stem != "your_loop" or names["parts"].agent.updates > 0


@pytest.mark.slow
@pytest.mark.usefixtures("_data")
@pages(NEED_LARGE_PACKAGES.__contains__)
def test_examples_with_large_packages_run(page, traces):
    names = run_examples(page)
    assert page.stem != "trained_policies" or names["action"] in (0, 1)


@pytest.mark.slow
@pages(NEED_WANDB.__contains__)
def test_examples_with_wandb_run(page, monkeypatch, tmp_path):
    with wandb_server.serving(monkeypatch, tmp_path) as server:
        run_examples(page)
        assert server.runs


def test_the_hydra_app_trains():
    write_files("guides/hydra.md")
    brief = ["steps=256", "eval.episodes=1", "hydra.run.dir=run"]
    subprocess.run([sys.executable, "lab/my_app.py", *brief], check=True, capture_output=True)
    assert RunDirectory("run").summary()["status"] == "finished"


@pytest.mark.usefixtures("_data")
@pytest.mark.parametrize("name", sorted(set(catalog.options("sweep")) - {"smoke"}))
def test_every_sweep_composes(name):
    shown = any(f"sweep={name}" in command for page in PAGES for command in commands(page))
    assert shown or "checked runs" in cli("train", f"sweep={name}", "seed=0", "--dry-run").out


@pytest.mark.parametrize("number", [2, 3])
def test_the_learned_signal_learns_and_resumes(number):
    write_files("guides/your_reward_signal.md")
    command = commands("guides/your_reward_signal.md")[number]
    command += ["steps=1024", "log.every=128", "eval.episodes=1", "agent.hidden=[8]", "preset.rollout.length=16"]
    command += ["preset.replay.warmup=64", "preset.replay.batch_size=32", "reward_signal.surprise.lr=1e-2"]
    assert cli(*command, *sabotage(256), "hydra.run.dir=run").code == 143
    assert cli("resume", "run", "logger=none").code == cli(*command, "hydra.run.dir=whole").code == 0
    assert outcome(RunDirectory("run")) == outcome(RunDirectory("whole"))
    first, *_, last = (row["reward_signal/surprise/loss"] for row in RunDirectory("run").rows())
    assert last < first / 2


@pytest.mark.usefixtures("_files")
def test_the_example_of_each_component_trains_and_resumes():
    command, listing, _ = commands("guides/extending.md")
    command += ["log.every=50", "eval.episodes=2"]
    assert cli(*command, *sabotage(150), "hydra.run.dir=run").code == 143
    assert cli("resume", "run", "logger=none").code == cli(*command, "hydra.run.dir=whole").code == 0
    assert outcome(RunDirectory("run")) == outcome(RunDirectory("whole"))
    assert {"agent/loss", "hook/fall_penalty/falls", "reward_signal/motion/reward"} <= set(
        RunDirectory("run").rows()[-1]
    )
    assert "sticky" in cli(*listing).out


@pytest.mark.usefixtures("_files")
def test_a_method_against_the_baseline():
    *_, sweep, report, watch = commands("guides/your_method.md")
    offline, online = commands("guides/warm_starts.md")
    brief = ["steps=60", "eval.every=30", "eval.episodes=1"]
    sweep.remove("launcher=local")
    assert cli(*sweep, *brief, "seed=0,1", "buffer.warmup=40").code == 0
    assert (
        cli(*report).out.split("Settings on")[0].count("agent=") == 3 and Path("runs/mine/report/curves.png").exists()
    )
    assert cli(*watch, *brief, "hydra.run.dir=watched").code == cli(*offline, *brief).code == 0
    assert "hook/watch/weight_norm" in RunDirectory("watched").rows()[-1]
    assert "policy.head, critics" in cli(*online, *brief, "buffer.warmup=40").err


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("number", range(4))
def test_each_change_of_that_page_learns_compiles_or_says_why_and_resumes(number, traces):
    page = commands("guides/your_method.md")
    change = [*page[:2], ["train", "agent=predictive"], ["train", "agent=resets", "agent.reset_every=280"]][number]
    sac = ["steps=640", "buffer.batch_size=32", "buffer.warmup=100", "exploration.random_steps=300", "agent.tau=0.1"]
    sac += ["agent.lr=5e-3", "agent.initial_temperature=0.05", "agent.critic_lr=5e-3", "log.every=160"]
    ppo = ["steps=2048", "buffer.length=16", "agent.epochs=4", "agent.lr=linear(3e-3,0)", "agent.initial_log_std=-1"]
    command = [*change, "-cd", "lab", *probe("Cue", action="continuous"), "agent.hidden=[32,32]", "compile=true"]
    command += [*(ppo if number == 1 else sac), "eval.episodes=8"]
    first = cli(*command, *sabotage(480), "hydra.run.dir=run")
    assert first.code == 143 and ("runs eagerly" in first.err) == (number == 1)
    assert cli("resume", "run", "logger=none").code == cli(*command, "hydra.run.dir=whole").code == 0
    assert outcome(RunDirectory("run")) == outcome(RunDirectory("whole"))
    assert RunDirectory("run").summary()["eval_return"] > 0.9


@pytest.mark.usefixtures("_files")
def test_the_example_env_is_solved_and_measured():
    command, evaluation, *_ = commands("guides/your_env.md")
    assert "eval_success 1, eval_long_return 1, eval_long_place 12" in cli(*command).out
    assert "Length  15.0" in cli(*evaluation).out


def recipe(number, *overrides):
    """Build the experiment of a command in the guide to signal recipes."""
    write_files("guides/signal_recipes.md")
    command = commands("guides/signal_recipes.md")[number]
    return longrein.build([*command[1:], "device=cpu", *overrides])


def test_the_episodic_bonus_is_short_and_pays_the_distance_within_the_episode():
    experiment = finish(recipe(0, "steps=30", "env.max_episode_steps=10"))
    assert len(Path("lab/distance.py").read_text().splitlines()) <= 25
    batch = experiment.buffer.storage.batch(*experiment.buffer.storage.windows(np.arange(0, 30, 10), 10))
    distances = torch.cdist(batch.next_observation.double(), batch.observation.double())
    nearest = distances.masked_fill(torch.ones(10, 10).triu(1).bool(), torch.inf).amin(-1)
    assert torch.allclose(experiment.signals.by_name["distance"].reward(batch).double(), nearest)


def test_the_shaping_sums_to_minus_the_first_potential():
    experiment = finish(recipe(2, "steps=50"))
    energy, storage = experiment.signals.by_name["energy"], experiment.buffer.storage
    storage.columns["terminated"][49] = True
    batch = storage.batch(*storage.windows(np.zeros(1, int), 50))
    total = (energy.reward(batch)[0] * energy.gamma ** torch.arange(50)).sum()
    assert float(total) == pytest.approx(-float(energy.potential(batch.observation[0, 0])), rel=1e-4)


@pytest.mark.slow
def test_the_skills_become_distinct():
    """Skills that look alike earn 0. At this length, seeds earn from 0.35 to 0.8."""
    quick = ["env.num_envs=64", "buffer.length=16", "agent.epochs=4", "agent.lr=3e-3", "steps=80000"]
    experiment = recipe(3, *quick)
    signal = experiment.signals.by_name["skill"]
    loop.train(experiment, lambda: experiment.clock.step < 60_000)
    signal.metrics()
    assert finish(experiment) and signal.metrics()["reward"] > 0.2
