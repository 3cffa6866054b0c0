from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from helpers import checked, context, probe, small, trained, weights

from longrein import LongreinError
from longrein.buffers import Rollout
from longrein.core.experience import Step
from longrein.core.spaces import Spaces
from longrein.reward_signals import E3B, Count, Moves, NovelD, Signals
from longrein.reward_signals.visits import ObservationKeys

ENVS, LENGTH = 3, 40


def played(cls, observation_space, draw, **options):
    """Play random steps past a signal. Returns it, the batch of all steps, and each step's time as `[ENVS, LENGTH]`."""
    torch.manual_seed(0)
    rng, own = np.random.default_rng(0), context(observation_space, num_envs=ENVS, name="own")
    signal, buffer = cls(own, **options), Rollout(own, length=LENGTH)
    signals, time, times, observation = Signals({"own": signal}), np.zeros(ENVS, np.int32), [], draw(rng)
    buffer.serve(signal)
    for _ in range(LENGTH):
        action, after, zero = rng.integers(2, size=ENVS), draw(rng), np.zeros(ENVS)
        ends, is_cut = rng.random((2, ENVS)) < [[0.15], [0.5]]
        flags, upcoming = (ends & ~is_cut, ends & is_cut), after.copy()
        upcoming[ends] = draw(rng)[ends]
        step = Step(observation, action, zero, after, *flags, time, action, zero, zero, *flags, upcoming, {})
        buffer.add(signals.record(step))
        times.append(time)
        observation, time = upcoming, (time + 1) * ~ends
    return signal, next(buffer.batches()), np.array(times).T


def earlier(times, env, step):
    """The steps of the same episode before this one."""
    return slice(step - times[env, step], step)


def cells(rng):
    return rng.integers(5, size=ENVS)


@pytest.mark.parametrize(
    ("in_episode", "over_run"),
    [("first_visit", False), ("inverse_sqrt", False), ("first_visit", True), ("inverse_sqrt", True), ("none", True)],
)
def test_count_against_counting_by_hand(in_episode, over_run):
    signal, batch, times = played(Count, Discrete(5), cells, in_episode=in_episode, over_run=over_run)
    visited, expected = batch.next_observation.numpy(), np.zeros((ENVS, LENGTH))
    in_the_run = Counter(visited.ravel())
    for env, step in np.ndindex(expected.shape):
        visit = 1 + list(visited[env, earlier(times, env, step)]).count(visited[env, step])
        factor = {"first_visit": visit == 1, "inverse_sqrt": visit**-0.5, "none": 1}[in_episode]
        expected[env, step] = factor / (in_the_run[visited[env, step]] ** 0.5 if over_run else 1)
    assert signal.reward(batch).numpy() == pytest.approx(expected) and len(np.unique(expected)) > 1


def keys_of(space, rows, bits=32):
    keys = ObservationKeys(Spaces(space, Discrete(2)), bits, np.random.default_rng(0))
    return np.array(keys(rows))


def test_the_hash_is_the_signs_of_projections_of_standardised_floats():
    rows = np.random.default_rng(1).normal(size=(300, 2))
    keys = ObservationKeys(Spaces(Box(-9, 9, (2,), np.float64), Discrete(2)), 6, np.random.default_rng(0))
    found = np.array(keys(rows))
    signs = np.sign(np.arcsinh((rows - rows.mean(0)) / rows.std(0)) @ keys.projection - keys.offset)
    assert np.array_equal(found[:, None] == found, (signs[:, None] == signs).all(-1))
    assert 6 < len(set(found)) <= 22  # Six lines cut a plane into at most 22 cells.


def test_near_floats_share_a_key_in_any_unit_and_integers_count_exactly():
    rng, space = np.random.default_rng(1), Box(-np.inf, np.inf, (3,), np.float64)
    rows = rng.normal(size=(200, 3))
    rows = np.concatenate([rows, rows + rng.normal(0, 1e-3, rows.shape)])
    first, near = keys_of(space, rows).reshape(2, -1)
    assert (first == near).mean() > 0.9 and len(set(first)) > 150
    assert np.array_equal(keys_of(space, rows), keys_of(space, rows * [1e-3, 1, 1e4] + [5, -300, 0]))
    assert len(set(keys_of(space, rows, bits=None))) == 400
    assert len(set(keys_of(space, np.array([[0.0, 1, 2], [-0.0, 1, 2]]), bits=None))) == 1
    mixed = {"place": rows[:2].repeat(2, 0), "room": np.array([1, 1, 1, 2])}
    a, b, c, d = keys_of(Dict(place=space, room=Discrete(3)), mixed)
    assert a == b != c != d


def test_keys_are_fixed_once_the_scale_is_known():
    rng, grid = np.random.default_rng(0), np.eye(100, dtype=np.float32)
    keys = ObservationKeys(Spaces(Box(0, 1, (100,)), Discrete(2)), 32, rng)
    for _ in range(100):
        keys(grid[rng.integers(10, size=100)])
    assert keys(grid) == keys(grid) == [key for row in grid for key in keys(row[None])] and len(set(keys(grid))) == 100


