"""Real Inductor, at widths and batch sizes for which it takes the rewrites that real runs take."""

import pytest
from agreement import WITHOUT_DROPOUT, assert_compiled_agrees
from helpers import OFFLINE, crowd, kind_for, probe

from longrein import agents
from longrein.config import catalog

pytestmark = pytest.mark.slow

ROLLOUT = ["steps=1024", "env.num_envs=8", "buffer.length=64"]
MINIBATCHES = [*ROLLOUT, "agent.epochs=2", "agent.batch_size=256"]
EPISODES = ["steps=1024", "env.num_envs=8", "buffer.episodes=64"]
REPLAY = ["steps=352", "buffer.warmup=300", "buffer.train_every=8", "buffer.batch_size=256", "buffer.capacity=400"]
REPLAY += ["exploration.random_steps=300"]
DATASET = ["steps=6", "buffer.batch_size=256"]
SIZES = {
    "reinforce": EPISODES,
    "vpg": [*ROLLOUT, "buffer=rollout", "agent.baseline_steps=3"],
    "a2c": ROLLOUT,
    "ppo": MINIBATCHES,
    "pqn": MINIBATCHES,
    **dict.fromkeys(("dqn", "rainbow", "qmix"), (*REPLAY, "agent.target_every=3")),
    **dict.fromkeys(("td3", "sac", "tqc", "crossq", "xqc"), REPLAY),
    **dict.fromkeys(("bc", "iql"), DATASET),
    "dt": ["steps=6", "buffer.batch_size=64", "buffer.length=8"],
}


def test_every_agent_class_is_among_them():
    classes = {catalog.read("agent", agent)["agent"]["_target_"].rpartition(".")[2] for agent in SIZES}
    assert classes == set(agents.__all__) - {"Agent", "Roles"}


@pytest.mark.parametrize("agent", SIZES)
def test_a_compiled_agent_learns_what_an_eager_one_does(agent, experience, notices):
    env = crowd(noisy=True, comings=True) if agent == "qmix" else probe("Noise", action=kind_for(agent))
    overrides = [f"agent={agent}", "agent.hidden=[64,64]", "agent.lr=linear(1e-3,1e-4)", "device=cpu", *env]
    if agent in OFFLINE:
        overrides.append(f"dataset={experience(*env, steps=600)}")
    notices.clear()
    assert_compiled_agrees(*overrides, *SIZES[agent], *WITHOUT_DROPOUT.get(agent, ()))
    assert not notices  # A step that falls back to eager only warns.
