import numpy as np
import pytest
import signal_parts
import torch
from helpers import assert_resumes_exactly, assert_resumes_in_memory, checked, cli, small, train, trained
from signal_parts import on, signal

import longrein
from longrein import LongreinError, sources
from longrein.core.experience import Column
from longrein.reward_signals import RewardSignal

STAMPS = [*on("Stamped"), *signal("stamps", "signal_parts.Stamps")]
MEMORY = ["network.memory=gru", "network.memory_size=4", "network.memory_span=2"]
SETTINGS = {
    "rollout": small("ppo"),
    "rollout with memory": [*small("ppo"), *MEMORY],
    "episodes": small("vpg"),
    "replay": small("dqn"),
    "windows": [*small("dqn"), "buffer.n_step=4", "env.num_envs=3"],
    "priorities": [*small("dqn", "prioritized"), "buffer.n_step=2"],
    "replay with memory": [*small("dqn"), *MEMORY, "network.burn_in=2"],
    "workers": [*small("dqn"), "env.workers=1"],
    "batched replay": [*small("dqn"), "env.id=signal_parts:stamped_batch", "env.batched=true"],
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_recorded_value_stays_with_its_step_through_a_wrap_and_a_resume(name):
    experiment = assert_resumes_in_memory(*STAMPS, *SETTINGS[name], "steps=150", stop=75)
    assert experiment.signals.by_name["stamps"].checked > 100


def test_a_signal_sees_each_episode_begin_even_if_its_first_step_is_left_out_of_a_rollout():
    batched = ["env.id=signal_parts:stamped_batch", "env.batched=true", "env.num_envs=6", "steps=600"]
    experiment = assert_resumes_in_memory(*STAMPS, *small("ppo"), *batched, stop=300)
    assert experiment.source.alignment.left_out > 50 and experiment.signals.by_name["stamps"].checked == 600


def test_recorded_values_survive_a_stop_before_the_first_batch():
    assert_resumes_exactly(*STAMPS, *small("dqn"), stop=7)


def test_a_loop_of_your_own_gets_the_recorded_values():
    parts = longrein.build([*STAMPS, *small("dqn")])
    for step, _ in zip(sources.steps(parts.source), range(20), strict=False):
        parts.buffer.add(step)
    assert parts.signals.label(parts.buffer.sample()).signals.shape == (8, 3, 2)
    assert parts.signals.by_name["stamps"].checked


def scripted(monkeypatch, *script):
    monkeypatch.setattr(signal_parts.Scripted, "script", script)
    monkeypatch.setattr("longrein.assembly.effects.idle_settings", lambda *arguments: ())
    experiment = trained(*small("ppo"), "steps=20", *on("Stamped"), *signal("own", "signal_parts.Scripted"))
    storage = experiment.buffer.storage
    return experiment.signals.by_name["own"].recorded(storage.batch(*storage.windows(np.arange(6), 1)))[:, 0]


@pytest.mark.parametrize(
    ("script", "dtype", "expected"),
    [
        ([[2**60 + 1, 2]], torch.int64, [2**60 + 1, 2] * 3),
        ([np.array([True, False])], torch.bool, [True, False] * 3),
        ([torch.ones(2, 1, requires_grad=True) / 2], torch.float32, [[0.5]] * 6),
        ([[True, False], [2, 3], [0.5, 1]], torch.float32, [1, 0, 2, 3, 0.5, 1]),
        ([[0.5, 1], [2, 3]], torch.float32, [0.5, 1, 2, 3, 2, 3]),
    ],
)
def test_recorded_values_keep_their_kind_and_never_lose_a_fraction(script, dtype, expected, monkeypatch):
    values = scripted(monkeypatch, *script)
    assert values.dtype == dtype and values.tolist() == expected


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([None], "a row for each of 2 envs, but it returned None"),
        ([1.0], r"it returned the shape \[\]"),
        ([[1.0]], r"it returned the shape \[1\]"),
        ([[[1], [2, 3]]], "must return numbers"),
        ([["a", "b"]], "must return numbers"),
        ([[1.0, np.nan]], "NaN"),
        ([np.ones((2, 3)), np.ones((2, 1))], r"had the shape \[3\] for each env, and now has \[1\]"),
    ],
)
def test_what_cannot_be_recorded_is_refused(script, message, monkeypatch):
    with pytest.raises(LongreinError, match=message):
        scripted(monkeypatch, *script)