def test_the_ways_to_count_are_taken_and_a_hash_of_no_floats_is_refused():
    usual = [*small("ppo"), "reward_signal=[extrinsic,count,noveld]"]
    checked(
        [*usual, "env=cartpole", "reward_signal.count.in_episode=inverse_sqrt", "reward_signal.count.over_run=true"]
    )
    with pytest.raises(LongreinError, match="hash_bits=64 would have no effect"):
        checked([*usual, "env=frozen_lake", "reward_signal.noveld.hash_bits=64"])


def points(rng):
    return rng.normal(size=(ENVS, 4)).astype(np.float32)


def test_e3b_against_solving_each_ellipse_afresh():
    signal, batch, times = played(E3B, Box(-9, 9, (4,)), points, features=5, ridge=0.3, scaling="none")
    features, expected = signal.features(batch.next_observation.flatten(0, 1)), np.zeros((ENVS, LENGTH))
    features = features.detach().double().view(ENVS, LENGTH, 5).numpy()
    for env, step in np.ndindex(expected.shape):
        before, now = features[env, earlier(times, env, step)], features[env, step]
        expected[env, step] = now @ np.linalg.solve(before.T @ before + 0.3 * np.eye(5), now)
    assert signal.reward(batch).numpy() == pytest.approx(expected, rel=1e-4)


def test_e3b_learns_features_that_leave_out_noise():
    """The first entry is where the action leads, and the others are drawn at random."""

    torch.manual_seed(0)
    signal = E3B(context(Box(-9, 9, (4,))), features=4, lr=1e-2)

    def sensitivity():
        base = torch.randn(500, 4) * torch.tensor([0, 1, 1, 1]) - torch.tensor([1, 0, 0, 0])
        change = [(signal.features(base + 2 * torch.eye(4)[axis]) - signal.features(base)).norm() for axis in (0, 1)]
        return float((change[0] / change[1]).detach())

    before = sensitivity()
    for _ in range(200):
        action, (now, after) = torch.randint(2, (64,)), torch.randn(2, 64, 4)
        after[:, 0] = 2 * action - 1
        loss = signal.learn(Moves(now, action, after), torch.full((64,), 1 / 64))["inverse_loss"]
    assert loss < 0.05 and sensitivity() > 3 * max(before, 1)


def test_noveld_against_its_formula():
    signal, batch, times = played(NovelD, Discrete(5), cells, alpha=0.9, scaling="none")
    errors = (signal.predictor(torch.arange(5)) - signal.target(torch.arange(5))).detach().numpy()
    novelty, expected = np.linalg.norm(errors, axis=1), np.zeros((ENVS, LENGTH))
    left, visited = batch.observation.numpy(), batch.next_observation.numpy()
    for env, step in np.ndindex(expected.shape):
        is_first = visited[env, step] not in visited[env, earlier(times, env, step)]
        expected[env, step] = max(novelty[visited[env, step]] - 0.9 * novelty[left[env, step]], 0) * is_first
    assert signal.reward(batch).numpy() == pytest.approx(expected, abs=1e-6)
    assert (novelty[visited] < 0.9 * novelty[left]).any() and expected.any()


def test_noveld_trains_its_predictor_on_repeated_visits_too():
    signal, batch, _ = played(NovelD, Discrete(5), cells, lr=1e-2, epochs=60, scaling="none")
    batch.columns[signal.recorded_column].fill_(False)
    before = signal.prediction_errors(torch.arange(5)).norm()
    signal.label(batch)
    signal.update(batch)
    assert signal.prediction_errors(torch.arange(5)).norm() < 0.2 * before


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_each_new_signal_reaches_the_policy_and_strength_zero_leaves_no_trace(agent):
    usual = [*small(agent, steps=60), "env=gym", "env.id=arena:Arena"]
    options = {"info": ["key=effort"], "cost": ["key=effort", "limit=0.1"], "count": [], "e3b": [], "noveld": []}

    def policy(name, strength):
        own = [f"reward_signal.{name}.{item}" for item in [*options[name], f"strength={strength}"]]
        return weights(trained(*usual, f"reward_signal=[extrinsic,{name}]", *own).agent.policy)

    without = weights(trained(*usual).agent.policy)
    for name in options:
        assert torch.equal(policy(name, 0), without), name
        assert not torch.allclose(policy(name, 0.01), policy(name, 10)), name


def test_a_count_that_counts_nothing_is_refused():

    with pytest.raises(LongreinError, match="it would count nothing"):
        trained(*small("dqn"), *probe("Noise"), "reward_signal=[count]", "reward_signal.count.in_episode=none")


@pytest.mark.slow
def test_dqn_with_a_count_crosses_the_lake_and_without_does_not():
    def goals_reached(*signals):
        experiment = trained("agent=dqn", "env=frozen_lake", "steps=30000", "device=cpu", *signals)
        return experiment.buffer.storage.columns["env_reward"][25_000:30_000].sum()

    options = ("in_episode=none", "over_run=true", "gamma=0.9", "strength=0.1")
    bonus = ["reward_signal=[extrinsic,count]", *(f"reward_signal.count.{option}" for option in options)]
    assert goals_reached() == 0 and goals_reached(*bonus) > 10
