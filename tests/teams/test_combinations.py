"""With several agents, any two features train, evaluate and resume bit for bit, or are refused."""

import pytest
from helpers import (
    COMBINED,
    FOR_TEAMS,
    OFF_POLICY,
    ON_POLICY,
    assert_resumes_exactly,
    assert_resumes_in_memory,
    checked,
    crowd,
    kind_for,
    probe,
    small,
)
from pairwise import Design

from longrein import ConfigError

JOINT, MIXING = ("maddpg", "masac"), ("vdn", "qmix")
ENVS = {
    "one group": crowd(noisy=True),
    "two groups": crowd(names="two", noisy=True),
    "comings": crowd(comings=True, noisy=True),
    "no state": crowd("Stateless", noisy=True),
    "turns": crowd("Turns", noisy=True),
    "pool": [*crowd(names="sides", noisy=True), "env.opponent=pool", "env.pool_every=12", "env.pool_size=2"],
    "turns against random": [*crowd("Turns", names="players", noisy=True), "env.opponent=random"],
}
SIGNALS = {
    "extrinsic": [],
    "bonuses": [
        "reward_signal=[extrinsic,rnd,curiosity]",
        "reward_signal.rnd.hidden=[4]",
        "reward_signal.curiosity.hidden=[4]",
    ],
    "info": ["reward_signal=[extrinsic,info]", "reward_signal.info.key=effort"],
}
FEATURES = {
    "agent": (*FOR_TEAMS, "ppo", "reinforce", "dqn", "sac"),
    "env": tuple(ENVS),
    "policies": ("shared", "indexed", "separate"),
    "signal": tuple(SIGNALS),
    "memory": ("none", "gru"),
    "masks": (False, True),
    "compile": (False, True),
}


def joint_actions_need_simultaneous_moves(agent, env):
    return agent not in (*JOINT, *MIXING) or not env.startswith("turns")


def mixed_agents_share_a_policy(agent, policies):
    return agent not in MIXING or policies != "separate"


def qmix_has_one_signal(agent, signal):
    return agent != "qmix" or signal == "extrinsic"


def a_critic_of_joint_actions_has_no_memory(agent, memory):
    return agent not in JOINT or memory == "none"


def masks_need_choices(agent, masks):
    return not masks or kind_for(agent) == "discrete"


REFUSALS = [
    joint_actions_need_simultaneous_moves,
    mixed_agents_share_a_policy,
    qmix_has_one_signal,
    a_critic_of_joint_actions_has_no_memory,
]
DESIGN = Design(FEATURES, [*REFUSALS, masks_need_choices])


def overrides_of(row):
    agent = row["agent"]
    env = [*ENVS[row["env"]], f"env.kwargs.action={kind_for(agent)}", f"env.kwargs.masks={row['masks']}"]
    memory = ["network.memory=gru", "network.memory_size=4", "network.memory_span=2"] * (row["memory"] == "gru")
    others = [f"env.policies={row['policies']}", f"compile={row['compile']}", "steps=60", "eval.episodes=1"]
    return [*small(agent), *env, *SIGNALS[row["signal"]], *memory, *others]


@pytest.fixture
def _any_setting_is_taken(monkeypatch):
    monkeypatch.setattr("longrein.assembly.effects.idle_settings", lambda *arguments: ())


@pytest.mark.usefixtures("_any_setting_is_taken")
@pytest.mark.parametrize("row", DESIGN.rows(seed=0), ids=lambda row: ",".join(map(str, row.values())))
def test_a_row_resumes_exactly(row, traces):
    experiment = assert_resumes_in_memory(*overrides_of(row), stop=34)
    assert all(learner.agent.updates for learner in experiment.learners.values())
    assert bool(traces) == row["compile"]


@pytest.mark.parametrize("rule", REFUSALS, ids=lambda rule: rule.__name__)
def test_a_rule_leaves_out_only_what_is_refused(rule):
    violations = list(DESIGN.violations(rule))
    assert violations
    for row in violations:
        with pytest.raises(ConfigError):
            checked(overrides_of(row))


@pytest.mark.parametrize("agent", sorted({*ON_POLICY, *OFF_POLICY, *COMBINED} - set(FEATURES["agent"])))
def test_every_other_online_agent_has_an_independent_form(agent):
    env = crowd(names="two", comings=True, noisy=True, action=kind_for(agent))
    assert assert_resumes_in_memory(*small(agent, steps=60), *env, stop=34).updates > 1


def test_a_stopped_run_ends_with_the_same_metrics():
    assert_resumes_exactly(*small("mappo"), *ENVS["pool"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        "mappo env=vmas env.max_episode_steps=7",
        "maddpg env=vmas env.id=balance env.max_episode_steps=7",
        "qmix env=simple_spread env.workers=1",
        "masac env=speaker_listener",
        "dqn env=tictactoe env.opponent=pool env.pool_every=30",
    ],
)
def test_other_peoples_envs_resume_exactly(env):
    agent, *overrides = env.split()
    assert_resumes_exactly(*small(agent), *overrides, "tuned=null")


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["agent=mappo", *probe("Noise")], "needs an env with several agents"),
        (["agent=vdn", *probe("Noise")], "needs an env with several agents"),
        (["eval.opponents=[.]"], "needs a game of two sides"),
        ([*crowd(), "env.opponent=self"], "needs two players, or two teams"),
        ([*crowd(), "env.pool_size=3"], "no effect without a pool"),
        ([*crowd(names="sides"), "env.opponent=pool", "steps=2e4"], "only the untrained policy"),
        ([*crowd(), "env.groups.wasp.agent.lr=0.1"], "no such group. The groups: bee"),
        ([*crowd(names="two"), "env.groups.wasp.buffer.length=3"], "must be the same for all groups"),
        ([*crowd(names="two"), "env.groups.wasp.agent.lr=-1"], "For the group wasp"),
        ([*crowd(), "agent.lr=0.1", "env.groups.bee.agent.lr=0.2"], "sets it for every group"),
        ([*crowd(), "hook=[reward_clip]"], "Wrap the env instead"),
        ([*crowd(), "reward_signal=[extrinsic,count]"], "has not declared that it takes several agents"),
        ([*crowd(), "env.history=2"], "does not work with several agents"),
        ([*crowd(), "processes=2"], "only one process"),
        (["agent=vdn", *crowd(), "buffer.n_step=3"], "buffer.n_step=1"),
        (["agent=mappo", *crowd(), "network.actor_inputs=[observation,privileged_state]"], "may not read"),
        (["env=pettingzoo", "env.id=arena:Arena"], "Set env=gym"),
        (["env=pettingzoo", "env.id=classic/tictactoe-v9"], "is unknown"),
    ],
)
def test_what_cannot_work_is_refused(overrides, said):
    with pytest.raises(ConfigError, match=said):
        checked(overrides)
