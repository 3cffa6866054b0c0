import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import checked, cli, outcome, probe, sabotage, small, train
from privileged import secret
from tensor_envs import tensor_env

import longrein
from longrein import sources
from longrein.assembly import stand_ins
from longrein.assembly.components import make_env
from longrein.core import tree
from longrein.core.history import History
from longrein.core.spaces import Spaces
from longrein.errors import ConfigError

HISTORY = "env.history=3"
EVERY_KIND = Dict(
    vector=Box(-1, 1, (2, 3)),
    picture=Box(0, 255, (6, 6, 3), np.uint8),
    pair=Tuple([Discrete(3, start=2), MultiBinary(2)]),
    dials=MultiDiscrete([2, 4]),
    critic=Box(-1, 1, (2,)),
)


def test_each_kind_of_part_is_stacked_within_its_space_and_privileged_ones_are_not():
    history = History(single := Spaces(EVERY_KIND, Discrete(2)), 3)
    episode = stand_ins.observations(single.layout, 5, np.random.default_rng(0))
    stack = history.first(tree.take(episode, slice(1)))
    for time, frames in enumerate([(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3)]):
        stack = history.pushed(stack, tree.take(episode, slice(time, time + 1))) if time else stack
        assert history.stacked.observation.contains(tree.take(stack, 0))
        np.testing.assert_equal(stack["vector"][0], episode["vector"][list(frames)].ravel())
        np.testing.assert_equal(stack["picture"][0], episode["picture"][list(frames)])
        np.testing.assert_equal(stack["pair"][0][0], episode["pair"][0][list(frames)])
        np.testing.assert_equal(stack["critic"][0], episode["critic"][time])
        np.testing.assert_equal(tree.take(history.newest(stack), 0), tree.take(episode, time))
        np.testing.assert_equal(tree.take(history.along(episode), time), tree.take(stack, 0))


def test_an_image_that_is_stacked_already_is_refused():
    with pytest.raises(ConfigError, match="leave out the wrapper that stacks it already"):
        History(Spaces(Box(0, 255, (2, 6, 6, 3), np.uint8), Discrete(2)), 2)


@pytest.mark.parametrize("env", [[], ["env.workers=2"], ["env.batched=true"], ["env=tensor_cartpole"]], ids=str)
def test_a_stack_has_its_own_episodes_observations_and_no_others(env):
    command = [*small("dqn"), "env=cartpole", *env, "exploration=random", "exploration.random_steps=0"]
    plain, stacked = (longrein.build([*command, *more]).source for more in ([], [HISTORY]))
    frames, endings = [None, None], 0
    for single, step in itertools.islice(zip(sources.steps(plain), sources.steps(stacked), strict=False), 60):
        for row in range(2):
            frames[row] = frames[row] if single.time[row] else [single.observation[row]] * 3
            np.testing.assert_equal(step.observation[row], np.concatenate(frames[row]))
            frames[row] = [*frames[row][1:], single.next_observation[row]]
            np.testing.assert_equal(step.next_observation[row], np.concatenate(frames[row]))
        endings += step.done.sum()
    plain.close(), stacked.close()
    assert endings > 2


def test_it_lets_a_policy_recall_what_it_no_longer_sees():
    command = [
        *tensor_env("Blink"),
        "steps=4000",
        "buffer.length=32",
        "agent.lr=3e-3",
        "eval.every=0",
        "eval.episodes=100",
    ]
    returns = [train(str(length), *command, f"env.history={length}").summary()["eval_return"] for length in (2, 3)]
    assert returns[0] < 0.65 and returns[1] == 1


