import numpy as np
import pytest
import torch
from helpers import assert_resumes_exactly, checked, kind_for, probe, small, train, trained, weights
from signal_parts import on

import longrein
from longrein import LongreinError
from longrein.core.heads import Heads

BONUS = ["reward_signal=[extrinsic,count]"]


def assigning(signal, strength, at=0):
    values = {"_target_": "signal_parts.Assigning", "signal": signal, "strength": strength, "at": at}
    return [f"hook.assign.{key}={value}" for key, value in values.items()]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("agent", ["a2c", "dqn", "sac"])
@pytest.mark.parametrize("strength", [3.0, "linear(0,3)"])
def test_assigning_a_strength_is_the_same_as_configuring_it(agent, normalize, strength):
    usual = [*small(agent, steps=60), *probe("Noise", action=kind_for(agent)), *BONUS]
    usual.append(f"reward_signal.extrinsic.normalize={normalize}")
    assigned, configured, unchanged = (
        weights(trained(*usual, *more).agent.policy)
        for more in (assigning("count", strength), [f"reward_signal.count.strength={strength}"], [])
    )
    assert torch.equal(assigned, configured) and not torch.allclose(assigned, unchanged)


@pytest.mark.parametrize(("signals", "name"), [(BONUS, "count"), ([], "extrinsic")])
def test_a_strength_that_is_assigned_after_compiling_takes_effect(signals, name, traces, notices):
    usual = [*small("a2c"), *probe("Noise"), *signals, "reward_signal.extrinsic.normalize=false"]
    eager, compiled, unchanged = (
        weights(trained(*usual, *more).agent.policy)
        for more in (assigning(name, 9, at=50), [*assigning(name, 9, at=50), "compile=true"], ["compile=true"])
    )
    assert traces and not notices
    assert torch.allclose(eager, compiled, atol=1e-5) and not torch.allclose(compiled, unchanged, atol=1e-4)


@pytest.mark.parametrize("more", [assigning("count", 2, at=30), ["reward_signal.count.strength=linear(0,2)"]])
def test_a_changing_strength_resumes_exactly(more):
    assert_resumes_exactly(*small("dqn"), *probe("Noise"), *BONUS, *more)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_policy_follows_a_schedule_and_each_saved_one_keeps_its_strength(normalize):
    """The second lever is worth from 0 to 2, and the first always 1."""
    usual = [*small("dqn", steps=800), *on("Levers"), "agent.lr=0.01", "exploration=random", "eval.every=200"]
    usual += [f"reward_signal.extrinsic.normalize={normalize}", "checkpoint.snapshot_every=200", "log.every=200"]
    info = [
        "reward_signal=[extrinsic,info]",
        "reward_signal.info.key=second",
        "reward_signal.info.strength=linear(0,2)",
    ]
    run = train("run", *usual, *info, "exploration.random_steps=0")
    assert [row["reward_signal/info/strength"] for row in run.rows()] == [0.5, 1, 1.5, 2]
    assert [run.rows()[index]["eval/return"] for index in (0, 2, 3)] == [1, 0, 0]
    choices = [longrein.load(run.path, **which).act(np.ones(1)) for which in ({"step": 200}, {"best": True}, {})]
    assert choices == [0, 0, 1] and run.summary()["best_eval_return"] == 1


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_every_strength_may_be_zero_for_a_while(agent, normalize):
    names = ("extrinsic", "count")
    schedules = [f"reward_signal.{name}.strength='piecewise((50,0),(70,1),(90,0))'" for name in names]
    usual = [*small(agent), *probe("Noise", action=kind_for(agent)), f"reward_signal.extrinsic.normalize={normalize}"]
    assert weights(trained(*usual, *BONUS, *schedules).agent.policy).isfinite().all()


@pytest.mark.parametrize("normalized", [False, True])
def test_a_term_counts_once_under_any_weights(normalized):
    rng = np.random.default_rng(0)
    for _ in range(50):
        is_cost = [False, *(rng.random(2) < 0.4).tolist()]
        heads = Heads([0.9] * 3, [1.0] * 3, normalized=normalized, is_cost=is_cost)
        if normalized:
            heads.rescale(torch.zeros(3), torch.tensor(rng.uniform(0.1, 9, 3)))
        strengths = rng.uniform(0.1, 2, 3) * [1, *rng.integers(2, size=2)]
        heads.reweigh([(now, now + rng.integers(2)) for now in strengths.tolist()])
        assert float(heads.combine(heads.once)) == pytest.approx(1, rel=1e-5) and not heads.once[is_cost].any()
        values = torch.tensor(rng.normal(size=3)).float()
        expected = strengths @ heads.as_returns(values).numpy()
        assert float(heads.in_env_units(heads.combine(values))) == pytest.approx(expected, rel=1e-4, abs=1e-5)
        assert (heads.weigh(torch.ones(3)) > 0).all()


def test_a_schedule_that_stays_at_zero_leaves_the_signal_out():
    experiment = longrein.build([*small("dqn"), *probe("Noise"), *BONUS, "reward_signal.count.strength=linear(0,0)"])
    assert list(experiment.signals.by_name) == ["extrinsic"]


@pytest.mark.parametrize("strength", [-1, float("nan"), "linear(1,-1)", "soon", None])
def test_a_strength_that_makes_no_sense_is_refused(strength):
    usual = [*small("dqn"), *probe("Noise"), *BONUS]
    with pytest.raises(LongreinError, match="The strength of count cannot be"):
        longrein.build(usual).signals.by_name["count"].strength = strength
    with pytest.raises(LongreinError, match=r"reward_signal\.count\.strength"):
        checked([*usual, f"reward_signal.count.strength={'null' if strength is None else strength}"])
