"""Batched envs with the habits of GPU simulators."""

import numpy as np
import pytest
from helpers import assert_resumes_exactly, cli, small, train

import longrein
from longrein.envs import infos
from longrein.envs.infos import BatchInfos, column, logged_numbers
from longrein.sources._alignment import _Gathered, _Held

CLOCKS = [*small("ppo"), "env=gym", "env.id=simulators:Clocks", "env.batched=true", "env.num_envs=2"]
PREVIOUS = "env.final_observation=previous"


@pytest.mark.parametrize("stated", [False, True])
def test_the_refusal_of_a_simulator_without_last_observations_names_the_setting(stated):
    result = cli("train", *CLOCKS, f"env.kwargs.states_its_mode={stated}")
    assert result.code and PREVIOUS in result.err


def test_the_previous_observation_stands_for_the_last():
    source = longrein.build([*CLOCKS, PREVIOUS]).source
    steps = [source.step() for _ in range(6)]
    assert [step.next_observation[:, 0].tolist() for step in steps] == [[1, 1], [1, 2], [1, 2], [1, 1], [1, 2], [1, 2]]
    assert [step.upcoming[:, 0].tolist() for step in steps] == [[1, 1], [0, 2], [1, 0], [0, 1], [1, 2], [0, 0]]
    assert [step.truncated.tolist() for step in steps[1:3]] == [[True, False], [False, True]]


def test_a_termination_without_a_last_observation_does_not_show_the_next_episode():
    source = longrein.build([*CLOCKS, "env.kwargs.states_its_mode=true", "env.kwargs.terminates=true"]).source
    assert [source.step().next_observation[0, 0] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("env", [["env=cartpole"], ["env=cartpole", "env.batched=true"]])
def test_an_env_that_gives_its_last_observations_refuses_the_setting(env):
    result = cli("train", *small("ppo"), *env, PREVIOUS)
    assert result.code and "would have no effect" in result.err


def test_a_log_counts_when_it_is_written_and_not_while_it_lies_there():
    """In six steps, episodes of 2, 3 and 2 steps end, and then one of each."""
    row = train("run", *CLOCKS, PREVIOUS, "buffer.length=6", "steps=12", "log.every=12").rows()[-1]
    assert row["episode/log/Episode/length"] == pytest.approx((2 + 3 + 2 + 2.5) / 4)
    assert row["episode/log/steps"] == pytest.approx(np.mean([2, 3, 4, 5, 6])) and "episode/log/name" not in row


@pytest.mark.parametrize("mode", ["Disabled", "NextStep"])
def test_a_log_that_is_written_at_a_later_reset_counts_then(mode):
    later = ["env.id=simulators:ClocksResetLater", f"env.kwargs.mode={mode}", "env.num_envs=1"]
    rows = train("run", *CLOCKS, *later, "steps=20", "log.every=10").rows()
    assert [row["episode/log/Episode/length"] for row in rows] == [2, 2]


def test_a_simulator_with_a_log_resumes_exactly():
    assert_resumes_exactly(*CLOCKS, PREVIOUS, "steps=80", stop=35)


def test_a_log_keeps_to_gymnasiums_masks_and_leaves_out_what_is_not_finite():
    log = {"speed": np.array([1.0, 9, 3]), "_speed": np.array([True, False, True]), "empty": np.float32("nan")}
    assert logged_numbers(BatchInfos({"log": log}, 3)) == {"speed": 2}


def random_infos(rng, count):
    def batch():
        masks = {"_cost": rng.random(count) < 0.7} if rng.random() < 0.5 else {}
        return {"cost": rng.normal(size=count)} | masks if rng.random() < 0.8 else {}

    final = [None, batch(), [{"cost": value} for value in rng.normal(size=count)]][rng.integers(3)]
    return BatchInfos(batch() | {"final_info": final}, count, rng.random(count) < 0.3)


def test_a_column_is_what_the_single_infos_have():
    rng = np.random.default_rng(0)
    for _ in range(100):
        steps = [_Held(random_infos(rng, 6)) for _ in range(3)]
        mixed = np.array(steps)[rng.integers(3, size=6)]
        mixed[4] = _Held({4: {"cost": 7.0}})
        for each in (steps[0].infos, _Gathered(mixed)):
            rows, values = column(each, "cost") or ((), ())
            assert dict(zip(rows, values, strict=True)) == {n: each[n]["cost"] for n in range(6) if "cost" in each[n]}


def test_a_column_of_arrays_is_read_without_a_dict_for_each_env(monkeypatch):
    monkeypatch.delattr(infos, "_row")
    batch = BatchInfos({"cost": np.ones(4), "final_info": {"cost": np.full(4, 2)}}, 4, np.arange(4) == 1)
    for each in (batch, _Gathered(np.array([_Held(batch)] * 4))):
        assert column(each, "cost")[1].sum() == 5
