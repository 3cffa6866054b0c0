"""After `init`, a network means what it did, or its layers are said to be new."""

import numpy as np
import pytest
import torch
from helpers import cli, probe, small, train
from riddles import PPO, SMALL, riddle

import longrein
from longrein.store import tensor_files

RAW = "agent.normalize_observations=false"  # Statistics would move on in the new run.
LEARN = [*PPO, *riddle("Parts"), "steps=128", "agent.lr=3e-3", "agent.epochs=4", RAW]
REPLAY = [
    *SMALL,
    *riddle("Parts"),
    "steps=200",
    "buffer.warmup=64",
    "buffer.batch_size=16",
    "buffer.train_every=2",
    RAW,
]
DQN = [*REPLAY, "agent=dqn", "agent.lr=1e-2"]
C51 = [*DQN, "agent.value_head=categorical"]
MEMORY = [*LEARN, "network.memory=gru", "network.memory_size=4", "network.memory_span=4"]
NORMALIZE = "agent.normalize_observations=true"
STILL = ["agent.lr=1e-12", "steps=32", "seed=1"]


def behaviour(run, mass=None):
    """Outputs on fixed observations: action values, logits, or actions in the env's scale."""
    policy, rng, found = longrein.load(run), np.random.default_rng(5), []
    player, network = policy.player(50), policy.network
    for _ in range(3):
        shown = {key: np.float32(rng.uniform(0, 1, (50, 2))) for key in ("left", "right", "extra")}
        shown = {key: shown[key] if mass is None else shown[key] * [1, 0] + [0, mass] for key in policy.spaces.layout}
        player.act({key: np.float32(part) for key, part in shown.items()})
        inputs, actions = player.inputs, policy.spaces.actions
        with torch.no_grad():
            if actions.kind == "continuous":
                found.append(actions.to_env(actions.to_stored(network.act(inputs))))
            else:
                found.append(network.values(inputs) if "dqn" in run else network.head(network.encoder(inputs)))
        player.record(
            actions.to_env(actions.to_stored(actions.uniform(np.random.default_rng(0), 50))), rng.normal(size=50)
        )
    return np.concatenate(found)


def warm_start(old, change):
    name = "dqn" if "agent=dqn" in old else "run"
    train(f"old_{name}", *old)
    result = cli("train", *old, *STILL, *change, f"init=old_{name}", f"hydra.run.dir=new_{name}")
    assert result.code == 0, result.err
    return f"old_{name}", f"new_{name}", result.err


@pytest.mark.parametrize(
    ("old", "change", "tolerance"),
    [
        (LEARN, ["env.kwargs.keys=[right,left]"], 1e-4),
        ([*DQN, NORMALIZE], ["env.kwargs.keys=[right,left]", "buffer.warmup=999"], 1e-4),
        (LEARN, ["env.kwargs.keys=[extra,right,left]"], 1e-4),
        ([*LEARN, NORMALIZE], ["agent.normalize_observations=false"], 1e-4),
        (DQN, [NORMALIZE], 1e-4),
        (MEMORY, ["network.memory_inputs=[action,reward]"], 1e-4),
        (MEMORY, ["env.kwargs.keys=[right,left]"], 1e-4),
        ([*LEARN, "env.kwargs.most=1"], ["env.kwargs.most=10"], 0.02),
        ([*REPLAY, "agent=td3", "env.kwargs.most=1"], ["env.kwargs.most=3"], 0.05),
        (C51, ["agent.support=[-100,100]"], 0.05),
        (C51, ["agent.value_head=quantile"], 0.05),
    ],
)
def test_what_the_weights_mean_is_carried_over(old, change, tolerance):
    before, after, said = warm_start(old, change)
    before, after = behaviour(before), behaviour(after)
    assert np.linalg.norm(after - before) <= tolerance * np.linalg.norm(before)
    assert "Adapted" in said and "policy.head" not in said.partition("Left as new")[2]


def test_an_entry_that_was_constant_does_not_move_the_policy_as_statistics_change():
    before, after, _ = warm_start([*LEARN, NORMALIZE, "env.kwargs.mass=1", "steps=512"], ["env.kwargs.mass=1.1"])
    before, after = behaviour(before, 1.1), behaviour(after, 1.1)
    assert np.linalg.norm(after - before) <= 0.02 * np.linalg.norm(before)


