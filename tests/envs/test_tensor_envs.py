import gymnasium
import numpy as np
import pytest
import torch
from helpers import checked, cli, small, train
from tensor_envs import tensor_env

from longrein.assembly.components import make_env
from longrein.envs.tensor_tasks import TensorCartPole, TensorPendulum


@pytest.mark.parametrize(
    ("ours", "id", "kwargs"),
    [
        (TensorCartPole, "CartPole-v1", {}),
        (TensorPendulum, "Pendulum-v1", {}),
        (TensorPendulum, "Pendulum-v1", {"g": 1.6}),
    ],
)
def test_a_stock_env_takes_gymnasiums_steps(ours, id, kwargs):
    env, theirs, endings = ours(**kwargs), gymnasium.make(id, **kwargs), 0
    assert (env.observation_space, env.action_space) == (theirs.observation_space, theirs.action_space)
    theirs.action_space.seed(0)
    for seed in range(5):
        theirs.reset(seed=seed)
        state, is_over = torch.tensor(np.array([theirs.unwrapped.state])), False
        while not is_over:  # In float64, rounding cannot part the two within an episode.
            action = theirs.action_space.sample()
            observation, reward, terminated, truncated, _ = theirs.step(action)
            state, our_reward, our_ending = env.step(state, torch.tensor(np.array([action])).double(), None)
            np.testing.assert_allclose(env.observe(state)[0], observation, atol=2e-4)
            assert (our_reward.item(), our_ending.item()) == (pytest.approx(reward, abs=1e-3), terminated)
            endings, is_over = endings + terminated, terminated or truncated
    assert endings == (5 if id == "CartPole-v1" else 0)


@pytest.mark.parametrize(("name", "id"), [("tensor_cartpole", "CartPole-v1"), ("tensor_pendulum", "Pendulum-v1")])
def test_a_stock_env_starts_where_gymnasiums_does_and_has_its_time_limit(name, id):
    recipe, theirs = make_env(checked([f"env={name}"])), gymnasium.make(id)
    env = recipe.maker()()
    for seed in range(3):
        noise = torch.tensor(np.random.default_rng(seed).random((1, env.noise_size)))
        np.testing.assert_allclose(env.observe(env.start(noise))[0], theirs.reset(seed=seed)[0], atol=1e-6)
    assert recipe.batched_time_limit() == theirs.spec.max_episode_steps


def test_an_episode_is_cut_at_the_limit_with_its_last_observation_and_then_starts_anew():
    envs = make_env(checked(tensor_env("Blink", limit=2))).vector([0] * 64)
    first = envs.reset()
    assert set(first.ravel()) == {-1, 1} and envs.step(np.zeros(64, int)).upcoming is None
    last = envs.step(np.zeros(64, int))
    assert last.truncated.all() and not last.terminated.any() and not last.next_observation.any()
    assert set(last.upcoming.ravel()) == {-1, 1} and (last.upcoming != first).any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("random", "Take all randomness from `noise`"),
        ("counts", "change self.calls. Keep all that changes in the state"),
        ("array", "but it returned a ndarray"),
        ("five", "must return three things"),
        ("reward", "a reward of shape [2], but it is a float"),
        ("dtype", "a state like that of start, torch.float32 [2, 2], not torch.float64 [2, 2]"),
        ("wide", "it has shape (2, 2), not (2, 1)"),
        ("division", "The reward of env 0 is not finite"),
    ],
)
def test_a_wrong_env_is_refused_with_the_cause(fault, message):
    result = cli("train", *small("ppo"), *tensor_env("Wrong", fault=fault))
    assert result.code and message in result.err and "Traceback" not in result.err


def test_the_command_line_evaluates_as_the_run_did():
    run = train("run", *small("ppo"), *tensor_env())
    assert f"{run.summary()['eval_return']:.2f}" in cli("eval", "run").out


def test_training_and_evaluation_have_the_same_env_whatever_it_does_to_its_arguments():
    summary = train("run", *small("ppo"), *tensor_env("Careless"), "eval.episodes=1").summary()
    assert summary["eval_return"] == pytest.approx(summary["train_return"]) == summary["best_eval_return"]
    assert "Length  3.0" in cli("eval", "run").out


def test_a_stand_in_for_the_last_observation_is_refused():
    assert (
        "always has its last observations" in cli("train", "env=tensor_cartpole", "env.final_observation=previous").err
    )
