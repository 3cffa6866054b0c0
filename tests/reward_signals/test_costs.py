import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, context, episode, kind_for, small, train, trained
from signal_parts import on, signal

import longrein
from longrein.core.heads import Heads
from longrein.networks.value_heads import Categorical, Quantile, ValueHead
from longrein.reward_signals import Cost
from longrein.runs.metrics import RunMetrics
from longrein.store.study_record import StudyRecord, Trial

HILLS = ["env=hills", "reward_signal=[extrinsic,cost]", "reward_signal.cost.limit=8"]


def controlled(episode_costs, limit, **options):
    """The multipliers after episodes with these costs, where a step pays 3 and a costly one costs 2."""
    cost, multipliers = Cost(context(name="cost"), limit=limit, **options), []
    cost.record(episode([0, 0])._replace(info=[{"cost": 2}, {"cost": 0}]))
    for total in episode_costs:
        cost.add_episodes(np.array([total]))
        cost.adjust(torch.tensor([3.0, -3.0]))
        multipliers.append(cost.multiplier)
    return np.array(multipliers)


def test_the_multiplier_by_hand():
    """The errors are the excess over the limit: 0.5, 2 (of which the proportional part takes 1), -0.1 and -1.

    The first is above the limit, so the integral starts where the multiplier is 0.3 units.
    """
    found = controlled([15, 30, 9, 0], 10, integral_gain=0.1, proportional_gain=0.2)
    integrals, recent = np.array([0.05, 0.25, 0.24, 0.14]), np.array([0.15, 0.405, 0.2535, -0.12255])
    assert found == pytest.approx(3 / 2 / 10 * np.expm1(np.log(4) + integrals + 0.2 * recent))


@pytest.mark.parametrize("lag", [1, 3, 10])
@pytest.mark.parametrize("price", [0.05, 0.3, 3, 30])
def test_the_multiplier_settles_at_any_price_however_fast_the_agent_answers(price, lag):
    """The agent's best cost falls with the square of the multiplier, and it gets there over `lag` rounds."""
    controller, costs = Cost(context(name="cost"), limit=1), [3.0]
    for _ in range(160):
        best = min((price / max(controller.multiplier, 1e-9)) ** 2, 3)
        costs.append(costs[-1] + (best - costs[-1]) / lag)
        controller.add_episodes(np.array(costs[-1:]))
        controller.adjust(torch.ones(1))
    assert costs[-10:] == pytest.approx([1] * 10, abs=0.05)


def test_the_multiplier_is_zero_under_the_limit_and_bounded_above_it():
    assert not controlled([9] * 50, 10).any()
    assert controlled([1] * 2000, 0)[-1] == pytest.approx(3 / 2 * 9999.9)


def test_rare_large_costs_count_in_full():
    """One episode in ten costs 1. A controller that clipped its error would take a mean of 0.1 to be within 0.08."""
    start, crashes = [1] * 30, ([1] + [0] * 9) * 100
    above, below = (controlled(start + crashes, limit)[-500::10] for limit in (0.08, 0.12))
    assert above[-1] > above[0] and below[-1] < below[0]


def test_twin_critics_expect_the_least_reward_and_the_most_cost():
    """The heads are a reward, a bonus, and minus two costs, of which one has no price at present."""
    heads = Heads([0.9] * 4, [1, 0.5, 2, 0], is_cost=[False, False, True, True])
    values = torch.tensor([[[5.0, 0, -1, -4]], [[4.0, 4, -3, -2]]])
    expected = [[5, 0, -3, -4]]
    assert ValueHead(heads, None).pessimistic(values).tolist() == expected
    quantiles, spread = Quantile(heads, 2), torch.stack([values - 1, values + 1], -1).flatten(-2)
    assert quantiles.mean(quantiles.pessimistic(spread)).tolist() == expected
    assert (quantiles.pooled(spread, 1).view(4, -1).mean(1)[2:] < values.mean(0)[0, 2:]).all()
    atoms = Categorical(heads, 11, (-5, 5))
    logits = 50.0 * torch.nn.functional.one_hot(values.long() + 5, 11).flatten(-2)
    assert atoms.mean(atoms.pessimistic(logits)).round().tolist() == expected


def test_a_cost_reaches_its_head_as_a_loss_and_the_head_is_marked():
    experiment = trained(*small("sac"), *HILLS)
    batch = experiment.buffer.sample()
    speed, drag = (batch.action[..., 0] + 1) / 2, 1 + 3 * batch.observation[..., 0]
    assert torch.allclose(experiment.signals.by_name["cost"].reward(batch), -drag * speed**2, atol=1e-5)
    assert experiment.agent.context.heads.is_cost.tolist() == [False, True]


def two_limits(fuel_unit=1):
    limits = {"petrol": 1.6 * fuel_unit, "diesel": 4.9 * fuel_unit}
    return [item for name, limit in limits.items() for item in signal(name, "Cost", limit=limit)]


