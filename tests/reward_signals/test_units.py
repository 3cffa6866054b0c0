"""What an agent learns depends on neither the units of observations and rewards, nor their offsets."""

import numpy as np
import pytest
import torch
from helpers import (
    COMBINED,
    OFF_POLICY,
    ON_POLICY,
    checked,
    cli,
    finish,
    kind_for,
    probe,
    small,
    train,
    trained,
    weights,
    window,
)
from untuned import for_errors, rescaled, untuned

import longrein
from longrein.assembly.building import build
from longrein.core.heads import Heads
from longrein.networks.normalizer import Normalizer
from longrein.reward_signals.normalization import RewardNormalizer, plausible_returns

QUICK = ["agent.hidden=[16]", "eval.every=0", "eval.episodes=20", "device=cpu"]
DQN = [*QUICK, "steps=500", "buffer.warmup=100", "buffer.train_every=2", "buffer.batch_size=32", "agent.lr=1e-2"]
DQN += ["exploration.random_steps=200", "agent.target_every=20"]
PPO = [*QUICK, "agent=ppo", "steps=768", "buffer.length=8", "agent.epochs=4", "agent.lr=1e-2"]
LEARNERS = {"ppo": PPO, "dqn": ["agent=dqn", *DQN], "rainbow": ["agent=rainbow", *DQN]}


@pytest.mark.parametrize(
    ("rewards", "terminal", "expected"),
    [
        ([10, 11], [0, 1], (10, 11)),  # Every step ends its episode.
        ([2, 2], [], (4, 4)),
        ([0, 2], [], (0, 4)),
        # The mean is 1, and three mean absolute deviations are 5.7. So the single reward among average ones is larger.
        ([0] * 19 + [20], [], (0, 2 + 19)),
        # Episodes may get ten times as long, so 1 in 20 steps would end one.
        ([1, -7], [1], (-7, 1 / (1 - 0.5 * 0.95))),
    ],
)
def test_the_range_of_returns_by_hand(rewards, terminal, expected):
    padded = window([*rewards, 1000], terminal, real=len(rewards))
    columns = padded.signals[0], padded.terminated.T, padded.mask.T
    assert [end.item() for end in plausible_returns(*columns, torch.tensor([0.5]))] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_normalised_returns_stand_for_the_same_objective_and_fit_their_reach(seed):
    rng = np.random.default_rng(seed)
    gamma, strength, length = rng.uniform(0.5, 1, 3), 10 ** rng.uniform(-3, 3, 3), rng.integers(1, 40)
    rewards = (rng.normal(size=(length, 3)) + rng.normal(size=3) * 5) * 10 ** rng.uniform(-6, 6, 3)
    heads, episode = Heads(gamma.tolist(), strength.tolist(), normalized=True), window(rewards, [length - 1])
    normalised = RewardNormalizer(heads)(episode.signals, episode)[0].numpy()
    for start in range(length):
        discounts = gamma ** np.arange(length - start)[:, None]
        real, learned = ((each[start:] * discounts).sum(0) for each in (rewards, normalised))
        size = np.abs(heads.offset.numpy()) + heads.unit.numpy()
        assert (np.abs(heads.offset.numpy() + heads.unit.numpy() * learned - real) < 1e-4 * size).all()
        combined = heads.in_env_units(heads.combine(torch.tensor(learned).float())).item()
        assert combined == pytest.approx(real @ strength, abs=1e-4 * size @ strength)
        assert np.abs(learned).max() < 5
    assert heads.combine(heads.once).item() == pytest.approx(1)


def test_the_range_widens_for_a_late_reward_and_never_narrows():
    heads = Heads([0.5], normalized=True)
    normalizer, nothing = RewardNormalizer(heads), window([0] * 1024)._replace(fresh=True)
    prize = window([0] * 1023 + [8], [1023])._replace(fresh=True)
    paid = [normalizer(each.signals, each).max().item() for each in [nothing] * 3 + [prize] + [nothing] * 4]
    assert paid == [0, 0, 0, 4, 0, 0, 0, 0] and heads.unit.item() == 2 and normalizer.seen == 2048


@pytest.mark.parametrize("agent", [*ON_POLICY[1:], *OFF_POLICY, *COMBINED])
def test_rewards_in_another_unit_give_the_same_weights(agent):
    """A power of 2 rounds alike. The bonus's strength is in the env's units, so it changes with them."""

    def learned(scale):
        bonus = ["reward_signal=[extrinsic,rnd]", "reward_signal.rnd.hidden=[4]"] * (agent in ("ppo", "sac", "rainbow"))
        config = checked([*small(agent, steps=48), *probe("Noise", action=kind_for(agent)), *bonus])
        config["env"]["wrappers"] = [{"_target_": "longrein.envs.units.Rescaled", "reward_scale": scale}]
        if bonus:
            config["reward_signal"]["rnd"]["strength"] = scale / 4
        return weights(finish(build(config)).agent.policy)

    assert torch.equal(learned(2.0**-20), learned(2.0**20))


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_signal_counts_by_its_part_in_the_objective_and_not_by_its_unit(agent):
    first, second = (
        trained(*small(agent), *untuned("Sign"), *for_errors(value=value, strength=1 / value / 8)).agent.policy
        for value in (2.0**-7, 2.0**13)
    )
    assert torch.equal(weights(first), weights(second))


