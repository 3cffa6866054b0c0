"""An encoder with memory.

Its input is a dict with the `observation` and the `memory` from before that step. A memory is one vector that holds the
cell's state, the previous action, the previous reward, and a flag that is 0 at the start of an episode and otherwise 1.
So zeros are a blank memory.

In training, the input also has `follows`. Where that is true, a sample takes the state that the sample before it has
produced, in place of the stored one, so gradients flow back through time.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.core.experience import Batch, Sequences
from longrein.core.spaces import OWN, Spaces
from longrein.core.tree import Tree
from longrein.errors import LongreinError
from longrein.networks.action_features import ActionFeatures
from longrein.networks.encoder import Encoder, flatten
from longrein.networks.mlp import orthogonal

MEMORY, FOLLOWS, FEATURES = "memory", "follows", "features"
READ_COLUMNS = ("env_action", "env_reward", "env_done", FOLLOWS)  # from which a batch's memory is worked out


class Recurrent(Encoder):
    """An encoder whose features are those of the observation, followed by a recurrent cell's output."""

    def __init__(
        self,
        spaces: Spaces,
        normalize: bool,
        kind: str | Callable[[Any], nn.Module],
        cell: str,
        size: int,
        extras: Collection[str],
        sequences: Sequences,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(spaces, normalize, kind, layer_norm=layer_norm)
        self.sequences, self.extras = sequences, tuple(extras)
        self.actions = ActionFeatures(spaces)
        inputs = self.size + self.actions.size * ("action" in extras) + ("reward" in extras)
        self.cell = CELLS[cell](inputs, size, sequences.span)
        self._columns = [self.cell.state_size, int(np.prod(spaces.actions.shape)), 1, 1]
        self.memory_width, self.size = sum(self._columns), self.size + size

    def forward(self, inputs: Tree) -> Tensor:
        if not (isinstance(inputs, dict) and MEMORY in inputs):
            raise LongreinError("With network.memory, the encoder takes the observations that the agent is handed.")
        return inputs[FEATURES] if FEATURES in inputs else self.advance(inputs)[:, : self.size]

    def advance(self, inputs: Tree, span: int | None = None) -> Tensor:
        """Run the cell, and return each observation's features followed by the cell's new state.

        That state begins with the cell's output.
        """
        encoded = self.encode(inputs if self._masked else inputs[OWN])
        state, action, reward, begun = inputs[MEMORY].split(self._columns, -1)
        extras = [self.actions(action) * begun] if "action" in self.extras else []
        extras += [reward.sign() * reward.abs().log1p()] if "reward" in self.extras else []
        given = self.cell.inputs(torch.cat([encoded, *extras], -1))
        if FOLLOWS not in inputs:
            return torch.cat([encoded, self.cell(given, state)], -1)
        return torch.cat([encoded, self._unrolled(given, state, inputs[FOLLOWS], span or self.sequences.span)], -1)

    def with_memory(self, observation: Tree, memory: Any, **more: Any) -> Tree:
        """Put an observation and its memory together as an input. The action mask stays where it was."""
        return {**(observation if self._masked else {OWN: observation}), MEMORY: memory, **more}

    def left(self, advanced: Tensor, action: Tensor, reward: Tensor) -> Tensor:
        """Return the memory for the next step, from the result of `advance` and this step's action and reward."""
        state, reward = advanced[:, -self._columns[0] :], reward.unsqueeze(-1)
        return torch.cat([state, action.reshape(-1, self._columns[1]).float(), reward, torch.ones_like(reward)], -1)

    @torch.no_grad()
    def memories(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the memory before each step, the memory after it, and its `follows` flag, as `[B, T, ...]` each."""
        stored = batch.sequences or batch.columns
        if not stored or (batch.sequences is None and MEMORY not in stored):
            raise LongreinError("network.memory needs batches with each step's past, which this buffer leaves out.")
        action, reward, follows = flatten((stored["env_action"], stored["env_reward"], stored[FOLLOWS]))
        if batch.sequences is None:
            advanced = self.advance(flatten(self.with_memory(batch.observation, stored[MEMORY])))
            return stored[MEMORY], self.left(advanced, action, reward).view_as(stored[MEMORY]), stored[FOLLOWS]
        # Replay stores no memories, so each sequence is run through the cell from a blank one.
        count, length = stored[FOLLOWS].shape
        stateless = self.left(reward.new_zeros(len(reward), self._columns[0]), action, reward)
        blank = stateless.roll(1, 0) * follows[:, None]
        inputs = self.with_memory(flatten(stored["observation"]), blank, follows=follows)
        after = self.left(self.advance(inputs, length), action, reward)
        before = after.roll(1, 0) * follows[:, None]
        span, burn_in = self.sequences
        first = torch.arange(count * length, device=reward.device).view(count, length)[:, burn_in : burn_in + span]
        steps = first.reshape(-1, 1) + batch.mask.cumsum(1) - 1  # A window's padding repeats its last step.
        return before[steps], after[steps] * batch.mask[:, :1, None], follows[steps]  # An absent teammate has none.

    def recalled(self, batch: Batch, memories: tuple[Tensor, Tensor, Tensor]) -> Batch:
        """Return the batch with the memory added to each observation.

        An episode's last observation gets that episode's memory, not the blank one of the next episode.
        """
        before, after, follows = memories
        upcoming = batch.upcoming
        if upcoming is not None:
            upcoming = self.with_memory(upcoming, after[:, -1] * ~batch.columns["env_done"][:, -1:])
        return batch._replace(
            observation=self.with_memory(batch.observation, before, follows=follows),
            next_observation=self.with_memory(batch.next_observation, after),
            upcoming=upcoming,
            columns={name: each for name, each in batch.columns.items() if name != MEMORY},
            sequences=None,
        )

    def _unrolled(self, given: Tensor, state: Tensor, follows: Tensor, span: int) -> Tensor:
        """Run the cell along sequences of `span` steps, which lie one after another in the rows."""
        count = len(given)
        span = min(span, count)

        def by_time(rows: Tensor) -> tuple[Tensor, ...]:
            return functional.pad(rows, (0, 0, 0, -count % span)).unflatten(0, (-1, span)).unbind(1)

        states: list[Tensor] = []
        for now, own, goes_on in zip(*map(by_time, (given, state, follows[:, None])), strict=True):
            states.append(self.cell(now, torch.where(goes_on, states[-1], own) if states else own))
        return torch.stack(states, 1).flatten(0, 1)[:count]


class _Cell(nn.Module):
    """Maps `inputs(x)` and a `[B, state_size]` state to the next state, whose first `size` entries are the output."""

    gates: int
    states: int

    def __init__(self, inputs: int, size: int, span: int) -> None:
        super().__init__()
        self.size, self.state_size, self._span = size, size * self.states, span
        self.inputs, self.recurrent = nn.Linear(inputs, self.gates * size), nn.Linear(size, self.gates * size)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new weights. The forget gate starts with time scales of up to the span (Tallec and Ollivier, 2018)."""
        self.inputs.reset_parameters()
        orthogonal(self.recurrent, 1.0)
        self.inputs.bias[self.size : 2 * self.size].uniform_(1, max(self._span, 2)).log_()


class GRU(_Cell):
    """The gated recurrent unit (Cho et al., 2014)."""

    gates, states = 3, 1

    def forward(self, given: Tensor, state: Tensor) -> Tensor:
        (gates, new), (own_gates, own_new) = (part.split(2 * self.size, -1) for part in (given, self.recurrent(state)))
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        return torch.addcmul(new, reset, own_new).tanh().lerp(state, keep)


class LSTM(_Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate."""

    gates, states = 4, 2

    def forward(self, given: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, -1)
        write, keep, new, read = (given + self.recurrent(output)).chunk(4, -1)
        cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), new.tanh())
        return torch.cat([read.sigmoid() * cell.tanh(), cell], -1)


CELLS = {"gru": GRU, "lstm": LSTM}