def test_the_units_of_reward_and_cost_change_nothing():
    def multiplier(reward_unit, fuel_unit):
        env = on("TwoFuels", reward_unit=reward_unit, fuel_unit=fuel_unit)
        return trained(*small("ppo", steps=400), *env, *two_limits(fuel_unit)).signals.by_name["petrol"].multiplier

    assert multiplier(1024, 1 / 64) == pytest.approx(1024 * 64 * multiplier(1, 1), rel=1e-3) != 0


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_constrained_optimum_is_reached(agent):
    summary = train("run", f"agent={agent}", *HILLS, "device=cpu", "eval.episodes=1").summary()
    assert summary["eval_return"] > 0.9 * 10 and summary["eval_cost"] < 1.1 * 8


@pytest.mark.slow
def test_two_limits_are_held_at_once():
    """The best speeds are 0.4 and 0.7."""
    summary = train("run", *on("TwoFuels"), *two_limits(), "device=cpu", "eval.episodes=1").summary()
    assert summary["eval_return"] > 0.9 * 11
    assert summary["eval_petrol"] < 1.1 * 1.6 and summary["eval_diesel"] < 1.1 * 4.9


@pytest.mark.parametrize("agent", ["reinforce", "vpg", "a2c", "ppo", "pqn", "dqn", "rainbow", "td3", "sac", "tqc"])
def test_every_agent_prices_a_cost_that_is_above_its_limit(agent):
    usual = [*small(agent, steps=60), "env=gym", "env.id=arena:Arena", f"env.kwargs.action={kind_for(agent)}"]
    experiment = trained(*usual, *signal("effort", "Cost", key="effort", limit=0.1))
    assert experiment.agent.context.heads.strength[1] > 0


def scripted_evaluations(monkeypatch, *scores):
    """Each evaluation gives the next pair of a return and a cost. The held-out one gives a return and a cost of 7."""
    waiting = iter(scores)

    def play(self, hooks=None, held_out=False):
        total, cost = (7.0, 7.0) if held_out else next(waiting)
        return {"return": total, "return_std": 0.0, "length": 20.0, "cost": cost}

    monkeypatch.setattr(RunMetrics, "_play", play)
    return [*small("ppo", steps=20 * len(scores)), *HILLS, "eval.every=20"]


@pytest.mark.parametrize(
    ("scores", "step"),
    [
        ([(20, 30), (5, 2), (9, 8), (15, 8.1), (6, 1)], 60),
        ([(20, 30), (12, 9), (30, 10)], 40),
    ],
)
def test_the_best_policy_keeps_the_limit_or_else_comes_closest(scores, step, monkeypatch):
    run = train("run", *scripted_evaluations(monkeypatch, *scores))
    assert longrein.load(run.path, best=True).step == step
    assert (run.summary()["best_eval_return"], run.summary()["best_eval_cost"]) == (7, 7)


def test_a_return_that_breaks_the_limit_does_not_stop_the_run(monkeypatch):
    overrides = scripted_evaluations(monkeypatch, (20, 30), (9.5, 8), (1, 1))
    assert train("run", *overrides, "eval.stop_at=9").summary()["steps"] == 40


def test_a_trial_that_keeps_its_limit_beats_one_that_does_not():
    record = StudyRecord({}, "eval/return", "maximize", [0], {}, {"rungs": []})
    for number, (value, excess) in enumerate([(20, [2.0]), (5, [0]), (9, [0]), (15, [0.1]), (99, [])]):
        record.trials.append(Trial(number, number, {}, [], values=[value], excesses=excess))
    assert [trial.number for trial in record.ranked(0)] == [2, 1, 3, 0, 4]


def test_a_study_measures_how_far_each_trial_is_above_its_limit():
    search = ["reward_signal.cost.limit=choice(1,100)", "hydra.sweeper.n_trials=4", "hydra.sweeper.rungs=0"]
    search += ["hydra.sweeper.test_seeds=0", "hydra.sweep.dir=study"]
    result = cli("train", "sweep=tune", *small("ppo", steps=40), *HILLS[:2], *search)
    assert result.code == 0, result.err
    record = StudyRecord.read(Path("study"))
    assert record.winner.params["reward_signal.cost.limit"] == 100
    broken = record.ranked(0)[-1]
    cost = json.loads(Path("study", broken.runs[0], "summary.json").read_text())["eval_cost"]
    assert broken.excesses == [pytest.approx(cost - 1)] and broken.notes == ["cost above its limit"]


