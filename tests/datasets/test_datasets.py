import json
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from helpers import cli, probe, small, train
from minari.data_collector import EpisodeBuffer
from probes import Noise
from worlds import Controls

from longrein import datasets
from longrein.core import tree
from longrein.core.spaces import Spaces
from longrein.datasets.run_buffer import RunBuffer


def assert_same_bytes(first, second):
    for one, other in zip(tree.leaves(tuple(first)), tree.leaves(tuple(second)), strict=True):
        assert (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())


def arrays(episode):
    return episode.observations, episode.actions, episode.rewards, episode.terminations, episode.truncations


@pytest.mark.parametrize(
    ("observation", "action"), [("photo", "discrete"), ("dict", "matrix"), ("double", "continuous")]
)
def test_an_export_is_byte_exact_for_minari_and_for_us(observation, action, experience):
    run = experience(*probe("Noise", observation=observation, action=action))
    assert cli("export", run, "--dataset", "out").code == 0
    buffer = RunBuffer(run)
    for ours, theirs in zip(buffer.episodes(), minari.MinariDataset("out/data").iterate_episodes(), strict=True):
        in_our_order = tree.apply(lambda _, leaf: leaf, buffer.spaces.layout, theirs.observations)
        assert_same_bytes(arrays(ours), (in_our_order, *arrays(theirs)[1:]))
    assert datasets.load(["out"], buffer.spaces).checksum() == datasets.load([str(run)], buffer.spaces).checksum()


def test_an_export_holds_the_envs_own_rewards_and_actions():
    train("run", *small("td3"), *probe("Counter", action="continuous"), "hook=[reward_scale]", "exploration.sigma=3")
    assert cli("export", "run", "--dataset", "out").code == 0
    episodes = list(minari.MinariDataset("out/data").iterate_episodes())
    assert {reward for episode in episodes for reward in episode.rewards} == {1, 2, 3}
    actions = np.concatenate([episode.actions for episode in episodes])
    assert (actions.min(), actions.max()) == (0, 10)


def test_collected_episodes_replay_in_the_env_and_noise_changes_them():
    train("run", *small("ppo"), "env=pendulum", "env.max_episode_steps=5")
    for out, noise in [("clean", []), ("again", []), ("noisy", ["--noise", 0.5]), ("random", ["--epsilon", 1])]:
        assert "Wrote 2 episodes (10 steps)" in cli("collect", "run", "--episodes", 2, "--out", out, *noise).out
    clean, again, noisy, random = (
        minari.MinariDataset(f"{out}/data")[0] for out in ("clean", "again", "noisy", "random")
    )
    assert_same_bytes(arrays(clean), arrays(again))
    assert (clean.actions != noisy.actions).all() and np.abs(random.actions).max() > 1
    env = minari.MinariDataset("noisy/data").recover_environment().unwrapped
    env.reset()
    env.state = np.arctan2(*noisy.observations[0, 1::-1]), noisy.observations[0, 2]
    np.testing.assert_allclose([env.step(action)[1] for action in noisy.actions], noisy.rewards, rtol=1e-4)


def test_nothing_is_overwritten_unasked(experience):
    run = experience(*probe("Noise", action="discrete"))
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert cli("export", run, "--dataset", "mine", "--overwrite").code == 2
    assert [cli("export", run, "--dataset", "out", *flag).code for flag in ([], [], ["--overwrite"])] == [0, 2, 0]
    assert sorted(map(str, Path().glob("*/*"))) == ["mine/notes.txt", "out/data"]


