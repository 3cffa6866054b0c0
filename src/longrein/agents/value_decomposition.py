"""Value-decomposition networks (Sunehag et al., 2018) and QMIX (Rashid et al., 2018)."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.agents.dqn import DQN
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Update
from longrein.core.groups import GOES_ON
from longrein.core.ranges import Count
from longrein.core.traits import Trait
from longrein.errors import ConfigError
from longrein.networks import MLP

_WIDTH = 32


class _Monotonic(nn.Module):
    """QMIX's mixing network, which maps the agents' values to the team's through one hidden layer.

    Its weights are computed from the state and are never negative, so the team's best action is each agent's best.
    """

    def __init__(self, state_size: int, agents: int, width: int) -> None:
        super().__init__()
        self.first_weights, self.second_weights = (MLP(state_size, [2 * width], n) for n in (agents * width, width))
        self.first_bias, self.second_bias = nn.Linear(state_size, width), MLP(state_size, [width], 1)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        """From `[B, agents, 1]` values and `[B, features]` of the state to `[B, 1]`."""
        weights = self.first_weights(state).abs().unflatten(1, (values.shape[1], -1))
        hidden = functional.elu((values * weights).sum(1) + self.first_bias(state))
        return (hidden * self.second_weights(state).abs()).sum(1, keepdim=True) + self.second_bias(state)


class ValueDecomposition(DQN):
    """DQN on the value of a team, which is mixed from its agents' action values.

    The team's reward is the mean of its agents'. It goes on until the last of them has left, so an agent's actions also
    get the credit for what the team earns after it has gone. A batch holds `buffer.batch_size` steps of whole teams.

    Args:
        mixer: `mean` averages the agents' values, as VDN does. `monotonic` is QMIX's network, which reads the state.
        mixer_width: The width of that network's hidden layer.
    """

    needs = (*DQN.needs, Trait.TEAMS)
    reads_teams = True

    def __init__(
        self, context: Context, *, mixer: Literal["mean", "monotonic"] = "mean", mixer_width: Count = _WIDTH, **dqn: Any
    ) -> None:
        super().__init__(context, **dqn)
        self.team_size = context.team.size if context.team else 1
        self.mixing_network: nn.Module | None = None
        if mixer == "monotonic":
            size = self.make_critic_encoder(dqn.get("normalize_observations", False))
            if self.critic_encoder is None:
                raise ConfigError("agent.mixer=monotonic reads the env's state. Set network.central_critic=state.")
            self.trained(self.critic_encoder)
            self.mixing_network = self.trained(
                _Monotonic(size - self.critic_encoder.memory_size, self.team_size, mixer_width)
            )
            self.target_mixer = self.make_target("mixing_network")

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        found = super().option_conflicts(options, context)
        if options["value_head"] != "scalar":
            found.append(("it mixes values, and not their distributions", {"value_head": "scalar"}))
        return found

    def read_columns(self) -> Collection[str]:
        return (*super().read_columns(), GOES_ON)

    def learn(self, batch: Batch) -> Update:
        update = super().learn(batch)
        if self.mixing_network and (self.updates + 1) % self.target_every == 0:
            self.target_mixer.follow(1.0)
        return update

    def regression(
        self, batch: Batch, output: Tensor, following: Tensor, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        heads = self.context.heads
        present, goes_on = self._by_team(batch.mask), self._by_team(batch.columns[GOES_ON])  # [teams, agents, 1]
        is_over = ~goes_on.any(1)
        # Normalisation shifted each reward according to its agent's termination. Use the team's termination instead.
        reward = (self._by_team(reward + self._shift(batch.terminated)) * present).mean(1) - self._shift(is_over)
        values, next_values = self._by_team(output) * present, self._by_team(following) * goes_on
        if self.mixing_network is None:
            value, next_value = values.mean(1), next_values.mean(1)
        else:
            value = self.mixing_network(values, self._state(batch.observation))
            with torch.no_grad():
                next_value = self.target_mixer(next_values, self._state(batch.next_observation))
        target = reward + heads.gamma * next_value * ~is_over
        is_real = present.any(1)  # A sequence may run into an episode in which the opponent had this side.
        return value * is_real, target * is_real, is_real[:, 0] / is_real.float().mean()

    def with_added_loss(
        self,
        loss: Tensor,
        batch: Batch | None,
        features: Tensor,
        share: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        assert batch is not None
        return super().with_added_loss(loss, batch, features, batch.mask[:, 0] / batch.mask.sum())

    def _by_team(self, rows: Tensor) -> Tensor:
        """Reshape a batch's samples to `[teams, agents, ...]`. With memory, each agent's samples come as a sequence."""
        span = self.context.sequences.span if self.context.sequences else 1
        return rows.unflatten(0, (-1, self.team_size, span)).transpose(1, 2).flatten(0, 1)

    def _state(self, observation: Any) -> Tensor:
        assert self.critic_encoder is not None
        return self.critic_encoder(tree.apply(lambda leaf: self._by_team(leaf)[:, 0, 0], observation), None)

    def _shift(self, terminated: Tensor) -> Tensor:
        """Return what normalisation subtracts from each reward as `[B, S]`, given the `[B, 1]` terminations."""
        heads = self.context.heads
        offset = torch.where(heads.unit > 0, heads.offset / heads.unit, 0)
        return torch.where(terminated, offset, offset * (1 - heads.gamma))
