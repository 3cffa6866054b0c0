"""A run that keeps its experience on the device. The same run through NumPy is its yardstick."""

import contextlib

import numpy as np
import pytest
import torch
from helpers import COMBINED, OFF_POLICY, ON_POLICY, checked, cli, kind_for, outcome, sabotage, small, train
from simulators import simulator
from tensor_envs import WATCHED, tensor_env
from torch._subclasses import FakeTensorMode

import longrein
from longrein.assembly import building
from longrein.envs.tensor_env import TensorBatch
from longrein.store import tensor_files

ON_THE_DEVICE = "Experience stays on the device"
MEMORY = ["network.memory=gru", "network.memory_span=2", "network.memory_inputs=[action,reward]"]
NEED_ARRAYS = {"reinforce": "buffer Episodes", "vpg": "buffer Episodes", "rainbow": "exploration NoisyNet"}
CASES = {
    **{name: [*small(name), *tensor_env(action=kind_for(name))] for name in ("a2c", "ppo", "dqn", "pqn", "td3", "sac")},
    **{kind: [*small("ppo"), *tensor_env(action=kind)] for kind in ("continuous", "multi-discrete", "mixed")},
    "soft_q": [*small("dqn"), *tensor_env(), "exploration=soft_q", "exploration.temperature=linear(2,0.1)"],
    "per_env_epsilon": [*small("dqn"), *tensor_env(), "exploration=per_env_epsilon", "buffer.n_step=3"],
    "random": [*small("td3"), *tensor_env(action="continuous"), "exploration=random", "exploration.random_steps=0"],
    "ppo with memory": [*small("ppo"), *tensor_env(), *MEMORY],
    "dqn with memory": [*small("dqn"), *tensor_env(), *MEMORY],
    "history": [*small("ppo"), *tensor_env(), "env.history=3"],
    "long rollouts": [*small("ppo", steps=600), *tensor_env(), "buffer.length=150", "agent.batch_size=100"],
    "simulator": [*small("ppo"), *simulator(length=7, staggers=True), "env.info.tracking=mean", "env.history=2"],
    "previous": [*small("sac"), *simulator(length=7, gives_last=False), "env.final_observation=previous"],
}


def run_saying(path, *overrides):
    result = cli("train", *overrides, f"hydra.run.dir={path}")
    assert not result.code, result.err
    return tensor_files.load(f"{path}/checkpoint.pt")["experiment"], result.out + result.err


def assert_alike(found, expected, place=""):
    if isinstance(expected, (dict, list, tuple)):
        keys = expected.keys() - {"__notes__"} if isinstance(expected, dict) else range(len(expected))
        for key in keys:
            assert_alike(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, (np.ndarray, torch.Tensor, float)):
        assert type(found) is type(expected) and getattr(found, "dtype", None) == getattr(expected, "dtype", None), (
            place
        )
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=place)
    else:
        assert found == expected, place


@pytest.mark.parametrize("case", CASES)
def test_it_stores_learns_and_logs_what_a_run_through_numpy_does(case):
    once = ["log.every=1000", "eval.every=0"]
    found, said = run_saying("device", *CASES[case], *once)
    expected, said_with_a_hook = run_saying("host", *CASES[case], *once, *WATCHED)
    assert ON_THE_DEVICE in said and "through NumPy, because the hook watch takes arrays" in said_with_a_hook
    assert_alike(*([each[part] for part in ("agent", "buffer", "signals")] for each in (found, expected)))
    assert_alike(*([each["source"][part] for part in ("observation", "time", "carry")] for each in (found, expected)))
    ours, theirs = (
        longrein.results(path).iloc[-1].filter(regex="^(episode|buffer|eval)/") for path in ("device", "host")
    )
    assert ours["episode/count"] > 5 and ours.to_dict() == pytest.approx(theirs.to_dict(), rel=1e-4)


@pytest.mark.parametrize("agent", sorted({*ON_POLICY, *OFF_POLICY, *COMBINED} - CASES.keys()))
def test_every_other_online_agent_trains_on_a_tensor_env_and_says_how(agent):
    state, said = run_saying("run", *small(agent, steps=60), *tensor_env(action=kind_for(agent)))
    assert state["agent"]["updates"] and NEED_ARRAYS.get(agent, ON_THE_DEVICE) in said


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["exploration._target_=tensor_envs.Doubled"], "the exploration Doubled takes arrays"),
        (["reward_signal=[extrinsic,count]"], "the reward signal Count takes arrays"),
        (["buffer=prioritized"], "the buffer Prioritized takes arrays"),
    ],
)
def test_a_part_that_needs_arrays_is_named_with_the_cost(overrides, cause):
    assert f"{cause}. The env is then never compiled" in run_saying("run", *CASES["td3"], "steps=30", *overrides)[1]


@pytest.mark.parametrize("case", ["ppo with memory", "dqn", "history", "long rollouts", "simulator", "previous"])
def test_it_resumes_exactly(case):
    assert cli("train", *CASES[case], *sabotage(44), "hydra.run.dir=stopped").code == 143
    resumed = outcome(train("stopped", *CASES[case]))
    assert resumed == outcome(train("whole", *CASES[case])) and resumed[0]["exact"]


