import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import cli, context, episode, outcome, probe, sabotage, small, train, trained

import longrein
from longrein.core.experience import Step
from longrein.datasets.run_buffer import RunBuffer
from longrein.hooks import Hook, Hooks, RewardBaseline


def stored(run):
    return run.buffer.storage.columns["reward"][: run.buffer.storage.size]


def test_hooks_change_what_is_stored_in_order_and_not_what_is_logged():
    hooks = ["hook=[reward_scale,reward_clip]", "hook.reward_scale.scale=0.4"]
    run = trained(*small("dqn"), *probe("Counter"), *hooks)
    assert np.unique(stored(run)) == pytest.approx([0.4, 0.8, 1])
    assert run.source.metrics()["return"] == run.buffer.stats()["mean_return"] == 6


def test_hooks_apply_to_a_dataset(experience):
    env = probe("Counter", action="discrete")
    run = trained(*small("iql"), *env, f"dataset={experience(*env)}", "hook=[reward_scale]")
    assert np.unique(stored(run)) == pytest.approx([0.1, 0.2, 0.3])


def test_the_baseline_is_the_mean_reward_of_recent_episodes_in_any_env():
    hook, first, second = RewardBaseline(context(num_envs=2), episodes=2), episode([1, 3, 0]), episode([8])
    steps = [Step.join([first.rows(slice(time, time + 1)), second]) for time in range(3)]
    assert [hook(step, None)["reward"].tolist() for step in [*steps, steps[0]]] == [[1, 8], [-5, 0], [-8, 0], [-2, 5]]


class Widened(Hook):
    """Appends the largest reward that `info` has reported."""

    largest = 0.0

    def __call__(self, step, buffer):
        self.largest = max(self.largest, *(info["at"] for info in step.info))
        self.log(held=buffer.stats()["size"])

    def observation(self, observation):
        return np.concatenate([observation, np.full_like(observation, self.largest)], 1)

    def observation_space(self, space):
        return Box(0, np.inf, (2,))


def test_an_observation_hook_goes_with_the_policy_and_resumes(monkeypatch):
    monkeypatch.setattr("probes.Widened", Widened, raising=False)
    overrides = [*small("td3"), *probe("Counter", action="continuous"), "hook.wide._target_=probes.Widened"]
    run = train("whole", *overrides)
    assert run.rows()[-1]["hook/wide/held"] == 64
    policy = longrein.load("whole")
    expected = policy.spaces.actions.to_stored(policy.network.act(policy.context.tensors(np.float32([[1, 3]]))))
    assert policy.act(np.float32([1])) == expected[0]
    assert cli("train", *overrides, *sabotage(50), "hydra.run.dir=stopped").code == 143
    assert outcome(train("stopped", *overrides)) == outcome(run)
    assert "ONNX cannot hold" in cli("export", "whole", "--onnx", "policy.onnx").err


class OtherEndings(Hook):
    def __call__(self, step, buffer):
        return {"terminated": step.time == 0}


def test_endings_that_a_hook_changes_are_learned_from_but_neither_logged_nor_exported(monkeypatch):
    monkeypatch.setattr("probes.OtherEndings", OtherEndings, raising=False)
    overrides = [*small("dqn"), *probe("Counter"), "hook.endings._target_=probes.OtherEndings"]
    steps = [source.step() for source in [longrein.build(overrides).source] * 3]
    assert [(step.terminated[0], step.truncated[0]) for step in steps] == [(True, False), (False, False), (False, True)]
    run = train("run", *overrides)
    assert run.rows()[-1]["buffer/mean_return"] == 6
    assert {tuple(each.terminations) for each in RunBuffer(run.path).episodes() if each.whole} == {(False, False, True)}


def calling(function):
    class Calling(Hook):
        def __call__(self, step, buffer):
            return function(step)

    return Hooks({"mine": Calling(context())})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(1)}, "keys among"),
        ({"reward": 1.0}, "of shape"),
        ({"reward": np.array([np.nan])}, "NaN"),
        ({"action": np.array([0.5])}, "cannot hold"),
    ],
)
def test_a_faulty_result_names_its_hook(changes, message):
    with pytest.raises(longrein.LongreinError, match=f"Hook mine .*{message}"):
        calling(lambda step: changes).apply(episode([1]), None)


def test_a_hook_cannot_write_into_a_step():
    with pytest.raises(ValueError, match="read-only"):
        calling(lambda step: step.reward.fill(0)).apply(episode([1]), None)