@pytest.mark.parametrize(
    "env", [["env=cartpole"], [*secret(steps=5, pictures=True), "env.action_mask=true"]], ids=["plain", "dict"]
)
def test_it_resumes_exactly_and_the_saved_policy_keeps_the_stack_itself(env):
    command = [*small("dqn"), *env, HISTORY]
    assert cli("train", *command, *sabotage(21), "hydra.run.dir=stopped").code == 143
    assert outcome(train("stopped", *command)) == outcome(train("whole", *command))
    policy, recipe, seen = longrein.load("whole"), make_env(checked(command)), []
    policy.network.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    envs = recipe.vector([0])
    for seed in range(2):
        stack, _ = envs.reset([seed]), policy.reset()
        for _ in range(4):
            newest = tree.take(policy.history.newest(stack), 0)
            if isinstance(newest, dict):  # It needs no privileged part.
                action = policy.act({key: newest["observation"][key] for key in ("policy", "camera")}, None, [1, 1])
            else:
                action = policy.act(newest)
            tree.apply(np.testing.assert_array_equal, seen[-1], stack)
            stack = envs.step(np.array([action])).next_observation


@pytest.mark.parametrize("kind", ["torchscript", pytest.param("onnx", marks=pytest.mark.slow)])
@pytest.mark.parametrize("memory", [[], ["network.memory=gru", "network.memory_span=2"]], ids=["plain", "recurrent"])
def test_an_exported_model_starts_from_zeros_and_acts_as_the_policy_does(kind, memory):
    train("run", *small("td3"), "env=pendulum", HISTORY, *memory)
    assert "next_history" in cli("export", "run", f"--{kind}", "model").out
    policy, env = longrein.load("run"), gymnasium.make("Pendulum-v1")
    carried = [np.zeros((1, policy.network.encoder.memory_width), np.float32)] if memory else []
    carried.append(np.zeros((1, 3 * 3 + 1), np.float32))
    if kind == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession("model")

    def model(*inputs):
        if kind == "onnx":
            return session.run(None, {end.name: value for end, value in zip(session.get_inputs(), inputs, strict=True)})
        return [each.numpy() for each in torch.jit.load("model")(*map(torch.from_numpy, inputs))]

    observation, _ = env.reset(seed=0)
    for _ in range(5):
        action, *carried = model(observation[None], *carried)
        np.testing.assert_allclose(action[0], policy.act(observation), atol=1e-5)
        observation = env.step(action[0])[0]


def test_datasets_hold_single_observations_and_are_stacked_when_they_are_loaded():
    env = probe("Noise", action="discrete")
    for path, more in (("plain", []), ("stacked", [HISTORY])):
        train(
            path, *small("dqn"), *env, "exploration=random", "exploration.random_steps=0", "buffer.capacity=120", *more
        )
    assert not cli("collect", "stacked", "--episodes", 2, "--out", "collected").code
    student = [*small("bc"), *env]
    stored = [longrein.build([*student, HISTORY, f"dataset={path}"]) for path in ("plain", "stacked")]
    played = longrein.build([*small("dqn"), *env, "exploration=random", "exploration.random_steps=0", HISTORY]).source
    first_env = [step.observation[0] for step in itertools.islice(sources.steps(played), 60)]
    for experiment in stored:
        experiment.source.learner.observe(experiment.source.collect())
        np.testing.assert_equal(
            experiment.buffer.storage.read("observation", np.arange(60)[:, None])[:, 0].numpy(), first_env
        )
    assert train("from_collected", *student, "dataset=collected").summary()["updates"]


def test_a_teacher_without_a_history_sees_the_newest_observation():
    train("teacher", *small("ppo"), *secret(steps=4), "network.actor_inputs=all")
    command = [
        *small("bc", offline=False),
        *secret(steps=4),
        "exploration=none",
        "hook=[teacher]",
        "hook.teacher.run=teacher",
    ]
    command = [item for item in command if "random_steps" not in item]
    source, teacher = longrein.build([*command, HISTORY]).source, longrein.load("teacher")
    for step in itertools.islice(sources.steps(source), 12):
        newest = {"policy": step.observation["policy"][0, -1:], "critic": step.observation["critic"][0]}
        assert step.action[0] == teacher.act(newest)
