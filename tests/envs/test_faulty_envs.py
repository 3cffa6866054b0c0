"""What a user's env returns is checked, and read in the way that it was meant."""

from pathlib import Path

import pytest
import torch
from helpers import assert_resumes_in_memory, cli, outcome, probe, sabotage, small, train, world

import longrein
from longrein.store.directory import RunDirectory

QUIZ = ["steps=1024", "env.num_envs=4", "buffer.length=32", "agent.batch_size=64", "agent.epochs=4", "eval.episodes=5"]
QUIZ += ["reward_signal.extrinsic.gamma=0.3"]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("rounded", "observation does not fit Box(0, 1, (2,), uint8): uint8 cannot hold 0.9"),
        ("wrapped", "uint8 cannot hold 256"),
        ("short", "it has shape (1,), not (2,)"),
        ("beyond", "lies outside MultiDiscrete([3 3]): it holds 3"),
        ("whole", "it holds 6"),
        ("choice", "lies outside Discrete(2): it holds -1"),
        ("text", "not made of numbers"),
        ("none", "it is None"),
        ("part", "observation['b'] does not fit Box"),
        ("lacking", "it has no part 'b'"),
    ],
)
@pytest.mark.parametrize("where", ["steps=20", "steps=2"], ids=["training", "evaluation"])
def test_an_observation_that_does_not_fit_is_named(how, message, where):
    result = cli("train", *small("dqn"), *world("Misfit", how=how), where)
    assert result.code == 1 and message in result.err and "env 0, at step 3 of an episode" in result.err


def test_also_in_a_worker():
    result = cli("train", *small("dqn"), *world("Misfit", how="short"), "env.workers=2")
    assert result.code == 1 and "Stopped at step 4. The env's observation does not fit" in result.err


def test_a_float_beyond_its_bounds_gets_one_warning():
    result = cli("train", *small("dqn"), *world("Misfit", how="float"))
    assert result.code == 0 and result.err.count("lies outside") == 1


@pytest.mark.parametrize(
    ("what", "code", "message"),
    [
        ("array", 0, ""),
        ("no reward", 1, "reward must be one number, but is None"),
        ("two rewards", 1, "reward must be one number"),
        ("old step", 1, "step() must return observation, reward, terminated, truncated"),
        ("old reset", 1, "reset() must return an observation and an info"),
        ("no parts", 2, "observation space is empty"),
        ("no entries", 2, "observation space is empty"),
        ("assertion", 2, "worlds.py:"),
    ],
)
@pytest.mark.parametrize("limit", ["null", 50])
def test_other_things_that_an_env_returns(what, code, message, limit):
    result = cli("train", *small("dqn", steps=24), *world("Returns", what=what), f"env.max_episode_steps={limit}")
    assert result.code == code and message in result.err


def test_an_env_that_draws_from_its_spaces_is_seeded():
    assert_resumes_in_memory(*small("dqn"), *world("SpaceDraw"))


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ([*world("Market"), "agent.normalize_observations=true"], "(6, 8, 5) is read as a flat vector"),
        ([*world("Market", high=1e6), "agent.normalize_observations=true"], "an image of 6 x 8 with 5 channels"),
        (world("Depth"), "an image of 12 x 12 with 1 channels"),
    ],
)
def test_numbers_and_deep_images_are_learned(env, said):
    assert said in cli("train", *env, *QUIZ, "hydra.run.dir=run").err
    assert RunDirectory("run").summary()["eval_return"] > 9


@pytest.mark.parametrize(("rule", "channels"), [("auto", 40), ("channels_first", 50)])
def test_the_guess_of_the_channels_can_be_overridden(rule, channels):
    result = cli("train", *small("dqn", steps=2), *world("Stack"), f"env.images={rule}", "hydra.run.dir=run")
    convolution = next(part for part in longrein.load("run").network.modules() if isinstance(part, torch.nn.Conv2d))
    assert f"with {channels} channels" in result.err and convolution.in_channels == channels