def minari_dataset(monkeypatch, observation="vector", data_format="hdf5"):
    """One that Minari writes by itself."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    env, episodes = gymnasium.make("probes:Noise-v0", observation=observation), []
    env.action_space.seed(0)
    for seed in range(3):
        shown, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            after, *results, _ = env.step(action := env.action_space.sample())
            shown.append(after)
            steps.append((action, *results))
        columns = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(np.array, zip(*steps, strict=True)),
                strict=True,
            )
        )
        episodes.append(
            EpisodeBuffer(observations=tree.apply(lambda *rows: np.stack(rows), *shown), infos={}, **columns)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return minari.create_dataset_from_buffers("lab/noise-v0", episodes, env, data_format=data_format)


@pytest.mark.parametrize("observation", ["vector", "dict", "photo"])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minaris_own_datasets_load_by_id(data_format, observation, monkeypatch):
    theirs = list(minari_dataset(monkeypatch, observation, data_format).iterate_episodes())
    spaces = Spaces.of(Noise(observation))
    ours = datasets.load(["lab/noise-v0"], spaces).flat
    layout = (spaces.layout, None, None, None, None)
    expected = tree.apply(lambda _, *parts: np.concatenate(parts), layout, *map(arrays, theirs))
    np.testing.assert_equal(ours[:5], expected)


def damage(name, change):
    def apply(data):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            values = change(file["episode_1"].pop(name)[()])
            file["episode_1"][name] = values

    return apply


def cut(size):
    return lambda data: (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:size])


def from_the_future(data):
    content = json.loads((data / "metadata.json").read_text())
    (data / "metadata.json").write_text(json.dumps(content | {"longrein": {"format_version": 99}}))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (damage("observations", lambda values: values[:-1]), "episode 1: its"),
        (damage("rewards", lambda values: values * np.nan), "episode 1: its rewards hold a NaN"),
        (damage("actions", lambda values: values + 3), "episode 1: its actions lie outside"),
        (damage("terminations", lambda values: values | True), "before its last step"),
        (cut(0), "empty, cut off or corrupt"),
        (cut(3000), "empty, cut off or corrupt"),
        (lambda data: (data / "metadata.json").write_text(""), "empty, cut off or corrupt"),
        (from_the_future, "format version 99"),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_cause(harm, message, monkeypatch):
    minari_dataset(monkeypatch)
    harm(Path("store/lab/noise-v0/data"))
    result = cli("train", *small("iql"), *probe("Noise"), "dataset=store/lab/noise-v0")
    assert result.code and message in result.err


def test_other_spaces_are_refused(experience):
    result = cli("train", "agent=iql", f"dataset={experience(*probe('Noise', action='discrete'))}")
    assert result.code == 2 and "env.id=probes:Noise-v0 env.kwargs.action=discrete" in result.err


def test_an_on_policy_run_points_to_collect():
    train("run", *small("ppo", steps=20))
    assert "longrein collect" in cli("train", "agent=dqn", "dataset=run").err


def test_pooled_datasets_are_learned_without_stepping_an_env(experience):
    env = probe("Counter", action="discrete")
    assert cli("export", experience(*env), "--dataset", "out").code == 0
    faulty = ["env.kwargs.fault=raise", "env.kwargs.at=7"]  # An evaluation takes six steps.
    run = train("run", *small("dqn", offline=True), *env, *faulty, f"dataset=[{experience(*env)},out]")
    assert (run.rows()[-1]["buffer/size"], run.summary()["steps"], run.summary()["updates"]) == (240, 30, 30)


@pytest.mark.parametrize("kind", ["one", "discrete", "continuous", "mixed"])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_dict_and_tuple_actions_load_from_each_format(data_format, kind, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    spaces = Spaces.of(Controls(kind))
    spaces.own_action.seed(0)
    actions = tree.apply(lambda *rows: np.stack(rows), *(spaces.own_action.sample() for _ in range(4)))
    ends = np.arange(4) == 3
    steps = {"actions": actions, "rewards": np.ones(4), "terminations": ends, "truncations": np.zeros(4, bool)}
    episode = EpisodeBuffer(observations=np.zeros((5, 1), np.float32), infos={}, **steps)
    described = {"observation_space": spaces.observation, "action_space": spaces.own_action}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        minari.create_dataset_from_buffers("controls-v0", [episode], data_format=data_format, **described)
    np.testing.assert_equal(spaces.nested.nest(datasets.load(["controls-v0"], spaces).flat.actions), actions)
