import numpy as np
import pytest
import worlds
from helpers import assert_resumes_in_memory, cli, small, train, world

import longrein
from longrein import datasets
from longrein.sources import _alignment

FORMS = {
    "next step": world("walks"),
    "next step, with single resets": world("walks", known=True),
    "same step": world("walks", mode="SameStep"),
    "disabled": world("walks", mode="Disabled"),
    "tensors": world("TensorWalks"),
    "tensors, final_obs": world("SavedWalks", final="final_obs"),
}
BATCHED = ["env.batched=true", "env.num_envs=3"]


def plain_steps(row, count):
    env, steps = worlds.Walk(row), []
    shown = env.reset()[0]
    for _ in range(count):
        after, reward, terminated, truncated, info = env.step(0)
        upcoming = env.reset()[0] if terminated or truncated else after
        steps.append((shown.tolist(), reward, after.tolist(), terminated, truncated, upcoming.tolist(), info["speed"]))
        shown = upcoming
    return steps


@pytest.mark.parametrize("form", FORMS)
def test_each_mode_gives_the_transitions_of_the_plain_env(form):
    run = longrein.build([*small("dqn"), *FORMS[form], *BATCHED])
    steps = [run.source.step() for _ in range(60)]
    for row in range(3):
        fields = [(s.observation, s.reward, s.next_observation, s.terminated, s.truncated, s.upcoming) for s in steps]
        found = [
            (*(field[row].tolist() for field in own), s.info[row]["speed"])
            for own, s in zip(fields, steps, strict=True)
        ]
        assert found == plain_steps(row, 60)
        assert [s.time[row] for s in steps] == [s.observation[row, 0] for s in steps]
    assert run.clock.step == 180


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_it_resumes_exactly(form, agent):
    assert_resumes_in_memory(*small(agent), *FORMS[form], *BATCHED, "env.info.speed=mean")


@pytest.mark.parametrize("form", FORMS)
def test_it_evaluates_one_episode_of_each_row(form):
    overrides = [*small("dqn", steps=30), *FORMS[form], *BATCHED, "eval.episodes=3", "env.info.speed=mean"]
    row = train("run", *overrides).rows()[-1]
    assert [row[f"eval/{key}"] for key in ("return", "length", "speed", "success")] == pytest.approx(
        [19 / 3, 3, 2, 1 / 3]
    )


def test_ppo_never_learns_from_a_step_that_waited_through_an_update():
    run = longrein.build([*small("ppo"), *world("walks"), *BATCHED])
    act, played = run.exploration.act, []
    run.exploration.act = lambda *arguments: act(*arguments) * 0 + run.buffer.storage.added // 30 % 2
    run.agent.observe = lambda step: played.append(set(step.action.tolist()))
    longrein.loop.train(run, lambda: run.clock.step < 120)
    assert played == [{turn // 10 % 2} for turn in range(40)] and run.source.metrics()["steps_left_out"] > 0


def test_a_row_that_is_far_ahead_leaves_out_whole_episodes(monkeypatch):
    monkeypatch.setattr(_alignment, "_LONGEST", 4)
    source = longrein.build([*small("dqn"), *world("walks"), *BATCHED]).source
    assert [source.step().observation[2, 0] for _ in range(200)] == [0, 1, 2, 3] * 50
    assert source.alignment.left_out > 0 and len(source.alignment.rings[2]) <= 16


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (world("TensorWalks", final="other"), "does not say when it resets"),
        (world("TensorWalks", final="other", same_step=True), "compute_final_obs=True"),
        (world("Quiz"), "has no batched form"),
        (["env=pendulum"], "has no batched form"),
        ([*world("walks"), "env.max_episode_steps=2"], "max_episode_steps"),
        ([*world("walks"), "env.workers=2"], "Fix: env.workers=0"),
        ([*world("walks"), "env.wrappers=[gymnasium.wrappers.vector.NormalizeReward]"], "learns statistics"),
        ([*world("TensorWalks", num_envs=2), "env.batched=false"], "set env.batched=true"),
    ],
)
def test_refusals(env, message):
    result = cli("train", *small("ppo"), *BATCHED, *env)
    assert result.code and message in result.err


def test_past_its_limit_a_batched_env_is_not_replayed():
    overrides = [
        *small("dqn", steps=1200),
        *world("walks"),
        *BATCHED,
        "env.reseed_every=1",
        "exploration.epsilon=0.5",
        "buffer.warmup=1e6",
        "log.every=600",
        "agent.lr=1e-3",
    ]
    cli("train", *overrides, "steps=1100", "hydra.run.dir=run")
    assert "replayed only up to 1,000 steps" in train("run", *overrides).summary()["inexact_because"][0]


def test_in_a_process_of_its_own_and_as_a_dataset():
    train("run", *small("dqn"), *world("walks"), *BATCHED, "env.exclusive=true", "eval.every=0")
    assert cli("collect", "run", "--episodes", 2, "--out", "data").code == 0
    spaces = longrein.load("run").spaces
    assert datasets.load(["data"], spaces).flat.observations[:, 0].tolist() == [0, 1, 2] * 2
    stored = datasets.load(["run"], spaces).steps(np.arange(60))
    assert np.array_equal(stored.observation[:, 0] + 1, stored.next_observation[:, 0])
