import os
from pathlib import Path

os.environ |= {
    "OMP_NUM_THREADS": "1",
    # for runs in other processes
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
}
if "LONGREIN_TEST_DEVICE" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Otherwise `device=auto` would take a GPU.

import functools
import gc

import hydra_cache
import pytest
import torch
from helpers import FOR_TEAMS, OFFLINE, crowd, kind_for, listening, probe, small, train

from longrein.compiler import compiled, inductor


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks all of PyTorch.
    gc.set_threshold(50_000)  # Composing a config makes and drops many thousands of objects.


@pytest.fixture(scope="session", autouse=True)
def _shared_composition():
    with pytest.MonkeyPatch.context() as patch:
        hydra_cache.install(patch)
        yield


@pytest.fixture(autouse=True)
def _in_a_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def experience(tmp_path_factory):
    """The directory of a run that played at random, and kept every step. Do not change it."""

    @functools.cache
    def make(*env, steps=120):
        agent = (
            ["agent=dqn"]
            if {"env=cartpole", "env=acrobot", "env=corridor", "env.kwargs.action=discrete"} & set(env)
            else ["agent=td3"]
        )
        if {"env.kwargs.action=multi-discrete", "env.kwargs.action=binary"} & set(env):
            teacher = train(tmp_path_factory.mktemp("teacher"), *small("ppo", steps=20), *env)
            agent = ["agent=bc", "hook=[teacher]", f"hook.teacher.run={teacher.path}"]
        idle = ["exploration=random", "buffer.warmup=1e6", f"buffer.capacity={steps}", "agent.hidden=[8]"]
        settings = [f"steps={steps}", "eval.every=0", "eval.episodes=1", "device=cpu", "compile=false"]
        return train(tmp_path_factory.mktemp("experience"), *agent, *env, *idle, *settings).path

    return make


@pytest.fixture(scope="session")
def setting(experience):
    """A small experiment for any agent, on the noise probe or a crowd unless an env is given."""

    def make(agent, env=None, **options):
        env = env or (crowd if agent in FOR_TEAMS else functools.partial(probe, "Noise"))(action=kind_for(agent))
        return [*small(agent, **options), *env, *([f"dataset={experience(*env)}"] if agent in OFFLINE else [])]

    return make


@pytest.fixture
def traces(monkeypatch):
    """Runs each traced graph as it is. That checks all but Inductor, which takes many seconds for each."""
    steps = []

    def interpret(step, arguments, examples):
        steps.append(step)
        graph, state, rebuild = inductor.trace(step, arguments, examples)
        return torch.no_grad()(lambda tensors, unchanged: rebuild(iter(graph(*state, *tensors))))

    monkeypatch.setattr(inductor, "compile_step", interpret)
    monkeypatch.setattr(compiled, "obstacle", lambda device: None)
    return steps


@pytest.fixture
def notices():
    with listening() as found:
        yield found
