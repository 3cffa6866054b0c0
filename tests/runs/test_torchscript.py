import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import cli, probe, small, train
from privileged import secret

import longrein

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
ARENA = ["env=gym", "env.id=arena:Arena"]


def exported(*overrides):
    result = cli("export", train("run", *overrides).path, "--torchscript", "policy.ts")
    assert result.code == 0, result.err
    return result.out


@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("ppo", ["env.kwargs.action=mixed", "env.kwargs.observation=nested", "env.kwargs.mask=info"]),
        ("rainbow", ["env.kwargs.observation=image"]),
        ("xqc", ["env.kwargs.action=continuous", "env.kwargs.observation=discrete"]),
        ("td3", ["env.kwargs.action='nested continuous'"]),
    ],
)
def test_any_spaces_are_exported(agent, more):
    masked = ["env.action_mask=true"] if agent == "ppo" else []
    said = exported(*small(agent, steps=40), *ARENA, *more, *masked)
    assert said.count("Output") == (2 if agent in ("ppo", "td3") else 1) and ("action_mask" in said) == bool(masked)


def test_a_decision_transformer_is_exported(setting):
    assert "return_to_go" in exported(*setting("dt"))


def test_a_model_with_memory_plays_an_episode_as_the_policy_does():
    memory = ["network.memory=lstm", "network.memory_size=4", "network.memory_span=2"]
    said = exported(*small("sac", steps=40), *secret(continuous=True, steps=5), *memory)
    assert [line.split()[1] for line in said.splitlines()[1:]] == [
        "observation.policy",
        "state",
        "chosen_action",
        "next_state",
    ]
    model, policy, state = torch.jit.load("policy.ts"), longrein.load("run"), torch.zeros(1, 11)
    for cue in np.float32([[1], [-1], [-1], [1]]):
        action, state = model(torch.from_numpy(cue[None]), state)
        assert action[0].tolist() == pytest.approx(policy.act({"policy": cue}), abs=1e-5)


def test_the_model_runs_without_longrein():
    exported(*small("ppo", steps=40), "env=pendulum")
    script = "import torch; print(torch.jit.load('policy.ts')(torch.ones(1, 3)).item())"
    hidden = f"import sys; sys.modules['longrein'] = None; {script}"
    found = subprocess.run([sys.executable, "-c", hidden], check=True, capture_output=True).stdout
    assert [float(found)] == pytest.approx(longrein.load("run").act(np.ones(3)), abs=1e-6)


def test_a_hook_on_observations_and_two_formats_at_once_are_refused():
    train("run", *small("ppo", steps=20), *probe("Noise"), "hook.dimming._target_=methods.Dimming")
    assert "which TorchScript cannot hold" in cli("export", "run", "--torchscript", "policy.ts").err
    assert "Give either" in cli("export", "run", "--torchscript", "policy.ts", "--onnx", "policy.onnx").err


def test_a_network_that_branches_on_values_is_refused():
    train("run", *small("ppo", steps=20), "env=pendulum", "network.encoder=simulators.Branching")
    assert "not branch on a tensor's values" in cli("export", "run", "--torchscript", "policy.ts").err
