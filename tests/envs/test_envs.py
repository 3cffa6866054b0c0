import numpy as np
import pytest
from helpers import checked, cli, normalizing, outcome, probe, small, train
from probes import ACTIONS, OBSERVATIONS, Noise

import longrein
from longrein.assembly.components import make_env
from longrein.buffers.storage import Storage
from longrein.envs import GymEnv


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_reset_is_no_step_and_the_last_observation_is_kept(ending, workers):
    source = longrein.build(
        [*small("dqn"), *probe("Counter", length=2, ending=ending), f"env.workers={workers}"]
    ).source
    steps = [source.step() for _ in range(4)]
    source.close()
    assert [(step.observation[1, 0], step.next_observation[1, 0]) for step in steps] == [(0, 1), (1, 2)] * 2
    assert [bool(getattr(step, ending)[1]) for step in steps] == [bool(step.done[1]) for step in steps] == [0, 1, 0, 1]


def test_subprocesses_change_no_result():
    overrides = [*small("ppo"), *probe("Noise", observation="dict"), "env.num_envs=3"]
    assert outcome(train("here", *overrides)) == outcome(train("there", *overrides, "env.workers=2"))


PAIRS = [("ppo", name, "discrete") for name in OBSERVATIONS] + [("ppo", "vector", name) for name in ACTIONS]
PAIRS += [("dqn", name, "discrete") for name in ("image", "dict", "scalar", "double")]
PAIRS += [(agent, "dict", name) for agent in ("td3", "sac") for name in ("matrix", "integer")]


@pytest.mark.parametrize(("agent", "observation", "action"), dict.fromkeys(PAIRS))
def test_any_spaces_train_and_load(agent, observation, action):
    env = probe("Noise", observation=observation, action=action)  # It asserts that each action is in its space.
    assert train("run", *small(agent, steps=40), *env, *normalizing(observation)).summary()["updates"]
    env = Noise(observation, action)
    assert env.action_space.contains(longrein.load("run").act(env.reset(seed=0)[0]))


def test_wrappers_and_a_time_limit_of_ones_own():
    wrapper = "{_target_:gymnasium.wrappers.ClipReward,max_reward:2}"
    overrides = [*probe("Counter", length=99), f"env.wrappers=[{wrapper}]", "env.max_episode_steps=4"]
    assert train("run", *small("dqn", steps=8), *overrides).summary()["eval_return"] == 1 + 2 + 2 + 2


def test_a_longer_time_limit_replaces_the_envs_own():
    env = GymEnv(id="Pendulum-v1", max_episode_steps=210).make()
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[3] for _ in range(210)].index(True) == 209


def test_a_wrapper_that_learns_is_refused_with_what_replaces_it():
    result = cli("train", "env.wrappers=[gymnasium.wrappers.NormalizeObservation]")
    assert result.code == 2 and "agent.normalize_observations=true" in result.err


@pytest.mark.parametrize("name", ["frozen_lake", "minigrid", "lunar_lander", "ant", "atari"])
def test_an_env_is_restored_in_mid_episode(name):
    recipe = make_env(checked([f"env={name}", "env.max_episode_steps=12", "env.reseed_every=20"]))
    actions, rng = recipe.spaces().actions, np.random.default_rng(0)
    plan = actions.to_env(actions.to_stored(actions.uniform(rng, 45)))[:, None]
    first, second = recipe.vector([7]), recipe.vector([7])
    first.reset()
    for action in plan[:40]:
        first.step(action)
    assert not second.restore(first.state()).lost.any()
    for action in plan[40:]:
        np.testing.assert_equal(first.step(action)[:4], second.step(action)[:4])


def test_atari_learns_from_clipped_rewards_and_stores_single_frames():
    run = longrein.build([*small("dqn"), "env=atari", "env.id=ALE/SpaceInvaders-v5", "env.num_envs=1"])
    while not (step := run.source.step()).reward.any():
        run.buffer.add(step)
    run.buffer.add(step)
    storage = run.buffer.storage
    batch = storage.batch(*storage.windows(np.array([(storage.added - 1) % storage.capacity]), 1))
    assert step.env_return[0] >= 5 and run.signals.label(batch).signals.item() == 1
    assert batch.observation.shape == (1, 1, 4, 84, 84)
    assert Storage.bytes_per_step(run.source.context.spaces) < 8000
