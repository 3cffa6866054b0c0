"""Defaults that follow the env's spaces and the number of envs."""

import pytest
import torch
from gymnasium.spaces import Box
from helpers import checked, cli, probe, small, train, trained
from untuned import rescaled, untuned

import longrein
from longrein.assembly.env_check import wide_bounds
from longrein.core import schedules
from longrein.core.spaces import Spaces


@pytest.mark.parametrize(
    ("agent", "envs", "expected"),
    [("td3", 1, 1), ("td3", 16, 16), ("td3", 256, 16), ("dqn", 4, 1), ("dqn", 1024, 16), ("droq", 64, 80)],
)
def test_many_envs_do_not_multiply_the_updates(agent, envs, expected):
    buffer = checked([f"agent={agent}", "tuned=null", f"env.num_envs={envs}"])["buffer"]
    assert envs * buffer["updates"] / buffer["train_every"] == expected


@pytest.mark.parametrize(("envs", "length", "batch"), [(1, 128, 256), (32, 128, 256), (100, 32, 256), (4096, 16, 4096)])
def test_many_envs_get_shorter_rollouts_and_larger_batches(envs, length, batch):
    config = checked(["tuned=null", f"env.num_envs={envs}"])
    assert (config["buffer"]["length"], config["agent"]["batch_size"]) == (length, batch)


def test_a_run_says_what_it_chose():
    said = cli("train", "agent=td3", "tuned=null", "env.num_envs=32", "steps=32", "eval.episodes=0").err
    assert "Normalised: observations and rewards." in said and "each step of all 32 envs: 16 (" in said


@pytest.mark.parametrize(("observation", "rate", "capacity"), [("image", 2e-3, 10**6), ("photo", 2.5e-4, 10**5)])
def test_large_images_get_a_lower_rate_and_a_smaller_buffer(observation, rate, capacity):
    assert (
        schedules.parse(checked(["agent=dqn", *probe("Noise", observation=observation)])["agent"]["lr"])(0, 1) == rate
    )
    continuous = probe("Noise", observation=observation, action="continuous")
    assert checked(["agent=sac", *continuous])["buffer"]["capacity"] == capacity
    assert checked(["agent=sac", *continuous, "buffer.capacity=77"])["buffer"]["capacity"] == 77


def test_very_wide_bounds_are_refused_until_the_size_of_an_action_is_given():
    command = ["train", *small("ppo", steps=20), *untuned("Blind", bound=100)]
    refused = cli(*command)
    assert refused.code and "env.action_limit=1" in refused.err and "env.action_limit=bounds" in refused.err
    assert longrein.build([*command[1:], "env.action_limit=bounds"]).env_spaces.action.high == 100
    assert "needs continuous actions" in cli("train", "env.action_limit=1").err


@pytest.mark.parametrize("bound", [100, "inf"])
def test_limited_actions_learn_as_if_the_env_had_those_bounds(bound):
    limited = train("limited", *small("sac", steps=48), *untuned("Blind", bound=bound), "env.action_limit=2")
    narrow = train("narrow", *small("sac", steps=48), *untuned("Blind", bound=2))
    assert limited.summary()["weights_sha256"] == narrow.summary()["weights_sha256"]
    assert cli("collect", "limited", "--episodes", 3, "--out", "data").code == 0
    cloned = train(
        "cloned", *small("bc", steps=8), *untuned("Blind", bound=bound), "env.action_limit=2", "dataset=data"
    )
    assert not cloned.summary()["caveats"]


def test_a_batched_env_takes_the_limit_too():
    env = ["env=gym", "env.id=untuned:blinds", "env.batched=true", "env.action_limit=0.25"]
    actions = trained(*small("ppo", steps=40), *env).buffer.storage.columns["env_action"]
    assert abs(actions).max() == 0.25


def test_pqn_has_layer_norms_in_its_encoder_of_images():
    encoder = longrein.build([*small("pqn"), *probe("Noise", observation="image")]).agent.policy.encoder
    kinds = [type(layer).__name__ for layer in encoder.parts[0].layers]
    assert kinds == [*["Conv2d", "LayerNorm", "ReLU"] * 2, "Flatten", "Linear", "LayerNorm", "ReLU"]


@pytest.mark.parametrize("network", ["mlp", "residual"])
def test_weight_norm_leaves_the_output_layer_free(network, setting):
    head = trained(*setting("dqn", steps=48), f"network={network}", "network.weight_norm=true").agent.policy.head
    *hidden, output = (layer.weight.norm(dim=1) for layer in head.modules() if isinstance(layer, torch.nn.Linear))
    assert all(torch.allclose(rows, torch.ones(1)) for rows in hidden) and not torch.allclose(output, torch.ones(1))


@pytest.mark.parametrize(("agent", "rate", "atoms", "n_step"), [("rainbow", 6.25e-5, 51, 3), ("qr_dqn", 5e-5, 200, 1)])
def test_the_atari_presets_have_the_settings_of_their_papers(agent, rate, atoms, n_step):
    config = checked([f"agent={agent}", "env=atari"])
    assert [config["agent"][key] for key in ("lr", "hidden", "atoms")] == [rate, [], atoms]
    assert [config["buffer"][key] for key in ("capacity", "batch_size", "n_step")] == [10**6, 32, n_step]


def test_a_limit_beyond_the_envs_own_bounds_is_refused():
    assert "has no effect" in cli("train", *small("ppo"), *untuned("Blind"), "env.action_limit=5").err


def test_wide_bounds_need_not_be_symmetric():
    def found(low, high):
        return wide_bounds(Spaces(Box(0, 1, (1,)), Box(low, high, (1,))))

    assert [found(-100, 99), found(0, 100), found(-1, 100)] == [[99], [], []]


def test_a_run_says_what_it_assumes_of_unbounded_actions_and_many_envs():
    result = cli(
        "train", *untuned("Blind", bound="inf"), "env.num_envs=512", "steps=1", "eval.episodes=0", "agent.epochs=1"
    )
    assert "about size 1" in result.out + result.err and "Minibatches have 512 steps" in result.out + result.err


def test_a_dataset_from_a_wrapper_with_other_arguments_gets_a_caveat():
    env = ["env=cartpole", "tuned=null"]
    train("source", *small("ppo", steps=20), *env, rescaled(scale=2))
    assert cli("collect", "source", "--episodes", 2, "--out", "data").code == 0
    same, other = (train(str(n), *small("bc", steps=8), *env, rescaled(scale=n), "dataset=data") for n in (2.0, 3))
    assert not same.summary()["caveats"] and other.summary()["caveats"] == ["dataset of another env"]
    assert "Rescaled with scale=2, not 3" in other.log_file.read_text()
