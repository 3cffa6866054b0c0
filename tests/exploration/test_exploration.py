import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import context, kind_for, probe, small, trained

import longrein
from longrein import exploration
from longrein.sources import steps


class Fixed:
    """A policy whose deterministic action is 0."""

    def __init__(self, shape, dtype=np.float32):
        self.action = np.zeros(shape, dtype)

    def act(self, inputs):
        return self.action.copy()

    def infer(self, method, inputs):
        return np.tile(np.log([1.0, 9.0]), (len(self.action), 1))

    values = None


def test_ou_state_is_per_env_and_restarts_with_its_episode():
    noise = exploration.OrnsteinUhlenbeck(context(action=Box(-1, 1, (1,)), num_envs=2), sigma=0, theta=0.25, dt=2)
    noise.process[:] = 1
    noise.reset(np.array([True, False]))
    assert noise.act(Fixed((2, 1)), None).flatten().tolist() == [0, 0.5]


def test_gaussian_noise_is_in_half_ranges_around_the_centre_and_is_logged():
    run = context(action=Box(0, 10, (1,)), num_envs=5000)
    noise, policy = exploration.Gaussian(run, sigma=0.1), Fixed((5000, 1))
    assert (run.spaces.actions.to_stored(noise.act(policy, None, deterministic=True)) == 5).all()
    assert run.spaces.actions.to_stored(noise.act(policy, None)).std() == pytest.approx(0.5, rel=0.05)
    assert noise.metrics() == pytest.approx({"sigma": 0.1, "noise": 0.1}, rel=0.05)


def test_epsilon_follows_its_schedule_after_the_random_phase():
    run = context(action=Discrete(4), num_envs=8000)
    greedy, shares = exploration.EpsilonGreedy(run, epsilon="linear(0.8, 0, steps=100)", random_steps=50), []
    for _ in range(3):
        shares.append((greedy.act(Fixed(8000, int), None) != 0).mean())
        run.clock.advance(50)
    assert shares == pytest.approx([0.75, 0.3, 0], abs=0.02)


def test_per_env_epsilons_by_hand():
    assert exploration.PerEnvEpsilon(context(num_envs=3)).epsilons == pytest.approx([0.4, 0.4**4.5, 0.4**8])


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.9), (2, 0.75)])
def test_soft_q_samples_the_softmax(temperature, share):
    soft = exploration.SoftQ(context(num_envs=8000), temperature=temperature)
    assert soft.act(Fixed(8000, int), None).mean() == pytest.approx(share, abs=0.02)


def test_parameter_noise_stores_the_action_that_was_taken():
    run = longrein.build(
        [
            *small("td3"),
            *probe("Steady", action="continuous"),
            "exploration=parameter_noise",
            "exploration.random_steps=0",
        ]
    )
    clean = run.source.step(deterministic=True).action
    first, second = run.source.step(), run.source.step()
    assert np.array_equal(first.action, first.env_action) and (first.action != clean).all()
    assert first.action[0] != first.action[1], "each env has a perturbation of its own"
    assert np.array_equal(first.action, second.action), "which lasts for its episode"
    assert (run.source.step().action != first.action).all()


@pytest.mark.parametrize("agent", ["dqn", "td3"])
@pytest.mark.parametrize(("target", "factor"), [(1e-12, 1 / 1.01), (1e3, 1.01)])
def test_parameter_noise_adapts_towards_its_target(agent, target, factor):
    noise = ["exploration=parameter_noise", f"exploration.target_distance={target}", "exploration.adapt_every=1"]
    run = trained(*small(agent, steps=40), *probe("Noise", action=kind_for(agent)), *noise)
    assert run.exploration.sigma == pytest.approx(0.05 * factor**run.agent.updates)


@pytest.mark.parametrize("name", ["noisy_net", "parameter_noise", "ou", "gaussian", "random", "stochastic"])
def test_the_deterministic_action_is_free_of_noise(name):
    run = trained(*small("sac", steps=40), *probe("Steady", action="continuous"), f"exploration={name}")
    inputs, answers = torch.ones(2, 1), []
    for _ in range(2):
        answers += [run.exploration.act(run.agent.policy, inputs, deterministic) for deterministic in (True, False)]
    assert np.array_equal(answers[0], answers[2])
    assert not np.array_equal(answers[0], answers[1])


def test_an_on_policy_sample_is_clipped_for_the_env_alone():
    run = longrein.build([*small("ppo"), *probe("Noise", action="continuous"), "agent.initial_log_std=2"])
    for step, _ in zip(steps(run.source), range(10), strict=False):
        assert np.array_equal(step.env_action, step.action.clip(0, 10))
        run.buffer.add(step)
    assert next(run.buffer.batches()).action.abs().max() > 1.7


def test_parameter_noise_can_aim_for_the_divergence_of_an_epsilon_greedy_policy():
    run = context(action=Discrete(4))
    noise = exploration.ParameterNoise(run, epsilon="linear(1, 0.2, steps=10)")
    assert noise._target() == pytest.approx(np.log(4))
    run.clock.advance(10)
    assert noise._target() == pytest.approx(-np.log(0.85))
