import itertools

import pytest
import torch
from helpers import probe, small
from torch.utils.data import DataLoader

import longrein
from longrein import sources


def build(*overrides):
    return longrein.build([*small("dqn"), *probe("Counter"), *overrides])


def test_windows_never_cross_an_episode():
    windows = itertools.islice(sources.windows(build("env.num_envs=1").source, 2), 4)
    assert [window.reward.tolist() for window in windows] == [[1, 2], [2, 3], [3], [1, 2]]


def test_episodes_are_whole_even_if_some_were_under_way():
    source = build().source
    next(sources.steps(source))
    assert [each.reward.tolist() for each in itertools.islice(sources.episodes(source), 3)] == [[1, 2, 3]] * 3


def test_run_episode_takes_one_env():
    assert sources.run_episode(build("env.num_envs=1").source, deterministic=True).env_return[-1] == 6
    with pytest.raises(longrein.LongreinError, match="one env"):
        sources.run_episode(build().source)


def test_a_data_loader_feeds_a_loop_of_ones_own():
    run = build("reward_signal.extrinsic.normalize=false")
    batches = list(DataLoader(sources.ExperienceDataset(run.source, run.buffer, run.signals), batch_size=None))
    assert len(batches) == 26  # one for every 4 steps from the 20th to the 120th
    assert all(torch.equal(batch.signals, batch.next_observation) for batch in batches)
