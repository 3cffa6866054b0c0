import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import (
    OFF_POLICY,
    ON_POLICY,
    checked,
    context,
    episode,
    filled,
    finish,
    kind_for,
    probe,
    small,
    train,
    weights,
)

import longrein
from longrein.assembly.building import build
from longrein.buffers import Replay
from longrein.datasets.run_buffer import RunBuffer
from longrein.reward_signals import RND, Curiosity, Extrinsic, Signals

LEARNERS = (*ON_POLICY, *OFF_POLICY, "td3_bc", "iql")


@pytest.mark.parametrize("agent", LEARNERS)
def test_a_bonus_reaches_the_policy_and_strength_zero_leaves_no_trace(agent, setting, experience):
    demonstrations = experience(*probe("Noise", action=kind_for(agent)))

    signals = ["reward_signal=[extrinsic,curiosity,rnd,gail]", f"reward_signal.gail.dataset={demonstrations}"]
    config = checked([*setting(agent, steps=48), *signals])
    options = config["reward_signal"]

    def policy(**strengths):
        chosen = {name: options[name] | {"strength": size, "epochs": 1} for name, size in strengths.items()}
        return weights(
            finish(build(config | {"reward_signal": {"extrinsic": options["extrinsic"], **chosen}})).agent.policy
        )

    without = policy()
    for signal in ("curiosity", "rnd", "gail"):
        none, weak, strong = (policy(**{signal: size}) for size in (0, 0.01, 10))
        assert torch.equal(none, without), signal
        assert not torch.allclose(weak, strong), signal


@pytest.mark.parametrize("observation", ["image", "dict", "discrete"])
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_signals_take_any_observation_and_log_what_they_pay(agent, observation, setting, experience):
    env = probe("Noise", observation=observation, action=kind_for(agent))
    gail = [f"dataset={experience(*env)}", f"use_actions={agent == 'ppo'}", f"bottleneck={observation == 'dict'}"]
    signals = ["reward_signal=[curiosity,rnd,gail]", *(f"reward_signal.gail.{item}" for item in gail)]
    row = train("run", *setting(agent, env, steps=40), *signals, "log.every=40").rows()[-1]
    for name, strength, loss in [("curiosity", None, "forward_loss"), ("rnd", None, "loss"), ("gail", 1, "loss")]:
        strength = strength or longrein.load("run").config["reward_signal"][name]["strength"]
        prefix = f"reward_signal/{name}/"
        assert row[prefix + "scaled_reward"] == pytest.approx(strength * row[prefix + "reward"])
        assert row[prefix + "reward"] != 0 if name == "gail" else row[prefix + "reward"] > 0  # GAIL's has either sign.
        assert row[prefix + loss] > 0


def test_a_signal_does_not_change_the_agents_first_policy_or_the_envs(setting):
    plain, curious = (longrein.build([*setting("ppo"), f"reward_signal={s}"]) for s in ("extrinsic", "[extrinsic,rnd]"))
    assert torch.equal(weights(plain.agent.policy), weights(curious.agent.policy))
    assert np.array_equal(plain.source.step().next_observation, curious.source.step().next_observation)


def test_no_bonus_is_stored():
    run = train(
        "run", *small("dqn"), *probe("Counter"), "reward_signal=[extrinsic,rnd]", "reward_signal.rnd.strength=9"
    )
    assert {tuple(each.rewards) for each in RunBuffer(run.path).episodes() if each.whole} == {(1, 2, 3)}


@pytest.mark.parametrize("cls", [RND, Curiosity])
def test_what_is_familiar_pays_less_also_in_windows_stored_earlier(cls):
    torch.manual_seed(0)
    signal, familiar = cls(context(), lr=3e-3), episode([0] * 3)
    buffer = filled(Replay(context(), capacity=9, batch_size=16), familiar)
    signal.observe(familiar)
    for _ in range(150):
        signal.label(batch := buffer.sample())
        signal.update(batch)
    storage = filled(buffer, episode([0] * 3, first=5)).storage
    old, new = signal.reward(storage.batch(*storage.windows(np.array([0, 3]), 3)))
    assert old.max() < 0.2 * new.min()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_bonus_is_about_one_on_any_scale(scale):
    steps = episode([0] * 20)
    steps = steps._replace(observation=steps.observation * scale, next_observation=steps.next_observation * scale)
    signal = RND(context())
    signal.observe(steps)
    assert signal.reward(filled(Replay(context(), capacity=20), steps).sample()).mean() == pytest.approx(1, rel=0.01)


def test_extrinsic_clips_and_then_scales():
    signals = Signals({"extrinsic": Extrinsic(context(), clip=2, normalize=True, gamma=0.5)})
    storage = filled(Replay(context(), capacity=2), episode([0, -9])).storage  # The return lies between -2 and 0.
    assert signals.label(storage.batch(*storage.windows(np.array([0]), 2))).signals.tolist() == [[[0], [-4]]]


def test_images_are_whitened_pixel_by_pixel():
    frames = np.random.default_rng(0).integers(200, 210, (50, 5, 5, 1), np.uint8)
    signal = RND(context(Box(0, 255, (5, 5, 1), np.uint8)))
    signal.observe(episode([0] * 50)._replace(next_observation=frames))
    encoder = signal.encoders[0]
    encoder.publish()
    encoder.parts[0].layers = torch.nn.Identity()
    expected = (frames - frames.mean(0)) / frames.std(0)
    np.testing.assert_allclose(encoder(torch.tensor(frames))[:, 0], expected[..., 0], atol=1e-4)


@pytest.mark.parametrize("scaling", ["returns", "none"])
def test_the_other_scalings_by_hand_and_they_fade(scaling):
    torch.manual_seed(0)
    signal, steps = RND(context(), scaling=scaling, gamma=0.5, lr=3e-3), episode([0] * 3)
    buffer = filled(Replay(context(), capacity=3), steps)
    signal.observe(steps)
    batch = buffer.storage.batch(np.arange(3)[None], np.ones((1, 3), bool))
    first, shown = signal.reward(batch)[0], batch.next_observation[0]
    a, b, c = errors = (signal.predictor(shown) - signal.target(shown)).square().mean(1).detach()
    spread = np.std([a, a / 2 + b, a / 4 + b / 2 + c]) if scaling == "returns" else 1
    torch.testing.assert_close(first, errors / spread)
    for _ in range(100):
        signal.label(sample := buffer.sample())
        signal.update(sample)
    assert signal.reward(batch).mean() < first.mean() / 20