def test_record_cannot_change_the_step(monkeypatch):
    monkeypatch.setattr(signal_parts.Scripted, "record", lambda self, step: step.reward.fill(9))
    with pytest.raises(ValueError, match="read-only"):
        scripted(monkeypatch)


def test_a_reward_of_the_wrong_shape_is_refused(monkeypatch):
    monkeypatch.setattr(signal_parts.Scripted, "reward", RewardSignal.recorded)
    with pytest.raises(LongreinError, match=r"shape \[B, T\], here \[2, 10\], but it returned the shape \[2, 10, 1\]"):
        scripted(monkeypatch, np.ones((2, 1)))


def test_steps_that_were_not_played_in_the_run_are_refused():
    stored = train("run", *on("Stamped"), *small("dqn", steps=30)).path
    with pytest.raises(LongreinError, match="stamps records values as the envs are played, so it cannot learn from a"):
        checked([*STAMPS, "agent=dqn", f"dataset={stored}"])
    with pytest.raises(LongreinError, match=r"the steps of buffer\.demonstrations have none"):
        checked([*STAMPS, "agent=dqn", f"buffer.demonstrations={stored}"])
    checked([*STAMPS, "agent=dqn", f"dataset={stored}", "reward_signal.stamps.strength=0"])


def test_hindsight_takes_only_signals_that_ignore_the_goal(monkeypatch):
    overrides = ["agent=dqn", "env=bit_flipping", "buffer=hindsight", *signal("own", "signal_parts.Scripted")]
    with pytest.raises(LongreinError, match="buffer=hindsight cannot work them out again for another goal"):
        checked(overrides)
    monkeypatch.setattr(signal_parts.Scripted, "ignores_goals", True)
    checked(overrides)


def test_two_parts_cannot_declare_one_column(monkeypatch):
    monkeypatch.setattr(RewardSignal, "added_columns", lambda self: {"shared": Column()})
    with pytest.raises(LongreinError, match="Two parts declare a column named shared"):
        longrein.build([*STAMPS, *small("dqn")])


def test_a_run_with_recorded_values_is_still_a_dataset():
    run = train("run", *STAMPS, *small("dqn"))
    assert trained(*small("bc"), *on("Stamped"), f"dataset={run.path}").agent.updates


LEVERS = [*on("Levers"), *small("dqn", steps=400), "agent.lr=0.01", "exploration=random", "exploration.random_steps=0"]


def test_each_entry_of_the_info_has_its_own_head_and_curves():
    second = ["reward_signal=[extrinsic,info]", "reward_signal.info.key=second", "reward_signal.info.strength=0.5"]
    third = signal("third", "Info", key="third", strength=2, gamma=0.5, rare=True)
    run = train("run", *LEVERS, *second, *third, "log.every=100")
    policy, row = longrein.load(run.path), run.rows()[-1]
    values = policy.network.values(torch.ones(1, 1))[0]
    assert values.tolist() == pytest.approx([1, 0.5, 2], abs=0.15)
    assert (row["eval/return"], row["eval/info"], row["eval/third"]) == (0, 0, 1)
    assert row["episode/return"] + row["episode/info"] + row["episode/third"] == pytest.approx(1)
    assert {"agent/value_loss/info", "agent/value_loss/third", "reward_signal/third/reward"} <= row.keys()
    assert "third   1" in cli("eval", run.path).out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "it needs the name of an entry of the env's info"),
        (["reward_signal.info.key=secnd"], "no step's info has had that entry. The last step's entries: second"),
        (["reward_signal.info.key=second", "env.info.info=mean"], "would both be logged as episode/info"),
        (["reward_signal.info.key=second", *signal("length", "Info", key="second")], "would overwrite episode/length"),
    ],
)
def test_a_wrong_key_or_name_is_refused(overrides, message):
    result = cli("train", *LEVERS, "reward_signal=[extrinsic,info]", *overrides)
    assert result.code and message in result.err


def test_a_run_on_entries_alone_can_keep_its_rewards_raw():
    alone = [*LEVERS, "reward_signal=[info]", "reward_signal.info.key=second"]
    assert longrein.build(alone).signals.normalizer
    assert not longrein.build([*alone, "reward_signal.info.normalize=false"]).signals.normalizer
    with pytest.raises(LongreinError, match="normalize=false would have no effect"):
        checked([*alone, "reward_signal=[extrinsic,info]", "reward_signal.info.normalize=false"])