def test_a_wrapper_that_wants_a_tuple():
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.ResizeObservation,shape:[24,24]}]"
    assert "24 x 24" in cli("train", *small("dqn", steps=2), *probe("Noise", observation="image"), wrapper).err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.wrappers=[worlds.Scaled]", "reward_signal.extrinsic.normalize=true"),
        ("agent.hidden=[100000,100000]", "Make it narrower"),
        ("reward_signal=[rnd] reward_signal.rnd.hidden=[1000000,1000000]", "Make it narrower"),
        ("env.id=worlds:Vast", "1,000,000,000 outputs"),
        ("buffer.batch_size=1e9", "Fix: buffer.batch_size=256"),
        ("env.id=worlds:Absent", "is unknown"),
        ("env.id=worlds:SharedWorld", "share some state.  Fix: env.exclusive=true"),
        ("env.id=worlds:OneLicence", "Fix: env.exclusive=true env.num_envs=1 eval.every=0"),
        ("env.id=worlds:OneLicence env.exclusive=true env.num_envs=1", "even in another process"),
        ("env.exclusive=true env.workers=1", "Fix: env.workers=0"),
    ],
)
def test_refusals(overrides, message):
    result = cli("train", *small("dqn"), *world("Quiz"), *overrides.split(), "hydra.run.dir=run")
    assert result.code == 2 and message in result.err and not Path("run").exists()


def test_instances_that_share_a_simulator_each_get_a_process():
    run = train("run", *small("dqn", steps=60), *world("SharedWorld"), "env.exclusive=true")
    assert {row[key] for row in run.rows() for key in ("eval/return", "episode/return") if key in row} == {12}


def test_with_one_licence_no_two_instances_exist_at_once():
    overrides = [
        *small("dqn"),
        *world("OneLicence"),
        "env.exclusive=true",
        "env.num_envs=1",
        "eval.every=0",
        "exploration.epsilon=0.5",
        "agent.lr=1e-3",
    ]
    assert cli("train", *overrides, "steps=63", "hydra.run.dir=run").code == cli("resume", "run", "steps=120").code == 0
    plain = train("plain", *overrides, "env.id=worlds:Quiz", "env.exclusive=false")
    assert outcome(RunDirectory("run"))[0] == outcome(plain)[0]
    assert cli("eval", "run").code == cli("collect", "run", "--episodes", 1, "--out", "data").code == 0


CURRICULUM = [*small("dqn"), "env.num_envs=1", "env.reseed_every=20", "log.every=10"]


@pytest.mark.parametrize("stop", [40, 50])
def test_state_that_outlasts_a_seeded_reset_is_noticed(stop):
    cli("train", *CURRICULUM, *world("Curriculum"), *sabotage(stop), "hydra.run.dir=run")
    assert train("run", *CURRICULUM, *world("Curriculum")).summary()["exact"] is False


def test_also_before_it_has_shown():
    cli("train", *CURRICULUM, *world("Curriculum", pace=99), *sabotage(100), "hydra.run.dir=run")
    assert "does not bring back Curriculum.episodes" in cli("resume", "run", "logger=none").err


@pytest.mark.parametrize(
    "env",
    [
        [*world("Saved"), "env.max_episode_steps=7"],
        [
            *world("Saved"),
            "env.workers=1",
            "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:3}]",
        ],
        [*world("Quiz"), "env.wrappers=[worlds.Rising]"],
    ],
)
def test_an_env_or_a_wrapper_is_restored_by_its_own_methods(env):
    assert_resumes_in_memory(*CURRICULUM, *env)


def test_which_takes_no_step(monkeypatch):
    first, second = (longrein.build([*CURRICULUM, *world("Saved")]) for _ in range(2))
    for _ in range(15):
        first.source.step()
    monkeypatch.delattr("worlds.Quiz.step")
    second.load_state_dict(first.state_dict())
    assert not second.source.losses


def test_a_wrapper_that_cannot_be_saved_is_named():
    overrides = [*CURRICULUM, *world("Saved"), "env.wrappers=[worlds.Opaque]"]
    cli("train", *overrides, *sabotage(30), "hydra.run.dir=run")
    assert "Opaque.counter cannot be saved" in train("run", *overrides).summary()["inexact_because"][0]
