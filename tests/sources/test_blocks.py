import cProfile
import pstats

import methods
import pytest
from helpers import outcome, probe, small, train

from longrein.buffers import Replay, Rollout
from longrein.learner import Learner

NORMALISED = ["agent.normalize_observations=true", "reward_signal.extrinsic.normalize=true"]
BATCHED = ["env=cartpole", "tuned=null", "env.batched=true", "env.num_envs=5", "env.max_episode_steps=12"]
CASES = {
    "rollout": [*small("ppo"), *probe("Noise", observation="dict"), *NORMALISED],
    "replay": [*small("dqn"), *probe("Noise"), "buffer.n_step=3", "buffer.train_every=9", *NORMALISED],
    "batched": [*small("ppo", steps=400), *BATCHED, *NORMALISED, "log.every=60", "eval.every=200"],
    "batched replay": [*small("dqn", steps=400), *BATCHED, "buffer.train_every=20", "log.every=60", "eval.every=200"],
    "a hook that reads only metrics": [*small("ppo"), *probe("Noise"), "hook.watch._target_=methods.RowReader"],
    "memory": [*small("ppo"), *probe("Noise"), "network.memory=gru", "network.memory_span=2"],
}


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_the_bits_of_single_steps(case, monkeypatch):
    lengths = []
    for cls in (Replay, Rollout):
        monkeypatch.setattr(cls, "steps_to_go", _counted(cls.steps_to_go, lengths))
    together = outcome(train("together", *CASES[case]))
    assert max(lengths) > 1
    monkeypatch.setattr(Learner, "takes_blocks", lambda learner: False)
    assert outcome(train("singly", *CASES[case])) == together


def _counted(method, seen):
    def counted(*arguments):
        seen.append(method(*arguments))
        return seen[-1]

    return counted


def python_calls(directory, *overrides):
    """The functions that a run calls in 800 steps."""
    profile = cProfile.Profile()
    methods.Profiled.profile = profile
    train(directory, *overrides, "logger._target_=methods.Profiled")
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_an_empty_subclass_and_a_hook_that_reads_metrics_add_next_to_no_calls(agent):
    overrides = [*small(agent, steps=1200), *probe("Noise"), "log.every=200", "eval.every=0"]
    python_calls("imports", *overrides)
    stock = python_calls("stock", *overrides)
    assert python_calls("subclass", *overrides, f"agent._target_=methods.Empty{agent.upper()}") < 1.05 * stock
    assert python_calls("hook", *overrides, "hook.watch._target_=methods.RowReader") < 1.05 * stock
