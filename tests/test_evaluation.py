import gymnasium
import numpy as np
import pytest
from helpers import cli, probe, small, train

import longrein
from longrein.assembly.saved_policy import SavedPolicy
from longrein.core import randomness
from longrein.store.directory import RunDirectory


@pytest.mark.parametrize(("agent", "exploration"), [("ppo", "stochastic"), ("dqn", "noisy_net"), ("td3", "ou")])
def test_evaluating_changes_nothing_in_training(agent, exploration, setting):
    overrides = [*setting(agent), f"exploration={exploration}", "agent.normalize_observations=true"]
    never, often = (train(str(every), *overrides, f"eval.every={every}").summary() for every in (0, 5))
    assert (never["weights_sha256"], never["eval_return"]) == (often["weights_sha256"], often["eval_return"])


def test_the_reported_return_is_that_of_the_loaded_policy_on_fixed_seeds():
    summary = train("run", *small("ppo"), "agent.normalize_observations=true", "eval.episodes=40").summary()
    policy, env, returns = longrein.load("run"), gymnasium.make("CartPole-v1"), []
    for seed in randomness.seeds(0, "evaluation", 40):
        policy.reset()
        observation, total, done = env.reset(seed=seed)[0], 0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    assert len(set(returns)) > 1 and summary["eval_return"] == np.mean(returns)
    assert f"Return  {np.mean(returns):.2f}" in cli("eval", "run").out


def test_the_best_policy_keeps_the_normalisation_of_its_own_step():
    run = train("run", *small("td3", steps=200), "env=pendulum", "agent.normalize_observations=true", "agent.lr=0.1")
    best, last = (SavedPolicy(run.path, best) for best in (True, False))
    assert best.step < last.step
    assert best.evaluate().returns.mean() == run.summary()["best_eval_return"]
    assert last.evaluate().returns.mean() == run.summary()["eval_return"]


def test_an_episode_that_never_ends_is_stopped_and_reported():
    result = cli(
        "train", *small("dqn", steps=8), *probe("Counter", ending="null"), "eval.max_steps=4", "hydra.run.dir=r"
    )
    assert result.code == 0 and "env.max_episode_steps" in result.err
    assert RunDirectory("r").summary()["eval_return"] == 10
