"""The `network` group and the agents' optimisers, with everything that they must go with."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    AGENTS,
    ON_POLICY,
    assert_resumes_in_memory,
    cli,
    kind_for,
    probe,
    small,
    train,
    trained,
    weights,
)

import longrein
from longrein.store.directory import RunDirectory

EVERYTHING = ["network=residual", "network.norm=layer", "network.dropout=0.1", "network.encoder=methods.Dense"]
ADAM = "agent.optimizer={_target_:torch.optim.AdamW,weight_decay:0}"


def assert_trains_and_loads(overrides):
    result = cli("train", *overrides, "hydra.run.dir=run")
    assert result.code == 0 and "No optimiser" not in result.err, result.err
    assert longrein.load("run").evaluate().returns.mean() == RunDirectory("run").summary()["eval_return"]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_takes_the_group_and_loads(agent, setting):
    own = ["network.dropout=0"] if agent == "reinforce" else ["network.norm=batch"] * (agent not in ON_POLICY)
    critics = ["agent.critic_hidden=[5,6]", "agent.critic_lr=1e-2"] * (agent not in ("reinforce", "dqn", "bc", "dt"))
    overrides = [*setting(agent, steps=48), *EVERYTHING, *own, *critics, "agent.optimizer=torch.optim.RMSprop"]
    assert_trains_and_loads(overrides)


@pytest.mark.parametrize("exploration", ["noisy_net", "parameter_noise"])
@pytest.mark.parametrize("agent", ["dqn", "td3"])
@pytest.mark.parametrize("network", ["network.norm=batch", "network._target_=methods.Gated network.dropout=0.1"])
def test_noise_in_the_weights_works_with_any_network(agent, exploration, network, setting):
    overrides = [*setting(agent, steps=48), *network.split(), "network.encoder=methods.Noisy"]
    overrides.append(f"exploration={exploration}")
    assert_trains_and_loads(overrides)
    run, shown = assert_resumes_in_memory(*overrides, stop=30), torch.ones(2, 3)
    policy = run.agent.policy
    if exploration == "noisy_net":
        hidden = next(layer for layer in policy.head.modules() if isinstance(layer, torch.nn.Linear))
        assert hidden.training and hidden.noise.any()
    before = {name: value.clone() for name, value in run.agent.learned_tensors().items()}
    assert np.array_equal(*(run.exploration.act(policy, shown, deterministic=True) for _ in range(2)))
    run.source.step()
    torch.testing.assert_close(run.agent.learned_tensors(), before, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "observation", "extra"),
    [("sac", "vector", " ".join([*EVERYTHING, "network.norm=batch"])), ("dqn", "dict", "network.encoder=impala")],
)
def test_onnx(agent, observation, extra):
    train(
        "run", *small(agent, steps=40), *probe("Noise", observation=observation, action=kind_for(agent)), *extra.split()
    )
    result = cli("export", "run", "--onnx", "policy.onnx")  # which compares the two
    assert result.code == 0 and onnxruntime.InferenceSession("policy.onnx").get_outputs(), result.err


def test_ppo_learns_from_the_policy_that_acted_also_with_dropout(setting):
    run = trained(*setting("ppo"), "network.dropout=0.5", "agent.lr=0")
    assert run.agent.metrics()["approx_kl"] == pytest.approx(0, abs=1e-7)
    assert not torch.equal(*(run.agent.critic(torch.ones(9, 3)) for _ in range(2)))


def test_a_batch_norm_learns_from_the_critics_own_batches_and_its_target_follows(setting):
    agent = trained(*setting("sac"), "network.norm=batch", "agent.tau=1").agent
    norm, twin = (net.members[0].layers[0][1].module for net in (agent.critics, agent.target_critics.network))
    assert norm.num_batches_tracked == agent.updates and norm.running_mean.any()
    torch.testing.assert_close(twin.state_dict(), norm.state_dict())


@pytest.mark.parametrize(("encoder", "size"), [("auto", 128), ("cnn", 128), ("impala", 256), ("flat", 192)])
def test_the_stock_encoders(encoder, size):
    run = trained(*small("a2c", steps=20), *probe("Noise", observation="image"), f"network.encoder={encoder}")
    assert run.agent.policy.encoder.size == size and run.agent.updates


def test_a_users_encoder_gets_floats_in_the_shape_of_the_observation():
    encoder = trained(
        *small("dqn", steps=30), *probe("Noise", observation="dict"), "network.encoder=methods.Joined"
    ).agent.policy.encoder
    view = torch.arange(192, dtype=torch.uint8).view(1, 8, 8, 3)
    encoder({"view": view, "rest": (torch.tensor([1]), torch.ones(1, 2))})
    own = encoder.own.module
    assert own.space["view"].shape == (3, 8, 8) and own.seen["rest"][0].tolist() == [[0, 1]]
    torch.testing.assert_close(own.seen["view"], view.permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize("agent", ["a2c", "vpg", "ppo", "td3", "sac", "iql"])
@pytest.mark.parametrize("optimizer", [[], [ADAM]])
def test_actor_and_critic_each_have_their_own_rate(agent, optimizer, setting):
    overrides = [*setting(agent, steps=48), "agent.critic_hidden=[3]", *optimizer]

    def parts(run):
        critic = next(
            getattr(run.agent, name) for name in ("critic", "critics", "baseline") if hasattr(run.agent, name)
        )
        return weights(run.agent.policy), weights(critic)

    start = parts(longrein.build(overrides))
    for rates, moved in [((0, 0.1), [False, True]), ((0.1, 0), [True, False])]:
        end = parts(trained(*overrides, f"agent.lr={rates[0]}", f"agent.critic_lr={rates[1]}"))
        assert [not torch.equal(*pair) for pair in zip(start, end, strict=True)] == moved


def test_pytorchs_adam_with_a_schedule_learns_what_ours_does(setting):
    overrides = [*setting("sac"), "agent.lr=cosine(1e-2,0)", "agent.critic_lr=linear(1e-3,1e-2)"]
    torch.testing.assert_close(
        *(trained(*overrides, *own).agent.learned_tensors() for own in ([], [ADAM])), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("agent", "overrides", "message"),
    [
        ("ppo", "network.norm=batch", "Fix: network.norm=none"),
        ("ppo", "network.encoder=methods.Noisy", "rules out the BatchNorm1d"),
        ("reinforce", "network.dropout=0.1", "network.dropout=0.1 would have no effect"),
        ("dqn", "network.norm=layer agent.hidden=[]", "network.norm=layer would have no effect"),
        ("dqn", "network._target_=methods.Bare network.norm=layer", "network.norm=layer would have no effect"),
        ("dqn", "network.dropout=1", "less than 1"),
        ("dqn", "network.encoder=cnn", "needs an image"),
        ("dqn", "network.encoder=resnet", "should be auto, flat, cnn, impala"),
        ("dqn", "network.encoder=methods.Absent", "cannot be imported"),
        ("dqn", "network.encoder=methods.Unflat", "must return [batch, features]"),
        ("dqn", "network.encoder={_target_:methods.Dense,depth:3}", "depth"),
        ("dqn", "agent.critic_lr=0.1", "is not a key"),
        ("vpg", "agent.critic_lr=0.1 agent.baseline_lr=0.2", "both set"),
        ("dqn", "agent.optimizer=torch.optim.LBFGS", "LBFGS cannot take a plain step"),
        ("dqn", "agent.optimizer={_target_:torch.optim.SGD,lr:0.1}", "from agent.lr"),
        ("dqn", "agent.optimizer._target_=torch.optim.SGD agent.optimizer.momentun=0.9", "momentun"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(agent, overrides, message, setting, tmp_path):
    result = cli("train", *setting(agent), *overrides.split(), "hydra.run.dir=run")
    assert result.code == 2 and message in result.err and not (tmp_path / "run").exists()
