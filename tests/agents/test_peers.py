"""With the same weights, batches and noise, our agents take the steps that Stable-Baselines3's take."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from papers import GAMMA, ROWS, made, random_batch, single
from stable_baselines3.common.logger import Logger

from longrein import agents

OURS = {"lr": 1e-3, "hidden": (8,), "activation": "tanh"}


def peer(cls, agent, **options):
    env = gymnasium.Env()
    env.observation_space, env.action_space = agent.context.spaces.observation, agent.context.spaces.action
    network = {"net_arch": [8], "activation_fn": torch.nn.Tanh}
    model = cls("MlpPolicy", env, learning_rate=1e-3, gamma=GAMMA, policy_kwargs=network, device="cpu", **options)
    model.set_logger(Logger(None, []))
    return model


def pairs(ours, *theirs):
    return list(zip(ours.parameters(), (weight for part in theirs for weight in part.parameters()), strict=True))


def critic_pairs(ours, theirs):
    return [
        pair
        for index, network in enumerate(theirs.q_networks)
        for weight, bias, layer in zip(ours.weights, ours.biases, network[::2], strict=True)
        for pair in ((weight[index].T, layer.weight), (bias[index, 0], layer.bias))
    ]


def share(weights):
    for ours, theirs in weights:
        theirs.data.copy_(ours.data)


def assert_agree(weights, start):
    assert max((ours - before).abs().max() for (ours, _), before in zip(weights, start, strict=True)) > 0.02
    torch.testing.assert_close(*zip(*weights, strict=True), atol=2e-5, rtol=0)


def compare_on_replay(agent, model, weights, kind, after=lambda: None):
    share(weights)
    rng, start = np.random.default_rng(0), [ours.clone() for ours, _ in weights]
    for update in range(300):
        batch = single(random_batch(rng, kind))
        sample = SimpleNamespace(
            observations=batch.observation[:, 0],
            actions=batch.action.view(ROWS, -1),
            next_observations=batch.next_observation[:, 0],
            dones=batch.terminated.float(),
            rewards=batch.reward,
            discounts=None,
        )
        model.replay_buffer.sample = lambda *_, sample=sample, **__: sample
        torch.manual_seed(update)
        model.train(gradient_steps=1, batch_size=ROWS)
        after()
        torch.manual_seed(update)
        draws = [torch.randn(ROWS, 2) for _ in range(1 + isinstance(agent, agents.SAC))]
        agent.noise = lambda *_, draws=draws: draws.pop()  # Their SAC draws for the actor first, and ours last.
        agent.update(batch)
    assert_agree(weights, start)


def test_sac():
    agent = made(agents.SAC, "continuous", **OURS, tau=0.05)
    model = peer(sb3.SAC, agent, tau=0.05, buffer_size=1)
    first, last = agent.policy.head.layers
    weights = [*pairs(first, model.actor.latent_pi), (agent.log_temperature.view(1), model.log_ent_coef)]
    for rows, layer in ((slice(2), model.actor.mu), (slice(2, 4), model.actor.log_std)):
        weights += [(last.weight[rows], layer.weight), (last.bias[rows], layer.bias)]
    weights += critic_pairs(agent.critics, model.critic) + critic_pairs(
        agent.target_critics.network, model.critic_target
    )
    compare_on_replay(agent, model, weights, "continuous")


@pytest.mark.parametrize(
    ("cls", "options"), [(sb3.TD3, {}), (sb3.DDPG, {"critics": 1, "policy_delay": 1, "target_noise": 0})]
)
def test_td3_and_ddpg(cls, options):
    agent = made(agents.TD3, "continuous", **OURS, tau=0.05, **options)
    model = peer(cls, agent, tau=0.05, buffer_size=1)
    weights = pairs(agent.policy.head, model.actor) + pairs(agent.target_actor, model.actor_target)
    weights += critic_pairs(agent.critics, model.critic) + critic_pairs(
        agent.target_critics.network, model.critic_target
    )
    compare_on_replay(agent, model, weights, "continuous")


def test_dqn():
    agent = made(agents.DQN, "discrete", **OURS, target_every=7, max_grad_norm=0.3)
    model = peer(sb3.DQN, agent, target_update_interval=7, max_grad_norm=0.3, buffer_size=1)
    weights = pairs(agent.policy, model.q_net) + pairs(agent.target_head, model.q_net_target)
    compare_on_replay(agent, model, weights, "discrete", after=model._on_step)


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
@pytest.mark.parametrize("name", ["PPO", "A2C"])
def test_ppo_and_a2c(name, kind):
    """Their PPO standardises advantages by minibatch, so here it is given ours: over the rollout."""
    ours, theirs = ({"epochs": 3, "clip": 0.01}, {"n_epochs": 3, "clip_range": 0.01, "batch_size": 24})
    ours, theirs = (ours, theirs) if name == "PPO" else ({}, {"use_rms_prop": False})
    agent = made(getattr(agents, name), kind, **OURS, gae_lambda=0.9, entropy_bonus=0.1, **ours)
    model = peer(
        getattr(sb3, name), agent, n_steps=24, gae_lambda=0.9, ent_coef=0.1, normalize_advantage=False, **theirs
    )
    policy, rollout, rng = model.policy, model.rollout_buffer, np.random.default_rng(0)
    weights = pairs(agent.policy.head, policy.mlp_extractor.policy_net, policy.action_net)
    weights += pairs(agent.critic, policy.mlp_extractor.value_net, policy.value_net)
    weights += [(agent.policy.distribution.log_std, policy.log_std)] if kind == "continuous" else []
    share(weights)
    start = [weight.clone() for weight, _ in weights]
    for _ in range(60):
        batch = single(random_batch(rng, kind, "rollout"))
        batch = batch._make(field.flatten(0, 1)[None] if torch.is_tensor(field) else field for field in batch)
        batch.next_observation[0, :-1], batch.truncated[:] = batch.observation[0, 1:], False
        rollout.reset()
        with torch.no_grad():
            values, log_probs, _ = policy.evaluate_actions(batch.observation[0], batch.action[0])
            for t in range(24):
                fields = (field[:, t].numpy() for field in (batch.observation, batch.action, batch.reward))
                rollout.add(*fields, bool(t and batch.terminated[0, t - 1]), values[t], log_probs[t])
            last = policy.predict_values(batch.next_observation[:, -1])
        rollout.compute_returns_and_advantage(last, batch.terminated[:, -1].numpy())
        if name == "PPO":
            rollout.advantages = (rollout.advantages - rollout.advantages.mean()) / rollout.advantages.std()
        model.train()
        agent.update(batch)
    assert_agree(weights, start)
