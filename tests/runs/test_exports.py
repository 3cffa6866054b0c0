from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest
from export_parts import Namesakes
from helpers import cli, normalizing, probe, small, train
from probes import Noise

import longrein
from longrein.core import tree


@pytest.mark.slow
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
    train("run", *overrides, *normalizing(observation))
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


@pytest.mark.slow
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


def exported(*overrides):
    train("run", *overrides, "eval.every=0", "eval.episodes=1")
    result = cli("export", "run", "--onnx", "policy.onnx")
    assert result.code == 0, result.err
    return onnxruntime.InferenceSession("policy.onnx"), longrein.load("run")


def own_encoder(how):
    return [f"network.encoder={{_target_:export_parts.Encoder,how:{how}}}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("dqn", ["reward_signal=[extrinsic,rnd]"]),
        ("rainbow", ["reward_signal=[extrinsic,rnd]"]),
        ("ppo", own_encoder("len")),
    ],
)
def test_the_model_takes_a_batch_of_any_size(agent, more):
    session, policy = exported(*small(agent, steps=40), *probe("Noise"), *more)
    shown = np.random.default_rng(0).uniform(-1, 1, (30, 3)).astype(np.float32)
    for rows in (1, 3, 30):
        assert session.run(None, {"observation": shown[:rows]})[0].tolist() == [*map(policy.act, shown[:rows])]


@pytest.mark.slow
def test_parts_of_an_observation_may_be_named_like_the_models_own_inputs():
    env = ["env=gym", "env.id=export_parts:Namesakes", "env.max_episode_steps=5", "env.action_mask=true"]
    memory = ["network.memory=lstm", "network.memory_size=4", "network.memory_span=4"]
    memory += ["network.memory_inputs=[action,reward]"]
    session, policy = exported(*small("ppo", steps=20), *env, *memory, "agent.lr=0.03")
    env, reward, state = Namesakes(), 0.0, np.zeros((1, 12), np.float32)
    shown, info = env.reset(seed=0)
    for _ in range(20):
        parts = shown | {"a.b": shown["a"]["b"], "a.b_": shown["a.b"]}
        feed = {f"observation.{key}": np.asarray(part)[None] for key, part in parts.items() if key != "a"}
        feed |= {"action_mask": info["action_mask"][None], "state": state, "reward": np.float32([reward])}
        action, state = session.run(None, feed)
        assert action[0].tolist() == policy.act(shown, reward, info["action_mask"]).tolist()
        np.testing.assert_allclose(state[0, :8], policy._player.carry[0, -8:], atol=1e-4)
        shown, reward, *_, info = env.step(action[0])


@pytest.mark.slow
def test_bounds_that_stand_for_none_do_not_stop_an_export():
    env = "env.id=export_parts:Boundless"
    session, policy = exported(*small("sac", steps=24), "agent.hidden=[256,256]", "env=gym", env)
    shown = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"observation": shown})[0], [*map(policy.act, shown)], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("how", "words"), [("branch", "cannot convert"), ("across", "for a batch of 1")])
def test_a_network_that_onnx_cannot_hold_gets_a_message(how, words):
    train("run", *small("ppo", steps=20), *probe("Noise", action="continuous"), *own_encoder(how), "agent.lr=0.1")
    result = cli("export", "run", "--onnx", "models/policy.onnx")
    assert result.code == 1 and words in result.err and result.err.count("\n") == 1 and not Path("models").exists()
