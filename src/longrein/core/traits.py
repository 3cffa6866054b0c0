"""What components offer and need. An experiment is valid when every need is on offer."""

from enum import Enum


class Trait(Enum):
    """Something that a part can offer or need. Its value is the group that can offer it, and its name in a message."""

    FRESH_TRAJECTORIES = "buffer", "fresh on-policy trajectories"
    ONE_POLICY = "buffer", "batches that the current policy alone has played"
    WHOLE_EPISODES = "buffer", "whole episodes"
    UNBROKEN_STREAM = "buffer", "steps that run on across episodes"
    TRANSITIONS = "buffer", "replayed transitions"
    SEGMENTS = "buffer", "segments with returns-to-go"
    LASTING_STORE = "buffer", "a buffer that keeps its experience"
    HISTORIES = "buffer", "a buffer that keeps each step's past"
    RELABELLED_GOALS = "buffer", "a buffer that relabels goals"
    TEAMS = "buffer", "a buffer that samples whole teams"
    OFF_POLICY = "agent", "an off-policy agent"
    STOCHASTIC_POLICY = "agent", "a stochastic policy"
    ACTION_VALUES = "agent", "an agent with action values"
    PLAIN_LAYERS = "agent", "a policy whose layers can carry noise"
    TD_ERRORS = "agent", "an agent with TD errors"
    VALUE_HEADS = "agent", "an agent that learns from reward"
    IMITATION = "agent", "an agent that imitates actions"
    MEMORY = "agent", "an agent that learns from sequences"
    JOINT_ACTIONS = "agent", "an agent whose critic can read the other agents' actions"
    OWN_ACTIONS = "exploration", "actions sampled from its own policy"
    RAW_OBSERVATIONS = "hook", "the env's own observations"
    RAW_REWARDS = "hook", "the env's own rewards"
    DATASET = "dataset", "a dataset"
    DEMONSTRATIONS = "dataset", "a dataset, or from the labels of hook=[teacher]"

    @property
    def source(self) -> str:
        return self.value[0]

    def __str__(self) -> str:
        return self.value[1]


# What an agent offers if it learns values from replayed transitions.
LEARNS_VALUES_OFF_POLICY = (Trait.OFF_POLICY, Trait.PLAIN_LAYERS, Trait.TD_ERRORS, Trait.VALUE_HEADS, Trait.MEMORY)
