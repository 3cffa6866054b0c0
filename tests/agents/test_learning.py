"""Each agent learns an env whose answer is known."""

import pytest
import torch
from helpers import cli, probe, train, trained

import longrein
from longrein.assembly.saved_policy import SavedPolicy

BASE = ["agent.hidden=[32]", "agent.lr=linear(2e-2,0)", "eval.every=0", "eval.episodes=8", "device=cpu"]
REPLAY = ["steps=600", "buffer.batch_size=32", "buffer.warmup=100", "buffer.train_every=1"]
DQN = ["agent=dqn", *REPLAY, "exploration.random_steps=200", "agent.target_every=20"]
ACTOR_CRITIC = [*REPLAY, "exploration.random_steps=300", "agent.tau=0.1", "agent.hidden=[32,32]", "agent.lr=5e-3"]
ONLINE = {
    "reinforce": ["steps=4000", "env.num_envs=8", "buffer.episodes=16"],
    "vpg": ["steps=4000", "env.num_envs=8", "buffer.episodes=16", "agent.baseline_steps=2", "agent.lr=linear(1e-2,0)"],
    "a2c": ["steps=4000", "buffer.length=2", "agent.lr=linear(5e-3,0)"],
    "ppo": ["steps=2048", "buffer.length=16", "agent.epochs=4"],
}


def score(action, *overrides):
    return train("run", *BASE, *overrides, *probe("Cue", action=action)).summary()["eval_return"]


@pytest.mark.parametrize("action", ["discrete", "continuous"])
@pytest.mark.parametrize("agent", ONLINE)
def test_policy_gradients(agent, action):
    spread = ["agent.initial_log_std=-1"] if action == "continuous" else []
    assert score(action, f"agent={agent}", *ONLINE[agent], *spread) > 0.95


@pytest.mark.parametrize("action", ["multi-discrete", "binary"])
@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_several_choices_at_once(agent, action):
    assert score(action, f"agent={agent}", *ONLINE[agent]) == 1


@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac"])
def test_actor_critics(agent):
    cool = ["agent.initial_temperature=0.05"] * (agent == "sac")
    assert score("continuous", f"agent={agent}", *ACTOR_CRITIC, *cool) > 0.95


@pytest.mark.parametrize(
    "option",
    [
        "seed=0",
        "agent.double=true",
        "agent.dueling=true",
        "buffer=prioritized",
        "buffer.n_step=3",
        "exploration=noisy_net",
    ],
)
def test_dqn_learns_the_true_values(option):
    assert score("discrete", *DQN, "reward_signal.extrinsic.gamma=0.5", option) == 1
    values = longrein.load("run").network.values(torch.tensor([[-1.0, 0, 0], [1, 0, 0]]))
    torch.testing.assert_close(values, torch.tensor([[0.5, 0, 0], [0, 0, 0.5]]), atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("agent", "action", "own"),
    [
        ("iql", "discrete", ["agent.tau=0.1", "agent.beta=10"]),
        ("iql", "continuous", ["agent.tau=0.1", "agent.beta=10"]),
        ("td3_bc", "continuous", ["agent.tau=0.1", "agent.bc_alpha=20", "agent.hidden=[32,32]", "agent.lr=5e-3"]),
        ("dt", "discrete", ["agent.return_scale=1", "buffer.length=2", "agent.dropout=0", "agent.lr=3e-3"]),
        ("dt", "continuous", ["agent.return_scale=1", "buffer.length=2", "agent.dropout=0", "agent.lr=3e-3"]),
    ],
)
def test_offline_agents_beat_their_random_data(agent, action, own, experience):
    dataset = experience(*probe("Cue", action=action), steps=600)
    assert score(action, f"agent={agent}", f"dataset={dataset}", "steps=300", "buffer.batch_size=64", *own) > 0.9
    if (agent, action) == ("dt", "discrete"):
        assert SavedPolicy("run", target_return=0).evaluate().returns.mean() == 0


@pytest.mark.parametrize("action", ["discrete", "continuous"])
def test_imitation_from_a_teacher_and_from_its_episodes(action):
    env = probe("Cue", action=action)
    train("teacher", *BASE, "agent=ppo", *ONLINE["ppo"], *env)
    assert cli("collect", "teacher", "--episodes", 10, "--out", "shown").code == 0
    students = {
        "bc": ["agent=bc", "dataset=shown", "steps=100"],
        "dagger": ["agent=bc", "hook=[teacher]", "hook.teacher.run=teacher", "steps=200", "buffer.warmup=20"],
    }
    if action == "discrete":
        students["gail"] = ["agent=ppo", *ONLINE["ppo"], "reward_signal=[gail]", "reward_signal.gail.dataset=shown"]
    for name, overrides in students.items():
        assert train(name, *BASE, *overrides, *env).summary()["eval_return"] > 0.9, name


@pytest.mark.parametrize(("ending", "value"), [("truncated", 2), ("terminated", 1)])
@pytest.mark.parametrize("agent", ["ppo", "dqn", "td3"])
def test_a_time_limit_is_no_ending(agent, ending, value):
    own = {"ppo": ONLINE["ppo"], "dqn": [*DQN, "steps=300"], "td3": [*REPLAY, "steps=400", "agent.tau=0.5"]}[agent]
    env = probe("Steady", length=1, ending=ending, action="continuous" if agent == "td3" else "discrete")
    learner = trained(*BASE, f"agent={agent}", *own, *env, "reward_signal.extrinsic.gamma=0.5").agent
    found = learner.context.heads.in_env_units(learner.state_values(torch.ones(1, 1)))
    assert found.item() == pytest.approx(value, abs=0.1)
