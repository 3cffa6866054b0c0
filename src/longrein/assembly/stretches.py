"""Whether a run's steps may be handed on many at a time."""

from longrein.agents import Agent
from longrein.buffers import Replay, Rollout
from longrein.loop import Experiment
from longrein.reward_signals import Extrinsic, RewardSignal

# These make of a stretch, bit for bit, what they make of its steps.
_FIT = {
    Rollout.add,
    Rollout.batches,
    Replay.add,
    Replay.batches,
    Agent.observe,
    RewardSignal.observe,
    Extrinsic.observe,
}


def takes_stretches(experiment: Experiment) -> bool:
    """Hooks, and parts with a way of their own to see a step, are promised one step at a time."""
    buffer, signals = experiment.buffer, experiment.signals.by_name.values()
    methods = [buffer.add, buffer.batches, experiment.agent.observe, *(signal.observe for signal in signals)]
    return not experiment.hooks.by_name and all(getattr(method, "__func__", None) in _FIT for method in methods)