def test_without_normalisation_a_heads_loss_counts_by_its_squared_strength():
    assert Heads([0.9] * 3, [2.0, 1.0, 0.2]).weigh(torch.ones(3)).tolist() == pytest.approx([1, 0.25, 0.01])


@pytest.mark.parametrize(("strength", "score"), [(500, 1000), (2000, 0)])
@pytest.mark.parametrize("agent", LEARNERS)
def test_a_strength_counts_in_the_envs_units(agent, strength, score):
    run = train("run", *LEARNERS[agent], *untuned("Sign"), rescaled(reward_scale=1000), *for_errors(strength=strength))
    assert run.summary()["eval_return"] == score == longrein.load("run").evaluate().returns.mean()
    if agent == "dqn":
        values = longrein.load("run").network.values(torch.ones(1, 1))[0].tolist()
        assert values == pytest.approx([strength, 1000], rel=0.1)


@pytest.mark.parametrize("base", [10, -1000])
@pytest.mark.parametrize("once", [True, False])
def test_a_categorical_support_follows_rewards_with_an_offset(base, once):
    env = [*untuned("Sign", base=base, once=once), "env.max_episode_steps=1", "reward_signal.extrinsic.gamma=0.5"]
    run = train("run", *LEARNERS["rainbow"], *env, "log.every=100")
    assert run.summary()["eval_return"] == base + 1 and run.rows()[-1]["agent/edge_mass"] < 0.05


def test_a_given_support_is_in_the_envs_units_and_raw_rewards_need_one():
    for agent in ("rainbow", "xqc"):
        assert not checked([f"agent={agent}", "agent.support=[0,100]"])["reward_signal"]["extrinsic"]["normalize"]
    refused = cli("train", "agent=rainbow", "reward_signal.extrinsic.normalize=false")
    assert refused.code and "agent.support=[LOWEST,HIGHEST]" in refused.err


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"), [(1e-12, 0, float), (1e9, 0, float), (1, 1.7e12, float), (1, 1.7e9, np.uint32)]
)
def test_a_normalised_observation_has_no_unit_and_no_origin(scale, shift, dtype):
    plain = np.random.default_rng(0).integers(-50, 50, (30, 2)) * [1.0, 0.0] + 3
    normalizer, shown = Normalizer(2), (plain * scale + shift).astype(dtype)
    normalizer.accumulate(shown)
    normalizer.publish()
    expected = np.stack([(plain[:, 0] - plain[:, 0].mean()) / plain[:, 0].std(), np.zeros(30)], 1)
    np.testing.assert_allclose(normalizer(torch.tensor(shown)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "units", [{"scale": 1e-9, "reward_scale": 1e-6}, {"shift": 1.7e9, "reward_scale": 1e6}], ids=str
)
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_defaults_learn_in_any_units(agent, units):
    run = train("run", *LEARNERS[agent], *untuned("Sign"), rescaled(**units))
    assert run.summary()["eval_return"] == pytest.approx(units["reward_scale"])
    assert longrein.load("run").evaluate().returns.mean() == pytest.approx(units["reward_scale"])


@pytest.mark.parametrize("agent", ["xqc", "crossq"])
def test_batch_normalised_agents_learn_from_a_constant_observation(agent):
    run = train("run", f"agent={agent}", "steps=1600", "agent.normalize_observations=false", *untuned("Blind"))
    assert run.summary()["eval_return"] > -0.1


def test_reinforce_adds_nothing_after_a_time_limit_whatever_the_offset():
    overrides = [*small("reinforce"), *untuned("Sign", base=50, once=False), "env.max_episode_steps=3"]
    raw, normalised = (
        trained(*overrides, f"reward_signal.extrinsic.normalize={each}").agent.policy for each in (False, True)
    )
    torch.testing.assert_close(weights(raw), weights(normalised), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("before", "now"), [(False, True), (True, False), (True, True)])
def test_a_warm_start_keeps_the_meaning_of_values_and_of_the_temperature(before, now):
    overrides = [*small("sac", steps=200), *probe("Counter", action="continuous"), "agent.lr=0.03"]
    overrides.append("agent.hidden=[16]")
    train("old", *overrides, f"reward_signal.extrinsic.normalize={before}")

    def in_env_units(agent):
        heads, shown = agent.context.heads, torch.arange(3.0)[:, None]
        values = heads.in_env_units(heads.combine(agent.state_values(shown)))
        return [*values.tolist(), (agent.log_temperature.exp() * heads.combined_unit).item()]

    old = trained(*overrides, f"reward_signal.extrinsic.normalize={before}").agent
    new = longrein.build([*overrides, f"reward_signal.extrinsic.normalize={now}", "init=old"]).agent
    assert in_env_units(new) == pytest.approx(in_env_units(old), rel=1e-4)
    assert (new.context.heads.combined_unit > 2) == now


def test_a_warm_start_on_a_changed_env_estimates_the_scale_anew():
    overrides = [*small("dqn", steps=48), *untuned("Sign")]
    train("old", *overrides, rescaled(reward_scale=1000))
    assert trained(*overrides, "init=old").agent.context.heads.unit == 0.25


@pytest.mark.parametrize("without", ["~reward_signal.extrinsic", "reward_signal.extrinsic.strength=0"])
def test_rewards_are_normalised_without_the_envs_too(without):
    heads = trained(*small("dqn", steps=48), *untuned("Sign"), *for_errors(value=400), without).agent.context.heads
    assert heads.unit.tolist() == [100]
