"""What each agent's learner is given, on envs whose every step is known."""

import numpy as np
import pytest
import torch
from helpers import checked, crowd, kind_for, leaves, small, train, trained, weights

import longrein
from longrein.assembly.footprint import buffer_bytes
from longrein.core.groups import OTHER_ACTIONS

IDLE = ["buffer.warmup=1e6", "buffer.capacity=1000", "env.num_envs=1", "agent.hidden=[4]", "device=cpu"]
RAW = ["agent.normalize_observations=false", "reward_signal.extrinsic.normalize=false"]


def stored(learner, length=1):
    """A batch with a window from each of the learner's real steps, in the order in which they were stored."""
    storage = learner.buffer.storage
    return storage.batch(*storage.windows(np.flatnonzero(storage.columns["present"]), length))


def moves(learner):
    """Each stored step as (agent, time before, reward, time after, how it ended)."""
    batch = stored(learner)
    before, after = (each[:, 0].tolist() for each in (batch.observation, batch.next_observation))
    endings = np.where(batch.terminated, "terminated", np.where(batch.truncated, "truncated", ""))[:, 0]
    steps = zip(before, batch.reward[:, 0].tolist(), after, endings, strict=True)
    return sorted((first[0], first[1], reward, second[1], ending) for first, reward, second, ending in steps)


@pytest.mark.parametrize("agent", ["reinforce", "a2c", "ppo", "pqn", "dqn", "rainbow", "td3", "sac"])
def test_one_agent_learns_the_same_weights_as_through_gymnasium(agent):
    id = "Pendulum-v1" if kind_for(agent) == "continuous" else "CartPole-v1"
    shared = [*small(agent, steps=200), "tuned=null", "env.max_episode_steps=17", "reward_signal=[extrinsic,rnd]"]
    alone, through = trained(*shared, "env=gym", f"env.id={id}"), trained(*shared, *crowd("Solo", id=id))
    assert alone.updates == through.updates > 2
    assert torch.equal(weights(alone.agent.policy), weights(through.agent.policy))


def test_an_agent_has_steps_only_between_joining_and_leaving():
    experiment = trained("agent=dqn", *crowd(comings=True), *IDLE, "steps=5")
    assert moves(experiment.learners["bee"]) == [
        *[(0, 0, 1, 1, ""), (0, 1, 1, 2, "terminated")],
        *[(1, time, 10, time + 1, "truncated" if time == 4 else "") for time in range(5)],
        *[(2, 3, 100, 4, ""), (2, 4, 100, 5, "truncated")],
    ]


def test_an_absent_agent_is_in_no_statistic():
    experiment = trained("agent=a2c", *crowd(comings=True), "env.num_envs=1", "buffer.length=5", "steps=10")
    mean = next(value for key, value in experiment.agent.policy.state_dict().items() if key.endswith("mean"))
    assert mean[:2].tolist() == pytest.approx([(5 * 1 + 2 * 2) / 9, (1 + 10 + 7) / 9], abs=1e-3)


def test_a_move_gets_all_rewards_until_the_players_next_turn_and_the_loser_sees_the_loss():
    experiment = trained("agent=dqn", *crowd("Turns", names="players"), *IDLE, "steps=5")
    assert moves(experiment.learners["player"]) == [
        *[(0, 0, 0.5, 2, ""), (0, 2, 0.5, 4, ""), (0, 4, 1001, 5, "terminated")],
        *[(1, 1, 9.5, 3, ""), (1, 3, 10 - 0.5 - 1000, 5, "terminated")],
    ]


def test_a_window_follows_one_agent_over_the_others_turns_and_ends_with_its_episode():
    batch = stored(trained("agent=dqn", *crowd("Turns", names="players"), *IDLE, "steps=10").learners["player"], 3)
    times = [row[mask, 1].tolist() for row, mask in zip(batch.observation, batch.mask, strict=True)]
    assert sorted(times) == sorted([[0, 2, 4], [2, 4], [4], [1, 3], [3]] * 2)