def test_a_run_that_ended_within_a_block_extends_exactly():
    command = [*CASES["sac"], "buffer.train_every=8", "env.history=2"]
    train("extended", *command, "steps=52")
    assert len({train(path, *command, "steps=100").summary()["weights_sha256"] for path in ("extended", "whole")}) == 1


def test_a_tensor_env_resumes_without_a_replay(monkeypatch):
    command = [*CASES["ppo"], "eval.episodes=0", "eval.every=0"]
    train("run", *command, "steps=100")
    steps, advance = [], TensorBatch.advance
    monkeypatch.setattr(TensorBatch, "advance", lambda *arguments: steps.append(1) or advance(*arguments))
    train("run", *command, "steps=120")
    assert len(steps) == 10


@pytest.mark.parametrize("case", ["ppo", "sac", "simulator"])
def test_how_often_it_logs_changes_nothing(case):
    first, second = (train(str(every), *CASES[case], f"log.every={every}").summary() for every in (3, 1000))
    assert first["weights_sha256"] == second["weights_sha256"]


def test_a_simulator_that_cannot_be_restored_leaves_no_episode_open():
    command = [*small("td3"), *simulator(length=7), "buffer.capacity=4000", "buffer.warmup=4000", "env.num_envs=100"]
    train("run", *command, "env.reseed_every=1", "steps=1100")
    state, said = run_saying("run", *command, "env.reseed_every=1", "steps=1300")
    columns = state["buffer"]["storage"]["columns"]
    assert (
        "began a new episode" in said and not columns["time"][1100:1200].any() and columns["truncated"][1000:1100].all()
    )


@pytest.mark.parametrize("agent", ["ppo", "td3"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "The reward of env 1 is not"),
        ("speed", "observation.policy of env 1 is not"),
        ("shape", "(2, 7), not (2, 4)"),
    ],
)
def test_a_fault_is_named_as_on_the_host_and_is_never_saved(agent, fault, message):
    quiet = ["log.every=1000", "eval.every=0", "hydra.run.dir=run"]
    result = cli("train", *small(agent), *simulator("Faulty", fault=fault), *quiet)
    assert result.code and message in result.err
    assert tensor_files.load("run/checkpoint.pt")["experiment"]["clock"]["step"] == 0


@pytest.mark.parametrize(
    "overrides",
    [
        [*small("ppo"), "env=tensor_cartpole", "tuned=null"],
        [*CASES["mixed"], "env.history=2", *MEMORY],
        [*CASES["dqn"], "buffer.n_step=3"],
        [*small("ppo"), *simulator("Idle")],
        [*small("sac"), *simulator("Idle"), "env.history=2"],
    ],
    ids=["cartpole", "mixed", "dqn", "simulator", "simulator with replay"],
)
def test_collecting_a_rollout_reads_no_value_before_its_end(overrides, monkeypatch):
    """A tensor on the meta device has no values, and fake mode refuses to mix it with one on the CPU."""
    meta = torch.device("meta")
    monkeypatch.setattr(building, "pick_device", lambda *_: meta)
    config = checked([*overrides, "log.every=1000"])
    recipe = building.make_env(config)
    monkeypatch.setattr(type(recipe), "device", property(lambda _: torch.device("cpu"), lambda *_: None))
    experiment = building.build(config, env=recipe)  # The env starts on the CPU, where its first observation is read.
    source, learner = experiment.source, experiment.source.learner
    with contextlib.closing(source):
        batched = getattr(source.envs, "_envs", source.envs)
        batched._device = meta
        if isinstance(env := batched._env, TensorBatch):
            env._state, env._time = torch.utils._pytree.tree_map(lambda leaf: leaf.to(meta), (env._state, env._time))
            env._env.pull = getattr(env._env, "pull", torch.zeros(())).to(meta)
        assert source.use_device_path().startswith(ON_THE_DEVICE)
        settled = []
        monkeypatch.setattr(type(source), "settle", lambda _: settled.append(experiment.clock.step))
        with FakeTensorMode(allow_non_fake_inputs=True):
            while not (batches := list(learner.buffer.batches())):
                learner.observe(source.collect())
            batch = learner.label(batches[0])
    assert settled == ([20] if batch.fresh else []) and experiment.clock.step == 20
    assert {leaf.device for leaf in torch.utils._pytree.tree_leaves(batch) if isinstance(leaf, torch.Tensor)} == {meta}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["mixed", "dqn with memory"])
def test_a_block_compiles_into_one_program_that_learns_the_same_and_resumes_exactly(case, notices, monkeypatch):
    command, calls, advance = (
        [*CASES[case], "env.history=2", "eval.episodes=0", "eval.every=0"],
        [],
        TensorBatch.advance,
    )
    expected = run_saying("eager", *command)[0]
    monkeypatch.setattr(TensorBatch, "advance", lambda *arguments: calls.append(1) or advance(*arguments))
    found = run_saying("whole", *command, "compile=true")[0]
    assert not notices and len(calls) < 10  # It is traced and checked, and takes none of the 60 steps.
    assert_alike(found["buffer"], expected["buffer"])
    assert cli("train", *command, "compile=true", *sabotage(44), "hydra.run.dir=stopped").code == 143
    assert (
        train("stopped", *command, "compile=true").summary()["weights_sha256"]
        == (longrein.train([*command, "compile=true", "hydra.run.dir=whole"])["weights_sha256"])
    )
