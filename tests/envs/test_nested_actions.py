"""Dict and Tuple actions. `Controls` raises at an action outside its space."""

import numpy as np
import onnxruntime
import pytest
import torch
import worlds
from helpers import assert_resumes_in_memory, cli, context, small, train, world
from torch import distributions

import longrein
from longrein.core import tree
from longrein.networks.distributions import Mixed

LEARN = ["steps=2048", "env.num_envs=4", "buffer.length=32", "agent.batch_size=64", "agent.epochs=4", "agent.lr=3e-3"]
LEARN += ["reward_signal.extrinsic.gamma=0.3", "eval.episodes=4"]


@pytest.mark.parametrize(
    ("agent", "kind"), [("dqn", "one"), ("ppo", "discrete"), ("sac", "continuous"), ("a2c", "mixed")]
)
def test_the_agents_that_take_the_flat_form(agent, kind):
    assert_resumes_in_memory(*small(agent), *world("Controls", kind=kind), "reward_signal=[extrinsic,curiosity]")


@pytest.mark.parametrize("kind", ["mixed", "discrete"])
def test_it_is_learned_cloned_and_exported(kind):
    env = world("Controls", kind=kind)
    assert train("run", *env, *LEARN).summary()["eval_return"] > 9.5
    assert (
        cli("collect", "run", "--episodes", 5, "--out", "data").code
        == cli("export", "run", "--onnx", "policy.onnx").code
        == 0
    )
    assert (
        train("clone", "agent=bc", *env, "dataset=data", "steps=150", "agent.hidden=[32]", "agent.lr=1e-2").summary()[
            "eval_return"
        ]
        > 9.5
    )
    action = longrein.load("run").act(shown := np.float32([1]))
    session = onnxruntime.InferenceSession("policy.onnx")
    assert worlds.Controls(kind).action_space.contains(action)
    assert [end.name for end in session.get_outputs()] == tree.names(action, "chosen_action")
    for ours, theirs in zip(tree.leaves(action), session.run(None, {"observation": shown[None]}), strict=True):
        np.testing.assert_allclose(theirs[0], ours, atol=1e-5)


def test_mixed_actions_are_refused_elsewhere():
    result = cli("train", "agent=sac", *world("Controls", kind="mixed"))
    assert result.code == 2 and "the env's are mixed.  Fix: agent=ppo" in result.err


def test_the_mixed_distribution_agrees_with_pytorch():
    mixed = Mixed(context(action=worlds.Controls("mixed").action_space).spaces.actions, -0.5)
    output, action = torch.linspace(-1, 2, 15).sin().view(3, 5), torch.tensor([[0, 1, 0.3], [1, 1, -2], [1, 0, 0]])
    parts = [
        *(distributions.Categorical(logits=output[:, n : n + 2]) for n in (0, 2)),
        distributions.Normal(output[:, 4], np.exp(-0.5)),
    ]
    expected = sum(part.log_prob(column) for part, column in zip(parts, action.T, strict=True))
    torch.testing.assert_close(mixed.evaluate(output, action), (expected, sum(part.entropy() for part in parts)))
    samples = mixed.sample(mixed.describe(output[:1]).detach().numpy().repeat(9000, 0), np.random.default_rng(0))
    assert [*samples.mean(0), samples[:, 2].std()] == pytest.approx(
        [*(part.probs[0, 1].item() for part in parts[:2]), output[0, 4].item(), np.exp(-0.5)], abs=0.03
    )