def test_critics_and_the_spread_follow_wider_actions():
    train("sac", *REPLAY, "agent=sac", "env.kwargs.most=1")
    values, features = [], torch.rand(9, 4)
    for most in (1, 4):
        agent = longrein.build([*REPLAY, "agent=sac", f"env.kwargs.most={most}", "init=sac"]).agent
        values.append(agent.critics(features, torch.linspace(-1, 1, 9)[:, None] / most))
    torch.testing.assert_close(*values)
    train("ppo", *LEARN, "env.kwargs.most=1")
    narrow, wide = (longrein.build([*LEARN, f"env.kwargs.most={most}", "init=ppo"]).agent.policy for most in (1, 4))
    torch.testing.assert_close(narrow.distribution.log_std.exp(), 4 * wide.distribution.log_std.exp())


@pytest.mark.parametrize(
    ("old", "change", "left"),
    [
        ([*LEARN, "network.norm=layer"], ["network.norm=none"], "policy.head.layers.1"),
        (LEARN, ["network.norm=layer"], "policy.head.layers.1"),
        (LEARN, ["agent.activation=relu"], "policy.head.layers.1"),
        (LEARN, ["env.kwargs.keys=[left,extra]"], "policy.head.layers.0"),
        ([*MEMORY, "env.kwargs.most=1"], ["network.memory_inputs=[reward]"], "policy.encoder.cell.inputs"),
    ],
)
def test_what_cannot_be_carried_over_is_left_as_new_and_named(old, change, left):
    _, new, said = warm_start(old, change)
    assert left in said.partition("Left as new")[2]
    fresh, loaded = longrein.build([*old, *STILL, *change]).agent.policy, longrein.load(new).network
    layer = left.removeprefix("policy.")
    torch.testing.assert_close(loaded.get_submodule(layer).weight, fresh.get_submodule(layer).weight)


@pytest.fixture(scope="module")
def offline(experience):
    env = probe("Noise", action="continuous")
    return lambda agent: [*small(agent, steps=40), *env, f"dataset={experience(*env)}"]


@pytest.mark.parametrize("change", [[], ["agent.target_return=500"], ["buffer.length=5"]])
def test_a_transformer_keeps_what_a_return_means(change, offline):
    old = longrein.load(train("old", *offline("dt")).path).network
    new = longrein.build([*offline("dt"), *change, "init=old"]).agent.policy
    torch.testing.assert_close(dict(new.named_parameters()), dict(old.named_parameters()), rtol=0, atol=0)


@pytest.mark.parametrize(("old", "new"), [("bc", "dt"), ("dt", "bc")])
def test_networks_of_another_kind_are_refused_or_named(old, new, offline):
    train("old", *offline(old))
    result = cli("train", *offline(new), "init=old", "hydra.run.dir=new")
    assert "No layer of init=" in result.err or "Left as new" in result.err


def test_a_users_network_with_inputs_of_its_own_is_taken_by_name():
    overrides = [*LEARN, "agent._target_=riddles.OwnValues"]
    train("old", *overrides)
    assert "value has inputs of its own" in cli("train", *overrides, "init=old", "hydra.run.dir=new").err


def test_parts_of_an_action_may_change_their_sizes():
    overrides = [*PPO, *MEMORY[-3:], "steps=32", "network.memory_inputs=[action]"]
    train("old", *overrides, *riddle("Dials", sizes=[2, 3]))
    result = cli("train", *overrides, *riddle("Dials", sizes=[3, 2]), "init=old", "hydra.run.dir=new")
    assert result.code == 0 and "Left as new" in result.err


def test_action_values_are_not_taken_for_other_actions():
    overrides = [*SMALL, "agent=dqn", "steps=32", "buffer.warmup=16", "buffer.batch_size=8"]
    train("old", *overrides, *riddle("Dials"))
    result = cli("train", *overrides, *riddle("Dials", start=-1), "init=old", "hydra.run.dir=new")
    assert result.code == 0 and "Left as new: policy.head" in result.err


def test_a_clipped_policy_is_kept_under_a_tanh_and_the_difference_is_said(offline):
    run = train("old", *offline("iql"))
    network = longrein.load("old").network
    with torch.no_grad():
        outputs = network.head(network.encoder(torch.randn(500, 3, generator=torch.Generator().manual_seed(0))))
    for path in (run.policy_file, run.checkpoint_file):
        saved = tensor_files.load(path)
        policy = saved["policy"] if "policy" in saved else saved["experiment"]["agent"]["policy"]
        policy["head.layers.1.weight"] /= outputs.std()  # A third of its actions are then clipped.
        policy["head.layers.1.bias"] = (policy["head.layers.1.bias"] - outputs.mean()) / outputs.std()
        tensor_files.save(path, saved)
    overrides = [*small("sac", steps=20), *probe("Noise", action="continuous"), "agent.activation=relu", "init=old"]
    said = cli("train", *overrides).err
    assert "its actions differ from the old ones by" in said and "policy.head" not in said.partition("Left as new")[2]
