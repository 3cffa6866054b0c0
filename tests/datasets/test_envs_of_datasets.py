"""The env that a dataset records, and what is said when it is not the run's."""

import json
import shlex
import warnings
from pathlib import Path

import ale_py  # noqa: F401
import gymnasium
import minari
import minigrid  # noqa: F401
import numpy as np
import pytest
from helpers import cli, small, train, world
from minari.data_collector.episode_buffer import EpisodeBuffer


@pytest.fixture(autouse=True)
def _minari_looks_here(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.parametrize(
    "env", [["env=minigrid", "env.max_episode_steps=5"], world("ByClass-v0"), world("Quiz"), ["env=frozen_lake"]]
)
def test_minari_recovers_the_env_and_a_run_finds_nothing_amiss(env):
    train("run", *small("dqn", steps=20), *env)
    assert cli("collect", "run", "--episodes", 1, "--out", "mine-v0").code == 0
    dataset = minari.load_dataset("mine-v0")
    assert dataset.recover_environment().observation_space == dataset.observation_space
    result = cli("train", *small("bc"), *env, "dataset=[mine-v0,run]")
    assert result.code == 0 and "another env" not in result.err


def test_other_kwargs_and_an_env_for_evaluation_are_named():
    train("run", *small("td3", steps=20), "env=pendulum", "env.kwargs.g=2.0")
    assert cli("export", "run", "--dataset", "data").code == 0
    for data in ("run", "data"):
        assert (
            "env.kwargs.g=2.0, not 9.0"
            in cli("train", *small("bc"), "env=pendulum", "env.kwargs.g=9.0", f"dataset={data}").err
        )
    path = Path("data/data/metadata.json")
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {"eval_env_spec": metadata["env_spec"].replace("200", "77")}))
    said = cli("train", *small("bc"), "env=pendulum", "env.kwargs.g=2.0", "dataset=data").err
    assert "meant to be evaluated on another env than this run's: env.max_episode_steps=77, not 200" in said


def published(id, **kwargs):
    """Three steps, laid out as Minari's own datasets of that env are."""
    env = gymnasium.make(id, **kwargs)
    shown = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(3))]
    space = env.observation_space
    if isinstance(shown[0], dict):
        space = gymnasium.spaces.Dict({**space, "mission": gymnasium.spaces.Text(99, charset=set(shown[0]["mission"]))})
    columns = {key: [each[key] for each in shown] for key in space} if isinstance(shown[0], dict) else np.array(shown)
    episode = EpisodeBuffer(
        observations=columns,
        actions=[0] * 3,
        rewards=[0.0] * 3,
        terminations=[False] * 3,
        truncations=[False, False, True],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        minari.create_dataset_from_buffers("theirs-v0", [episode], env=env, observation_space=space)


@pytest.mark.parametrize(
    ("id", "kwargs", "ours"),
    [("ALE/Pong-v5", {"obs_type": "grayscale"}, "env=atari"), ("MiniGrid-FourRooms-v0", {}, "env=minigrid")],
)
def test_the_advice_for_a_published_layout_works(id, kwargs, ours):
    published(id, **kwargs)
    command = ["train", *small("bc", steps=4), "dataset=theirs-v0", "eval.max_steps=2", "buffer.batch_size=2"]
    advice = shlex.split(cli(*command, ours).err.partition("For its own env: ")[2])
    result = cli(*command, *advice)
    assert advice and result.code == 0 and ("another env" in result.err) == (ours == "env=minigrid"), result.err
