"""`Doors` raises at any illegal action, so a run that ends has taken none."""

import minari
import numpy as np
import onnxruntime
import pytest
import torch
import worlds
from gymnasium.spaces import Box, Discrete
from helpers import ON_POLICY, cli, small, train, trained, window, world

import longrein
from longrein import datasets
from longrein.agents import DQN
from longrein.core.component import Context
from longrein.core.heads import Heads
from longrein.core.spaces import Spaces

WAYS = ["info", "method", "observation"]


def doors(**kwargs):
    return [*world("Doors", **kwargs), "env.action_mask=true", "eval.epsilon=0.3"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("agent", ON_POLICY)
def test_every_on_policy_agent_in_every_convention(agent, way):
    overrides = [*small(agent), *doors(way=way, several=agent in ("a2c", "vpg")), "eval.stochastic=true"]
    rows = train("run", *overrides, "reward_signal=[extrinsic,curiosity]", "hook=[reward_scale]").rows()
    assert 0 < max(row.get("agent/entropy", 0) for row in rows) < 0.95 * np.log(4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_batched(mode, way):
    result = cli(
        "train", *small("dqn"), *doors(way=way), "env.id=worlds:doors", f"env.kwargs.mode={mode}", "env.batched=true"
    )
    refused = (mode, way) == ("SameStep", "method")  # The env has been reset by the time that it can be asked.
    assert result.code == refused and ("last action mask" in result.err) == refused, result.err


@pytest.mark.parametrize("double", [False, True])
def test_the_target_takes_the_best_legal_action(double):
    spaces = Spaces(Box(0, 9, (1,)), Discrete(3))
    agent = DQN(Context(spaces.showing(spaces.observation, masked=True), heads=Heads([0.5])), hidden=(), double=double)
    for head in (agent.policy.head, agent.target_head.network):
        head.mlp.layers[0].weight.data.zero_()
        head.mlp.layers[0].bias.data.copy_(torch.tensor([2.0, 8, 4]))
    batch = window([1])
    shown = {"observation": batch.observation, "action_mask": torch.tensor([[[True, False, True]]])}
    assert agent.step(batch._replace(observation=shown, next_observation=shown))[2].item() == 1 + 0.5 * 4


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "way"), [("dqn", "info"), ("ppo", "observation")])
def test_the_loaded_policy_and_onnx(agent, way):
    train("run", *small(agent), *doors(way=way))
    assert cli("export", "run", "--onnx", "policy.onnx").code == 0
    policy, session, env = longrein.load("run"), onnxruntime.InferenceSession("policy.onnx"), worlds.Doors(way)
    for seed in range(30):
        shown, info = env.reset(seed=seed)
        action = policy.act(shown, action_mask=info.get("action_mask"))
        feed = (
            {f"observation.{key}": part[None] for key, part in shown.items()}
            if way == "observation"
            else {"observation": shown[None], "action_mask": env.open[None]}
        )
        assert session.run(None, feed)[0].tolist() == [action]
        env.step(action)
    if way == "info":
        with pytest.raises(longrein.LongreinError, match="pass act"):
            policy.act(shown)


@pytest.mark.parametrize("agent", ["bc", "iql", "dt", "dqn"])
def test_datasets(agent, monkeypatch, tmp_path):
    train("source", *small("dqn"), *doors())
    assert cli("collect", "source", "--episodes", 20, "--epsilon", 0.5, "--out", "shown-v0").code == 0
    for data in ("source", "shown-v0"):
        assert train(f"from {data}", *small(agent, offline=True), *doors(), f"dataset={data}").summary()["updates"]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.load_dataset("shown-v0")[0]
    assert episode.observations.shape == (5, 1) and episode.infos["action_mask"].shape == (5, 4)
    assert datasets.load(["source"], longrein.load("source").spaces.plain).flat.observations.ndim == 2


def test_a_teacher_and_demonstrations_and_a_compiled_step(traces, notices):
    train("teacher", *small("dqn"), *doors())
    assert trained(*small("bc", offline=False), *doors(), "hook=[teacher]", "hook.teacher.run=teacher").agent.updates
    assert trained(*small("dqn"), *doors(), "buffer.demonstrations=teacher", "compile=true").agent.updates
    assert trained(*small("ppo"), *doors(), "compile=true", "hook.watch._target_=methods.Halving").agent.updates
    assert not notices


@pytest.mark.parametrize("way", WAYS)
def test_a_mask_that_is_not_used_gets_one_notice(way, notices):
    longrein.build([*small("dqn"), *world("Doors", way=way)])
    assert len(notices) == 1 and "env.action_mask=true" in notices[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (doors(stuck=True), "allows no action, although the episode has not ended"),
        (doors(way="nowhere"), "gave no mask"),
        (["env=pendulum", "env.action_mask=true"], "no discrete actions"),
    ],
)
def test_refusals(overrides, message):
    result = cli("train", *small("ppo"), *overrides)
    assert result.code and message in result.err


def test_a_dataset_without_masks_is_refused(experience):
    result = cli("train", *small("bc"), "env=cartpole", "env.action_mask=true", f"dataset={experience('env=cartpole')}")
    assert result.code == 2 and "has no action masks" in result.err
