from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest
from helpers import cli, probe, small, train
from probes import Noise

import longrein
from longrein.core import tree


@pytest.mark.parametrize(
    ("agent", "observation", "action"),
    [
        ("ppo", "double", "matrix"),
        ("ppo", "discrete", "multi-discrete"),
        ("dqn", "dict", "discrete"),
        ("sac", "vector", "continuous"),
    ],
)
def test_onnxruntime_gives_the_policys_actions(agent, observation, action):
    noisy = ["exploration=noisy_net"] * (agent != "ppo")
    overrides = [*small(agent), *probe("Noise", observation=observation, action=action), *noisy, "agent.lr=0.03"]
    train("run", *overrides, "agent.normalize_observations=true")
    assert cli("export", "run", "--onnx", "policy.onnx").code == 0
    session, policy, env = onnxruntime.InferenceSession("policy.onnx"), longrein.load("run"), Noise(observation, action)
    for seed in range(20):
        shown = env.reset(seed=seed)[0]
        feed = {
            end.name: np.asarray(leaf)[None] for end, leaf in zip(session.get_inputs(), tree.leaves(shown), strict=True)
        }
        found = session.run(None, feed)[0][0]
        assert env.action_space.contains(found)
        np.testing.assert_allclose(found, policy.act(shown), atol=1e-4)
    assert "--overwrite" in cli("export", "run", "--onnx", "policy.onnx").err


def test_a_transformer_is_exported_with_its_window(setting):
    train("run", *setting("dt", probe("Noise", action="continuous")), "agent.lr=0.01", "agent.target_return=2")
    assert cli("export", "run", "--onnx", "policy.onnx").code == 0
    policy, shown = longrein.load("run"), np.float32([[0.1, 0.2, 0.3], [-1, 0, 1]])
    first, second = policy.act(shown[0]), policy.act(shown[1], reward=0.5)
    window = {
        "observation": shown[[0, 0, 1]],
        "action": np.float32([[5], first, [5]]),
        "return_to_go": np.float32([2, 2, 1.5]),
        "time": np.array([0, 0, 1]),
        "mask": np.array([False, True, True]),
    }
    found = onnxruntime.InferenceSession("policy.onnx").run(None, {name: item[None] for name, item in window.items()})
    np.testing.assert_allclose(found[0][0], second, atol=1e-4)


@pytest.mark.parametrize("name", ["clips/a b.mp4", "clip.gif"])
def test_a_video_has_a_frame_for_each_observation(name, experience):
    run = experience(*probe("Noise", action="discrete"))
    result = cli("eval", run, "--video", name)
    frames = imageio.imread(name, index=None, plugin="FFMPEG" if name.endswith("mp4") else "pillow")
    assert f"Length  {len(frames) - 1}.0" in result.out
    assert np.diff(frames.mean((1, 2, 3))) == pytest.approx(-20, abs=3)
    assert cli("eval", run, "--video", name).code == 2


def test_a_video_that_cannot_be_made_says_why(experience):
    run = experience(*probe("Counter", action="discrete"))
    assert "rgb_array" in cli("eval", run, "--video", "a.mp4").err
    assert ".mp4 or .gif" in cli("eval", run, "--video", "a.avi").err
    assert not list(Path().iterdir())
