"""`longrein.open`, and what a loaded policy can be asked."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import contents, probe, small, stored_bits, train, trained

import longrein

QUICK = ["eval.every=0", "eval.episodes=1", "log.every=1000"]


def test_an_opened_run_has_every_part_as_it_was_and_nothing_is_written():
    overrides = [*small("dqn"), *probe("Noise"), "reward_signal=[extrinsic,rnd]", "reward_signal.rnd.hidden=[4]"]
    before, generator = contents(train("run", *overrides).path), torch.get_rng_state()
    opened = longrein.open("run")
    assert torch.equal(generator, torch.get_rng_state())
    unlogged = {"logged", "generators", "_calls", "_last_fit"}  # A run without a directory never writes its log.
    expected, found = (
        {place: bits for place, bits in stored_bits(each).items() if not unlogged & {*place}}
        for each in (trained(*overrides), opened)
    )
    assert found == expected and opened.clock.step == 120
    opened.agent.update(opened.signals.label(opened.buffer.sample()))
    assert contents(Path("run").resolve()) == before


@pytest.mark.parametrize("action", ["discrete", "multi-discrete"])
def test_probabilities_are_those_with_which_the_policy_samples(action):
    train("run", *small("ppo"), *probe("Noise", action=action), "agent.lr=0.03", *QUICK)
    policy, shown = longrein.load("run"), np.float32([0.5, -1, 0.2])
    draws = policy.network.sample(torch.tensor(shown).repeat(20_000, 1), np.random.default_rng(0)).reshape(20_000, -1)
    shares = np.concatenate([np.bincount(column) / 20_000 for column in draws.T])
    np.testing.assert_allclose(policy.probabilities(shown), shares, atol=0.012)
    assert np.ptp(shares) > 0.1


@pytest.mark.parametrize("agent", ["a2c", "dqn"])
def test_a_value_is_in_the_envs_units(agent):
    """The env pays 1, 2 and 3. Rewards and observations are normalised."""
    own = ["buffer.updates=2", "agent.target_every=5", "agent.hidden=[32]"] if agent == "dqn" else ["buffer.length=3"]
    settings = ["steps=900", "agent.lr=linear(0.03,0)", "reward_signal.extrinsic.gamma=0.5", *own, *QUICK]
    train("run", *small(agent), *probe("Counter"), *settings, "reward_signal.extrinsic.normalize=true")
    values = [longrein.load("run").value(np.float32([shown])) for shown in range(3)]
    assert values == pytest.approx([1 + 2 / 2 + 3 / 4, 2 + 3 / 2, 3], abs=0.1)


def test_a_batch_gives_what_one_policy_for_each_env_gives():
    memory = ["network.memory=gru", "network.memory_size=4", "network.memory_inputs=[action,reward]", "env.history=2"]
    train("run", *small("a2c"), *probe("Noise", action="continuous"), *memory, *QUICK)
    batched, singles, rng = longrein.load("run"), [longrein.load("run") for _ in range(3)], np.random.default_rng(0)
    for _ in range(12):
        shown, rewards, ended = rng.uniform(-1, 1, (3, 3)).astype(np.float32), rng.normal(size=3), rng.random(3) < 0.3
        batched.reset(ended)
        for policy in np.array(singles)[ended]:
            policy.reset()
        singles[0].value(-shown[0], 9.0)  # It leaves no trace in the memory.
        expected = [policy.act(*each) for policy, *each in zip(singles, shown, rewards, strict=True)]
        np.testing.assert_allclose(batched.act_batch(shown, rewards), expected, atol=1e-5)


def test_what_a_policy_does_not_know_is_refused():
    train("run", *small("reinforce"), *probe("Noise", action="continuous"), *QUICK)
    with pytest.raises(longrein.LongreinError, match="Only discrete actions"):
        longrein.load("run").probabilities(np.zeros(3, np.float32))
    with pytest.raises(longrein.LongreinError, match="learns no values"):
        longrein.load("run").value(np.zeros(3, np.float32))