def test_cost_and_limit_are_shown_in_the_progress_line_the_result_and_the_report():
    usual = [*small("ppo"), *HILLS[:2], "eval.every=40"]
    kept, broken = (cli("train", *usual, f"reward_signal.cost.limit={n}", f"hydra.run.dir=runs/{n}") for n in (50, 2))
    progress = next(line for line in kept.err.splitlines() if line.startswith("120/120"))
    assert all(f"  {name} " in progress for name in ("train_cost", "eval_cost")) and "cost_limit 50" in progress
    assert "Limit    cost 50" in kept.out and "above its limit" not in kept.out
    assert "cost above its limit" in broken.out and "cost above its limit" in cli("status", "runs").out
    assert "(above its limit of 2)" in cli("eval", "runs/2").out

    assert "Seeds within it" in cli("report", "runs").out
    rows = {row["limit"]: row for row in csv.DictReader(Path("runs/report/limits.csv").read_text().splitlines())}
    assert {float(limit): row["seeds_within"] for limit, row in rows.items()} == {2: "0", 50: "1"}
    assert "eval/cost" in Path("runs/report/curves.csv").read_text()


def test_a_cost_is_logged_under_the_signals_name():
    overrides = [*small("ppo"), *on("TwoFuels"), *HILLS[1:], "reward_signal.cost.key=petrol", "env.info.petrol=sum"]
    row = train("run", *overrides, "log.every=40").rows()[-1]
    assert row["episode/cost"] == row["episode/petrol"] > 0 and row["eval/cost"] == row["eval/petrol"] > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (HILLS[:2], "it needs a limit"),
        ([*HILLS, "reward_signal=[cost]"], "A cost needs a reward to be traded against"),
        ([*HILLS, "reward_signal.extrinsic.strength=0"], "reward_signal.extrinsic.strength=1"),
        ([*HILLS, "env=pendulum", "steps=500"], "no step's info has had that entry"),
        ([*HILLS, "reward_signal.cost.update_every=10"], "update_every=10 would have no effect"),
        ([*HILLS, "reward_signal.cost.integral_gain=0", "reward_signal.cost.proportional_gain=0"], "both gains at 0"),
        ([*HILLS, "agent=tqc", "agent.value_head=categorical", "agent.support=[0,20]"], "must reach below 0"),
        ([*HILLS, "env=pendulum", "hook.own._target_=signal_parts.AddingACost"], "in a wrapper of the env"),
    ],
)
def test_a_limit_that_could_not_hold_is_refused(overrides, message):
    result = cli("train", *small("ppo"), *overrides)
    assert result.code and message in result.err


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_each_key_of_a_cost_is_taken(agent):
    options = ["integral_gain=0.1", "proportional_gain=0", "strength=2", "gamma=0.9", "rare=true"]
    options += ["update_every=5"] if agent == "sac" else []
    overrides = [*small(agent, steps=40), *HILLS, *(f"reward_signal.cost.{option}" for option in options)]
    assert trained(*overrides).signals.by_name["cost"].integral_gain == 0.1


def test_the_first_reward_of_a_sparse_task_does_not_shrink_the_multiplier():
    cost, multipliers = Cost(context(name="cost"), limit=1), []
    for rewards in (torch.zeros(1000), torch.zeros(1000), torch.eye(1000)[0]):
        cost.add_episodes(np.array([2.0]))
        cost.adjust(rewards)
        multipliers.append(cost.multiplier)
    assert 0 < multipliers[0] < multipliers[1] < multipliers[2] < 4 * multipliers[0]


def test_a_cost_that_was_never_measured_is_not_shown_as_zero():
    run = train("run", *small("ppo"), *HILLS, "reward_signal.cost.key=cots", "reward_signal.cost.rare=true")
    assert not [key for key in [*run.rows()[-1], *run.summary()] if key in ("eval/cost", "episode/cost", "eval_cost")]
    assert run.summary()["caveats"] == ["no info had the entry cots"]
    assert "cost    not measured" in cli("eval", "run").out


LEVERS = [*small("dqn", steps=400), *on("Levers"), "agent.lr=0.01", "exploration=random", "exploration.random_steps=0"]


def test_a_rare_cost_that_the_policy_avoids_is_zero():
    run = train("run", *LEVERS, *signal("third", "Cost", key="third", limit=0.1, rare=True))
    assert run.summary()["eval_third"] == 0 and not run.summary()["caveats"]


@pytest.mark.parametrize(
    "more",
    [
        signal("second", "Cost", key="second", limit=0.1, update_every=5),
        signal("second", "Info", key="second", strength="linear(2,0)", penalty=True),
    ],
)
def test_a_warm_start_keeps_the_multiplier_and_every_head(more):
    run = train("run", *LEVERS, *more)
    new = longrein.build([*LEVERS, *more, "init=run"])
    policy, shown = new.agent.policy, torch.ones(1, 1)
    values = new.agent.context.heads.as_returns(policy.head(policy.encoder(shown)).view(3, 2))
    assert values.flatten().tolist() == pytest.approx([1, 0, 0, -1, 0, 0], abs=0.15)
    if new.signals.costs:
        assert new.signals.costs["second"].multiplier == run.rows()[-1]["reward_signal/second/multiplier"] > 0
        assert new.agent.context.heads.strength[1] > 0
