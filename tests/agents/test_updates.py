"""What one update computes."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import context, probe, small, trained, weights, window

import longrein
from longrein.actor import Actor
from longrein.agents import DQN, SAC, TD3
from longrein.buffers import Segment
from longrein.core.heads import Heads
from longrein.core.minibatches import minibatches


def constant(layer, values):
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor(values))


@pytest.mark.parametrize(("double", "target"), [(False, 1 + 0.5 * 8), (True, 1 + 0.5 * 2)])
def test_double_dqn_chooses_with_one_network_and_values_with_the_other(double, target):
    agent = DQN(context(heads=Heads([0.5])), hidden=(), double=double)
    constant(agent.policy.head.mlp.layers[0], [1.0, 0])
    constant(agent.target_head.network.mlp.layers[0], [2.0, 8])
    assert agent.step(window([1]))[2].item() == target


def test_dueling_centres_the_advantages():
    agent = DQN(context(), hidden=(), dueling=True)
    constant(agent.policy.head.mlp.layers[0], [10.0, 1, 5])
    assert agent.policy.values(torch.zeros(1, 1)).tolist() == [[8, 12]]


def test_target_noise_is_scaled_and_differs_between_rows():
    agent = TD3(context(action=Box(-2, 2, (1,))), hidden=(), target_noise=0.2, target_noise_clip=9)
    constant(agent.target_actor.network.layers[0], [0.0])
    actions = agent.next_action(torch.zeros(8000, 1), agent.noise(8000, 1))
    assert agent.context.spaces.actions.to_stored(actions.numpy()).std() == pytest.approx(0.4, rel=0.04)


def test_sac_counts_entropy_once_whatever_the_strengths():
    heads = Heads([0.5, 0.5], [4, 0.25])
    agent = SAC(context(action=Box(-1, 1, (1,)), heads=heads), hidden=(), initial_temperature=3)
    constant(agent.policy.head.layers[0], [0.0, 0])
    for weight in agent.target_critics.parameters():
        weight.zero_()
    target = agent.critic_step(window([[0, 0]])._replace(action=torch.zeros(1, 1, 1)), torch.zeros(1, 1), None)[2]
    assert heads.combine(target).item() == pytest.approx(0.5 * 3 * 0.5 * math.log(2 * math.pi))


@pytest.mark.parametrize("agent", ["dqn", "ddpg", "td3", "sac", "td3_bc", "iql"])
def test_a_row_of_importance_zero_teaches_the_critic_nothing(agent, setting):
    learned = []
    for reward in (0.0, 0.5):
        run = trained(*setting(agent, buffer="prioritized", steps=24))
        batch = run.buffer.sample()
        batch.weight[0], batch.reward[0] = 0, reward
        assert run.agent.update(run.signals.label(batch)).td_error.shape == (8,)
        learned.append(weights(getattr(run.agent, "critics", run.agent.policy)))
    assert torch.equal(*learned)


def test_minibatches_cover_each_real_step_once_whatever_their_size():
    mask = torch.tensor([[True] * 4 + [False], [True] * 3 + [False] * 2])
    batches = list(minibatches(DQN(context()), mask, size=3, epochs=1))
    assert sorted(torch.cat([rows[share > 0] for rows, share in batches]).tolist()) == [0, 1, 2, 3, 5, 6, 7]
    assert [(len(rows), share.sum().item()) for rows, share in batches] == [(3, 1)] * 3


def test_ppo_updates_on_the_inputs_that_it_acted_on():
    run = trained(*small("ppo"), *probe("Counter"), "agent.normalize_observations=true", "agent.lr=0")
    assert run.agent.metrics()["approx_kl"] == pytest.approx(0, abs=1e-7)
    assert run.agent.policy.encoder.parts[0].normalizer.mean.item() == pytest.approx(1, rel=1e-12)


def by_name(batch):
    return batch._asdict() | batch.columns


@pytest.mark.parametrize("action", ["discrete", "continuous"])
def test_the_transformer_acts_on_the_segments_that_it_learns_from(action, setting):
    env = probe("Counter", length=5, action=action)
    run = longrein.build([*setting("dt", env), "agent.target_return=15"])
    player = longrein.build([*small("dqn" if action == "discrete" else "td3"), *env, "env.num_envs=1"]).source
    actor, buffer = Actor(run.agent.context, run.agent.policy), Segment(player.context, length=3, capacity=20)
    seen, carry = [], actor.memory.start(1)
    for _ in range(10):
        decision = actor.act(carry, player.observation, run.agent.policy.act)
        seen.append(decision.inputs)
        buffer.add(step := player.step())
        carry = actor.forget(actor.remember(decision.carry, step.env_action, step.env_reward), step.done)
    for index, inputs in enumerate(seen):
        segment = by_name(buffer.segments(*np.array(divmod(index, 5))[:, None]))
        for name in ("observation", "return_to_go", "time", "mask"):
            assert inputs[name].tolist() == segment[name].tolist(), name
        known = inputs["mask"][0, :-1]
        torch.testing.assert_close(inputs["action"][0, :-1][known], segment["action"][0, :-1][known])
        torch.testing.assert_close(run.agent.policy(inputs), run.agent.policy(segment))


@pytest.mark.parametrize("evaluating", [False, True])
def test_neither_later_tokens_nor_padding_change_an_output(evaluating, setting):
    run = trained(*setting("dt", probe("Counter", length=5, action="continuous"), steps=8))
    policy, segment = (
        run.agent.policy.train(not evaluating),
        by_name(run.buffer.segments(np.array([0]), np.array([1]))),
    )
    assert segment["mask"].tolist() == [[False, True, True]]
    with torch.set_grad_enabled(not evaluating):
        before = policy.outputs(segment)
        for name in ("observation", "action", "return_to_go"):
            segment[name][0, [0, 2]] += 0.5
        segment["action"][0, 1] -= 0.5
        after = policy.outputs(segment)
    assert before.isfinite().all() and torch.equal(before[0, 1], after[0, 1])
    assert not torch.equal(before[0, 2], after[0, 2])


def test_the_transformers_loss_counts_real_steps_alone(setting):
    run = trained(*setting("dt", steps=8), "agent.dropout=0")
    segment = run.buffer.segments(np.array([0]), np.array([1]))
    logits = run.agent.policy.outputs(by_name(segment))[0, 1:]
    torch.testing.assert_close(
        run.agent.step(segment)["loss"], torch.nn.functional.cross_entropy(logits, segment.action[0, 1:])
    )
