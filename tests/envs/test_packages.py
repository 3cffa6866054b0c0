"""Other people's envs, from their real packages."""

import sys
from pathlib import Path

import pytest
from helpers import apart, assert_resumes_exactly, cli, small

import longrein
from longrein.store.directory import RunDirectory

pytestmark = pytest.mark.slow

PACKAGES = {
    "highway-env": ("dqn", "env=gym env.id=highway_env:highway-fast-v0 env.max_episode_steps=3"),
    "PointMaze": ("sac", "env=gym env.id=gymnasium_robotics:PointMaze_UMaze-v3 env.max_episode_steps=20"),
    "POPGym": ("ppo", "env=gym env.id=popgym:popgym-RepeatPreviousEasy-v0"),
    "dm-control": ("td3", "env=gym env.id=shimmy:dm_control/cartpole-balance-v0 env.max_episode_steps=20"),
    "MinAtar": ("dqn", "env=minatar env.reseed_every=5"),
    "EnvPool": ("ppo", "env=envpool"),
    "EnvPool's MuJoCo": ("sac", "env=envpool env.id=Hopper-v4"),
    "Gymnasium's vector env": ("ppo", "env=cartpole env.batched=true"),
    "ALE's vector env": ("a2c", "env=atari env.batched=true eval.max_steps=5"),
    "Taxi": ("dqn", "env=gym env.id=Taxi-v4 env.action_mask=true env.max_episode_steps=20"),
}
if sys.version_info >= (3, 13):  # pyproject.toml says why it cannot be installed there.
    del PACKAGES["dm-control"]


@pytest.mark.parametrize("name", PACKAGES)
def test_it_trains_resumes_exactly_and_evaluates(name):
    agent, env = PACKAGES[name]
    assert_resumes_exactly(*small(agent, steps=40), *env.split(), stop=28)
    result = cli("eval", "run")
    assert result.code == 0 and ("success" in result.out) == (name == "PointMaze")


def test_ales_vector_env_gives_the_games_own_scores():
    source = longrein.build([*small("dqn"), "env=atari", "env.id=ALE/SpaceInvaders-v5", "env.batched=true"]).source
    while not (step := source.step()).reward.any():
        pass
    assert step.env_reward.max() >= 5 and source.context.spaces.frame_stack == 4


def test_ales_vector_env_plays_on_past_the_end_of_an_episode():
    """In a process of its own, because ale-py 0.12.0 hangs there when one env of several is reset."""
    game = ["env=atari", "env.id=ALE/Breakout-v5", "env.batched=true", "env.num_envs=3"]
    idle = ["exploration.random_steps=1e6", "buffer.warmup=1e6", "steps=1800", "log.every=1800", "eval.every=0"]
    code = apart("train", *small("dqn"), *game, *idle, "eval.max_steps=5", "hydra.run.dir=run", log="log")
    assert code == 0, Path("log").read_text()
    row = RunDirectory("run").rows()[-1]  # In random play, five lives last about 190 steps.
    assert row["episode/count"] >= 4 and 100 < row["episode/length"] < 400


def test_envpool_follows_the_seed():
    first, again, other = (
        longrein.build(["env=envpool", f"seed={seed}"]).source.observation.tolist() for seed in (0, 0, 1)
    )
    assert first == again != other
