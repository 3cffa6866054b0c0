"""Every combination trains, or is refused with a fix that works."""

import copy
import functools
import itertools

import pytest
from helpers import AGENTS, COMBINED, OFFLINE, ON_POLICY, agent_of, checked, env_of, finish, probe

from longrein.assembly.building import build
from longrein.assembly.check import check
from longrein.assembly.compatibility import Part, Selection, conflicts
from longrein.assembly.problems import Refusal
from longrein.config import catalog
from longrein.config.compose import Composer, plain

KINDS = ("discrete", "continuous", "multi-discrete")
EXPLORATIONS, BUFFERS = (list(catalog.options(group)) for group in ("exploration", "buffer"))
BUFFERS.remove("hindsight")  # It needs an env with goals, and has tests of its own.
TINY = {
    "agent": {"hidden": [8], "epochs": 1, "baseline_steps": 1},
    "buffer": {
        "length": 4,
        "episodes": 1,
        "batch_size": 4,
        "warmup": 8,
        "train_every": 4,
        "updates": 1,
        "capacity": 64,
    },
    "exploration": {"random_steps": 0, "adapt_every": 1},
    "env": {"num_envs": 2},
}


@functools.cache
def composed(*overrides):
    config = Composer([*probe("Noise"), *overrides]).compose()
    return {key: plain(config[key]) for key in config if key not in ("hydra", "preset")}


def train_briefly(config):
    """Shrinks the run, and changes none of its choices."""
    for group, sizes in TINY.items():
        config[group] |= {key: value for key, value in sizes.items() if key in config[group]}
    config["network"] |= {"memory_span": 2, "burn_in": 1}
    if config["agent"].get("desired_kl"):  # It needs a second gradient step.
        config["agent"]["epochs"] = 2
    return finish(build(config | {"steps": 3 if config["dataset"] else 28, "compile": False, "device": "cpu"}))


@pytest.mark.parametrize("agent", [*AGENTS, "pqn"])
def test_the_whole_grid(agent, experience):
    def config(kind, cell):
        values = composed() | {group: composed(f"{group}={cell[group]}")[group] for group in cell if group != "dataset"}
        values = copy.deepcopy(values) | {"groups": {**cell, "env": "gym", "logger": "none", "network": "mlp"}}
        values["env"]["kwargs"] = {"action": kind}
        return check(values | {"dataset": cell["dataset"] and str(experience(*probe("Noise", action=kind)))})

    trained = 0
    settings = [(name, None) for name in EXPLORATIONS] + [("none", "PATH")]
    for (exploration, dataset), buffer, kind in itertools.product(settings, BUFFERS, KINDS):
        cell = {"agent": agent, "exploration": exploration, "buffer": buffer, "dataset": dataset}
        try:
            valid = config(kind, cell)
        except Refusal as refusal:
            assert all(problem.fix for problem in refusal.problems), refusal
            fixes = dict(fix.split("=") for problem in refusal.problems for fix in problem.fix)
            assert config(kind, cell | fixes)["groups"] != cell  # That cell is trained in its own turn.
        else:
            assert train_briefly(valid).agent.updates > 0, (cell, kind)
            trained += 1
    assert trained == {
        "reinforce": 3,
        "ppo": 3,
        "bc": 3,
        "dqn": 16,
        "ddpg": 20,
        "td3": 20,
        "sac": 22,
        "pqn": 7,
        "dt": 3,
        "td3_bc": 2,
    }.get(agent, 6)


@pytest.mark.parametrize("preset", catalog.options("tuned"))
def test_a_tuned_pair_takes_valid_swaps(preset, experience):
    """An agent's presets share the swaps out among themselves."""
    agent = agent_of(preset)
    env = env_of(preset)
    offline = agent in OFFLINE
    pair = [f"agent={agent}", *env, *([f"dataset={experience(*env, steps=220)}"] if offline else [])]
    run = train_briefly(checked([*pair, "env.max_episode_steps=6"]))
    usual, kind = catalog.agent_choices(agent), run.agent.context.spaces.actions.kind
    swaps = ["reward_signal=[extrinsic,curiosity,rnd]"] * (agent not in ("bc", "dt", "qmix"))
    for group in ("buffer",) if offline or agent in ON_POLICY else ("buffer", "exploration"):
        for name in sorted(set(catalog.options(group)) - {usual[group], "hindsight"}):
            parts = {
                key: Part.shipped(key, value)
                for key, value in (usual | {"agent": agent, group: name}).items()
                if key not in ("env", "network")
            }
            if not conflicts(Selection(**parts, action_kind=kind, dataset=offline)):
                swaps.append(f"{group}={name}")
    siblings = [name for name in catalog.options("tuned") if agent_of(name) == agent]
    for swap in swaps[: 1 if agent in COMBINED else None][siblings.index(preset) :: len(siblings)]:
        assert train_briefly(checked([*pair, "env.max_episode_steps=6", swap])).updates > 0, swap
    assert run.updates > 0