@pytest.mark.parametrize("env", ["Crowd", "Stateless"])
def test_at_a_time_limit_the_critic_gets_the_last_state_and_not_the_next_episodes(env):
    batch = stored(trained("agent=masac", *crowd(env, action="continuous"), *IDLE, "steps=10").learners["bee"])
    state = batch.next_observation["privileged_state"]
    times = state[..., 0] if env == "Crowd" else state["bee_2"][..., 1]
    assert times[batch.truncated].tolist() == [5] * 6


def test_a_critic_of_joint_actions_gets_the_others_actions_of_the_same_step():
    experiment = trained("agent=maddpg", *crowd(names="two", action="continuous"), *IDLE, *RAW, "steps=5")
    bees, wasp = (experiment.learners[name] for name in ("bee", "wasp"))
    of_bees, of_the_wasp = stored(bees).action.reshape(5, 2), stored(wasp).action.reshape(5, 2)
    assert torch.equal(wasp.label(stored(wasp)).observation[OTHER_ACTIONS][:, 0], torch.cat([of_bees, 0 * of_bees], 1))
    first_bee = bees.label(stored(bees)).observation[OTHER_ACTIONS][::2, 0]
    assert torch.equal(first_bee, torch.cat([of_bees * torch.tensor([0, 1]), of_the_wasp], 1))


def test_an_episode_counts_once_and_its_return_is_the_mean_over_its_agents():
    run = train("run", *small("ppo", steps=100), *crowd(names="two", comings=True), "env.info.effort=last")
    returns = {"return": (2 + 50 + 200) / 3, "bee/return": (2 + 200) / 2, "wasp/return": 50, "length": 5}
    last = run.rows()[-1]
    for name, value in (returns | {"effort": (2 + 5 + 5) / 3}).items():
        assert last[f"eval/{name}"] == pytest.approx(value)
        assert [row for row in run.rows() if f"episode/{name}" in row][-1][f"episode/{name}"] == pytest.approx(value)
    assert (last["step"], last["episode/count"]) == (100, 20)


@pytest.mark.parametrize(
    ("policies", "groups"),
    [("shared", ["bee", "wasp"]), ("indexed", ["bee", "wasp"]), ("separate", ["bee_0", "wasp", "bee_1"])],
)
def test_agents_are_grouped_by_name_and_spaces(policies, groups):
    experiment = longrein.build([*small("ppo"), *crowd(names="two"), f"env.policies={policies}"])
    assert list(experiment.learners) == groups
    assert ("agent_index" in str(experiment.agent.context.spaces.observation)) == (policies == "indexed")


def test_a_groups_own_settings_hold_for_it_alone():
    shared = [*small("ppo"), *crowd(names="two")]
    usual, changed = trained(*shared), trained(*shared, "env.groups.wasp.agent.lr=0.1")
    for group, is_same in (("bee", True), ("wasp", False)):
        assert torch.equal(*(weights(each.learners[group].agent.policy) for each in (usual, changed))) == is_same


def test_the_memory_of_all_groups_buffers_is_counted():
    overrides = ["agent=masac", *crowd(names="two", action="continuous"), *IDLE, "buffer.capacity=200", "steps=200"]
    storages = [learner.buffer.storage for learner in trained(*overrides).learners.values()]
    taken = sum(
        leaf.nbytes for storage in storages for leaf in leaves(storage.state_dict()).values() if hasattr(leaf, "nbytes")
    )
    assert 0.7 * taken < buffer_bytes(checked(overrides)) < 1.5 * taken


def test_the_agents_of_an_env_share_its_chance_of_a_random_action():
    exploration = longrein.build([*small("dqn"), *crowd(), "exploration=per_env_epsilon"]).exploration
    assert exploration.chance(0).tolist() == pytest.approx([0.4] * 3 + [0.4**8] * 3)
