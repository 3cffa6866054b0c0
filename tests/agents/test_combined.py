"""The agents that are files over shared options, and those options. tests/papers.py pins their updates, and
tests/compiler/test_compiled.py compares them compiled and eager."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import (
    COMBINED,
    checked,
    cli,
    context,
    kind_for,
    probe,
    train,
    trained,
)
from torch import nn

from longrein import ConfigError
from longrein.core.heads import Heads
from longrein.exploration import Pink
from longrein.networks.norms import BatchRenorm
from longrein.networks.value_heads import Categorical, Quantile


@pytest.mark.parametrize("agent", COMBINED)
def test_each_learns(agent):
    own = ["steps=2048", "buffer.length=8", "env.num_envs=16", "agent.batch_size=64"]
    if agent != "pqn":
        own = [
            "steps=600",
            "buffer.batch_size=32",
            "buffer.warmup=200",
            "exploration.random_steps=300",
            "buffer.updates=1",
        ]
        own += [
            "buffer.train_every=1",
            "agent.target_every=20" if kind_for(agent) == "discrete" else "agent.initial_temperature=0.02",
        ]
        own += ["agent.tau=0.1"] * (agent in ("tqc", "droq", "xqc")) + ["network.norm_momentum=0.1"] * (
            agent in ("crossq", "xqc")
        )
    shared = [
        f"agent={agent}",
        "agent.hidden=[32]" if agent != "xqc" else "agent.hidden=[32,32]",
        "agent.lr=linear(2e-2,0)",
        "eval.every=0",
        "eval.episodes=8",
        "device=cpu",
    ]
    assert train("run", *shared, *own, *probe("Cue", action=kind_for(agent))).summary()["eval_return"] > 0.9


@pytest.mark.parametrize(
    ("reward", "discount", "mass"),
    [(1, 1, [0, 0, 0, 0, 1]), (0, 0, [0, 0, 1, 0, 0]), (0.25, 0.5, [0, 0, 0.25, 0.75, 0]), (-9, 1, [1, 0, 0, 0, 0])],
)
def test_a_categorical_target_keeps_its_mass_on_an_atom_and_off_the_support(reward, discount, mass):
    head, certain = Categorical(Heads(), 5, (-2, 2)), torch.tensor([[0, 0, 0, 1.0, 0]]).log()
    target = head.target(certain, torch.full((1, 1), float(reward)), torch.full((1, 1), float(discount)))
    assert target.flatten().tolist() == mass and head.metrics(target)["edge_mass"] == mass[0] + mass[-1]


def test_each_signal_has_its_own_distribution_and_a_critic_is_chosen_on_their_weighted_means():
    heads = Heads([0.9, 0.5], [1.0, 0.1])
    quantiles, outputs = Quantile(heads, 2), torch.tensor([[[1.0, 3, 0, 20]], [[2, 3, 0, 2]]])
    assert quantiles.pessimistic(outputs).tolist() == [[2, 3, 0, 2]]  # 2.5 + 0.1 is below 2 + 1
    assert quantiles.pooled(outputs, 1).tolist() == [[1, 2, 0, 0]]
    assert Categorical(heads, 3, [(0, 2), (0, 10)]).mean(torch.zeros(1, 12)).tolist() == [pytest.approx([1, 5, 1, 5])]


def test_batch_renorm_uses_the_running_statistics_once_it_is_warm():
    x, norm = torch.tensor([[1.0], [2], [6]]), BatchRenorm(1)
    torch.testing.assert_close(norm(x), nn.BatchNorm1d(1)(x))
    norm.num_batches_tracked.fill_(norm.warmup)
    expected = (x - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
    torch.testing.assert_close(norm(x), expected)


def test_droq_drops_units_of_its_target_critics_and_none_of_its_actor(setting):
    run = trained(*setting("droq", steps=30), "network.dropout=0.5")
    agent, pair = run.agent, (torch.ones(4, 3), torch.ones(4, 1))
    first, second = (agent._critic_outputs(pair, pair)[1] for _ in range(2))
    assert not torch.equal(first, second)
    assert not [part for part in agent.policy.modules() if isinstance(part, (nn.Dropout, nn.LayerNorm))]


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_coloured_noise_has_unit_variance_and_its_exponent(exponent):
    noise = Pink(context(action=Box(-1, 1, (2,)), num_envs=400), exponent=exponent, length=128)
    drawn = np.stack([noise._next() for _ in range(128)])
    power = (np.abs(np.fft.rfft(drawn, axis=0)) ** 2).mean((1, 2))
    assert drawn.var() == pytest.approx(1, abs=0.06)
    assert np.polyfit(np.log(np.arange(1, 64)), np.log(power[1:64]), 1)[0] == pytest.approx(-exponent, abs=0.03)


def test_only_the_env_whose_episode_ended_draws_new_noise():
    noise = Pink(context(action=Box(-1, 1, (1,)), num_envs=2), length=8)
    noise._next()
    before = noise.signal.copy()
    noise.reset(np.array([True, False]))
    assert (noise._next() == before[:, 1]).ravel().tolist() == [False, True] and noise.used.tolist() == [1, 2]


@pytest.mark.parametrize(
    "ablation",
    [
        "xqc network.norm=layer",
        "xqc agent.value_head=scalar",
        "crossq agent.tau=0.01",
        "qr_dqn agent.value_head=scalar",
    ],
)
def test_an_ablation_is_one_override(ablation):
    agent, override = ablation.split()
    assert cli("train", f"agent={agent}", override, "--cfg", "job").code == 0


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("agent=dqn agent.atoms=5", "no use for atoms"),
        ("agent=qr_dqn agent.support=[0,1]", "no use for support"),
        ("agent=rainbow agent.support=[1,0]", "lowest, highest"),
        ("agent=xqc agent.support=[[0,1],[0,2]]", "2 pairs for 1"),
        ("agent=sac agent.dropped_quantiles=1", "needs value_head=quantile"),
        ("agent=sac agent.critic_subset=3", "exceeds"),
        ("agent=crossq agent.optimizer=torch.optim.Adam", "beta1"),
        ("network.norm_momentum=0.5", "a batch norm's"),
        ("network.norm=renorm", "off-policy"),
        ("agent=dqn network.regularize=critics network.norm=layer", "no effect"),
        ("agent=td3 exploration=pink exploration.sigma=null", "stochastic policy"),
        ("agent=pqn buffer=replay", "fresh"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        checked(overrides.split())
