"""Gymnasium's CartPole and Pendulum as tensor envs."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from longrein.envs.tensor_env import TensorEnv

_TRACK, _STEEPEST = 2.4, math.radians(12)


class TensorCartPole(TensorEnv):
    """Balance a pole on a cart (Barto et al., 1983). The state is the place, the speed, the angle and its rate."""

    _bounds = np.array([2 * _TRACK, np.inf, 2 * _STEEPEST, np.inf], np.float32)
    observation_space, action_space = Box(-_bounds, _bounds), Discrete(2)
    noise_size = 4

    def start(self, noise: Tensor) -> Tensor:
        return 0.1 * noise - 0.05

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gravity, pole_mass, total_mass, half_length, seconds = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, rate = state.unbind(1)
        sine, cosine, force = angle.sin(), angle.cos(), 20.0 * action - 10.0
        push = (force + pole_mass * half_length * rate.square() * sine) / total_mass
        turning = (gravity * sine - cosine * push) / (half_length * (4 / 3 - pole_mass * cosine.square() / total_mass))
        acceleration = push - pole_mass * half_length * turning * cosine / total_mass
        state = state + seconds * torch.stack([speed, acceleration, rate, turning], 1)
        return state, torch.ones_like(speed), (state[:, 0].abs() > _TRACK) | (state[:, 2].abs() > _STEEPEST)

    def observe(self, state: Tensor) -> Tensor:
        return state


class TensorPendulum(TensorEnv):
    """Swing a pendulum up under the gravity `g`, and hold it there. The state is its angle and that angle's rate."""

    _bounds = np.array([1, 1, 8], np.float32)
    observation_space, action_space = Box(-_bounds, _bounds), Box(-2, 2, (1,))
    noise_size = 2

    def __init__(self, g: float = 10.0) -> None:
        self.g = g

    def start(self, noise: Tensor) -> Tensor:
        angle, rate = (2 * noise - 1).unbind(1)
        return torch.stack([math.pi * angle, rate], 1)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (angle, rate), torque, seconds = state.unbind(1), action[:, 0], 0.05
        cost = angle.square() + 0.1 * rate.square() + 0.001 * torque.square()
        rate = (rate + seconds * (1.5 * self.g * angle.sin() + 3 * torque)).clamp(-8, 8)
        angle = (angle + seconds * rate + math.pi) % (2 * math.pi) - math.pi
        return torch.stack([angle, rate], 1), -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, rate = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), rate], 1)
