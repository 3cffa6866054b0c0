"""What comes out of a run with several agents."""

import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import cli, crowd, small, train

import longrein
from longrein.core import tree

TEAM = [*small("mappo"), *crowd(names="two", noisy=True, masks=True), "env.policies=indexed", "agent.lr=0.03"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("team"), *TEAM)


def observations(size):
    return np.random.default_rng(0).normal(0, 3, (40, size)).astype(np.float32)


def test_an_agents_policy_takes_its_own_observation_and_knows_its_index(run):
    group, shown, legal = longrein.open(run.path).learners["bee"].agent, observations(3), np.ones((40, 3), bool)
    chances = []
    for index, name in enumerate(("bee_0", "bee_1")):
        policy = longrein.load(run.path, agent=name)
        inputs = {"observation": {"observation": shown, "agent_index": np.full(40, index)}, "action_mask": legal}
        with torch.no_grad():
            expected = group.policy.logits(tree.apply(torch.as_tensor, inputs)).softmax(-1)
        chances.append(np.array([policy.probabilities(each, action_mask=legal[0]) for each in shown]))
        np.testing.assert_allclose(chances[-1], expected, atol=1e-6)
        assert policy.act_batch(shown, action_masks=legal).tolist() == expected.argmax(1).tolist()
    assert not np.allclose(*chances, atol=1e-3)
    assert longrein.load(run.path, agent="wasp").act(observations(4)[0], action_mask=[0, 0, 0, 1]) == 3


@pytest.mark.parametrize("agent", [None, "ant"])
def test_the_agent_must_be_named(run, agent):
    with pytest.raises(longrein.ConfigError, match="Name one of bee_0, wasp, bee_1"):
        longrein.load(run.path, agent=agent)


def test_eval_repeats_the_runs_figures_and_films_an_episode(run):
    out, last = cli("eval", run.path, "--video", "clip.gif").out, run.rows()[-1]
    assert f"Return  {last['eval/return']:.2f}" in out and f"wasp/return {last['eval/wasp/return']:.4g}" in out
    assert imageio.imread("clip.gif", index=None)[:, 0, 0, 0].tolist() == [0, 20, 40, 60, 80, 100]


def test_a_groups_return_can_be_reported(run):
    assert cli("report", run.path, "--metric", "eval/wasp/return", "--out", "figures").code == 0


@pytest.mark.slow
def test_onnx_gives_one_agents_actions(run):
    assert cli("export", run.path, "--onnx", "bee.onnx", "--agent", "bee_1").code == 0
    session, shown, legal = onnxruntime.InferenceSession("bee.onnx"), observations(3), observations(3) < 5
    names = [end.name for end in session.get_inputs()]
    found = session.run(None, dict(zip(names, (shown, legal), strict=True)))[0]
    assert found.tolist() == longrein.load(run.path, agent="bee_1").act_batch(shown, action_masks=legal).tolist()
