import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import context, episode, filled

from longrein.buffers import Replay
from longrein.buffers.storage import Storage
from longrein.core import returns
from longrein.core.experience import Step
from longrein.core.heads import Heads


def fold(storage, start, length, gamma):
    batch = storage.batch(*storage.windows(np.array([start]), length))
    return returns.n_step(batch._replace(signals=batch.reward.unsqueeze(-1)), Heads([gamma]))


def test_n_steps_end_with_a_truncated_episode_and_bootstrap_there():
    step = fold(filled(Storage(context(), 10), episode([1, 2], ending="truncated"), episode([100], 50)), 0, 3, 0.5)
    assert (step.reward + step.discount * 8).item() == 4
    assert step.next_observation.item() == 2


def test_n_steps_bootstrap_from_the_nth_observation():
    step = fold(filled(Storage(context(), 10), episode([0] * 5)), 0, 3, 0.5)
    assert (step.observation.item(), step.next_observation.item(), step.discount.item()) == (0, 3, 0.125)


def test_a_full_window_lies_within_one_episode():
    storage = filled(Storage(context(), 5), episode([0, 0]), episode([0, 0, 0], ending=None))
    assert storage.windows(np.arange(5), 3)[1].all(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("seed", range(10))
def test_windows_hold_consecutive_steps_of_one_env_and_episode(seed):
    rng = np.random.default_rng(seed)
    envs, length, count = rng.integers(1, 4), rng.integers(1, 6), rng.integers(5, 60)
    storage, done = Storage(context(num_envs=envs), 21), rng.random((count, envs)) < 0.25
    for time in range(count):
        rows = Step.join([episode([0], 1000 * env + time, done[time, env] and "truncated") for env in range(envs)])
        storage.add(rows._replace(time=np.ones(envs)))
    batch = storage.batch(*storage.windows(np.arange(storage.size), length))
    for shown, mask in zip(batch.observation[..., 0].long().tolist(), batch.mask.tolist(), strict=True):
        env, time = divmod(shown[0], 1000)
        real = next(n for n in range(1, 9) if n == length or time + n == count or done[time + n - 1, env])
        assert mask == [True] * real + [False] * (length - real)
        assert shown == [shown[0] + min(offset, real - 1) for offset in range(length)]


def test_statistics_cover_what_is_held():
    buffer = filled(Replay(context(), capacity=4), episode([1, 2]))
    assert buffer.stats() == {"size": 2, "episodes": 1, "mean_reward": 1.5, "mean_return": 3}
    filled(buffer, episode([10]), episode([4, 4, 4], ending=None))
    assert buffer.stats() == {"size": 4, "episodes": 1, "mean_reward": 5.5, "mean_return": 10}


def test_replay_keeps_its_ratio_of_updates_to_steps():
    buffer, due = Replay(context(num_envs=3), capacity=99, warmup=6, train_every=2, updates=5, batch_size=2), []
    for _ in range(4):
        buffer.add(Step.join([episode([0])] * 3))
        due.append(len(list(buffer.batches())))
    assert due == [0, 10, 5, 10]


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 5, 40])
def test_saved_observations_come_back_bit_for_bit(envs, count):
    rng, storage = np.random.default_rng(count), Storage(context(num_envs=envs), 21)
    for _ in range(count):
        now, after = rng.choice(np.float32([0.0, -0.0, np.nan]), (2, envs, 1))
        storage.add(Step.join([episode([0])] * envs)._replace(observation=now, next_observation=after))
    restored = Storage(context(num_envs=envs), 21)
    restored.load_state_dict(storage.state_dict())
    assert restored.size == min(envs * count, 21)
    for before, after in zip(storage.episodes(), restored.episodes(), strict=True):
        assert before.observation.tobytes() == after.observation.tobytes()
        assert before.next_observation.tobytes() == after.next_observation.tobytes()


def test_only_the_last_next_observation_of_an_episode_is_saved():
    storage = filled(Storage(context(), 10), episode([0] * 5), episode([0] * 3, 50))
    assert storage.state_dict()["observations"][0]["next"].tolist() == [[5], [53]]


def stacked_frames(rng, count, longest):
    """Steps of an env that stacks its last four frames."""
    while count > 0:
        length = rng.integers(1, longest + 1)
        frames = rng.integers(256, size=(length + 1, 16, 16), dtype=np.uint8)
        stacks = frames[np.maximum(np.arange(length + 1)[:, None] + np.arange(-3, 1), 0)]
        yield episode([0] * length)._replace(observation=stacks[:-1], next_observation=stacks[1:])
        count -= length


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("longest", [2, 80])
def test_shared_frames_come_back_byte_for_byte(longest, resident):
    images = context(Box(0, 255, (4, 16, 16), np.uint8), frame_stack=4)
    storage, added = Storage(images, 50, resident), []
    for steps in stacked_frames(np.random.default_rng(0), 300, longest):
        added.append(steps)
        restored = Storage(images, 50, resident)
        restored.load_state_dict(filled(storage, steps).state_dict())
        slots, expected = (
            np.arange(storage.oldest, storage.added)[:, None] % 50,
            Step.join(added).rows(slice(-50, None)),
        )
        for batch in (storage.batch(slots, slots >= 0), restored.batch(slots, slots >= 0)):
            assert np.array_equal(batch.observation[:, 0], expected.observation)
            assert np.array_equal(batch.next_observation[:, 0], expected.next_observation)


def test_frames_are_stored_once():
    storage = Storage(context(Box(0, 255, (4, 16, 16), np.uint8), frame_stack=4), 500)
    filled(storage, *stacked_frames(np.random.default_rng(0), 1500, 200))
    assert storage.state_dict()["observations"][0]["frames"].nbytes < 1.15 * 500 * 16 * 16
    assert 1e5 * Storage.bytes_per_step(context(Box(0, 255, (4, 84, 84), np.uint8), frame_stack=4).spaces) < 0.8e9


def test_the_copy_on_the_device_keeps_up_with_the_ring():
    plain, resident = (Storage(context(), 7, resident) for resident in (False, True))
    for first, length in enumerate([3, 1, 5, 20, 2]):
        batches = []
        for storage in (plain, resident):
            filled(storage, episode([0] * length, 100 * first))
            batches.append(storage.batch(*storage.windows(np.arange(storage.size), 2)))
        torch.testing.assert_close(*(batch[:7] for batch in batches))
