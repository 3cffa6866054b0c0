"""The actor gives the same actions for tensors as for arrays."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import context

from longrein.actor import Actor
from longrein.core.spaces import Spaces
from longrein.networks import Encoder, Policy

SPACES = [
    Discrete(3, start=-1),
    MultiDiscrete([2, 3], start=[5, 0]),
    MultiBinary(2),
    Box(-2, 4, (2, 2)),
    Box(np.array([0, -np.inf]), np.array([0.3, 1]), dtype=np.float64),
    Box(0, 9, (2,), np.int32),
    Dict(gear=Discrete(3, start=1), pedal=Box(0, 1, (2,))),
]


def actor_for(space):
    return Actor(known := context(action=space), Policy(Encoder(known.spaces)))


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_tensors_are_converted_as_arrays_are(space):
    actor, spaces = actor_for(space), Spaces(Box(0, 1, (1,)), space)
    chosen = spaces.actions.uniform(np.random.default_rng(0), 50)
    if chosen.dtype.kind == "f":
        chosen[:, -1] *= 3  # beyond the bounds
    observation = np.zeros((50, 1), np.float32)
    arrays = actor.act(None, observation, lambda _: chosen)
    tensors = actor.act(None, torch.tensor(observation), lambda _: torch.tensor(chosen))
    assert all(map(space.contains, spaces.for_envs(arrays.env_action)))
    for found, expected in zip(tensors[:2], arrays[:2], strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    np.testing.assert_array_equal(actor.for_the_agent(tensors.env_action), actor.for_the_agent(arrays.env_action))


def test_a_continuous_action_by_hand():
    action, env_action = actor_for(Box(-2, 4, (3,))).for_the_env(torch.tensor([[-1, 0.5, 2]]))
    assert action.tolist() == [[-2, 2.5, 7]] and env_action.tolist() == [[-2, 2.5, 4]]
