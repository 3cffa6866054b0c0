"""Columns that a part declares, from the step through every buffer to the batch."""

import numpy as np
import pytest
import torch
from helpers import context, episode, probe, small

import longrein
from longrein import LongreinError
from longrein.buffers import Episodes, Prioritized, Replay, Rollout, Segment
from longrein.core.component import Component
from longrein.core.experience import Column

BUFFERS = {
    "rollout": lambda: Rollout(context(), length=4),
    "episodes": lambda: Episodes(context(), episodes=2, capacity=9),
    "replay": lambda: Replay(context(), capacity=7, warmup=0, batch_size=16, n_step=3),
    "prioritized": lambda: Prioritized(context(), capacity=7, warmup=0, batch_size=16, n_step=2),
    "segment": lambda: Segment(context(), capacity=7, batch_size=16, length=3),
}


class Adding(Component):
    group = "agent"

    def added_columns(self):
        return {"twice": Column((1,)), "negated": Column((1,), torch.float32), "own": Column(goes_stale=True)}

    def read_columns(self):
        return ["env_return"]


def batches_of(buffer):
    """Play three episodes of 4 steps, which show 0, 1, 2... and pay 1 each."""
    for first in (0, 4, 8):
        steps = episode([1] * 4, first)
        shown = steps.observation
        steps = steps._replace(columns={"twice": 2 * shown, "negated": torch.tensor(-shown), "own": shown[:, 0]})
        for row in range(4):
            buffer.add(steps.rows(slice(row, row + 1)))
            yield from buffer.batches()


def serving(name):
    buffer = BUFFERS[name]()
    buffer.serve(Adding(context()))
    return buffer


@pytest.mark.parametrize("name", BUFFERS)
def test_every_buffer_returns_the_columns_of_the_steps_in_its_batch(name):
    batches = list(batches_of(serving(name)))
    assert batches
    for batch in batches:
        assert torch.equal(batch.columns["twice"], 2 * batch.observation)
        assert torch.equal(batch.columns["negated"], -batch.observation)
        assert torch.equal(batch.columns["env_return"], batch.observation[..., 0] % 4 + 1)
        assert ("own" in batch.columns) == batch.fresh


def test_columns_are_saved_with_the_buffer():
    first, second = serving("replay"), serving("replay")
    list(batches_of(first))
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.sample().columns, first.sample().columns)


def test_a_step_without_a_declared_column_is_refused():
    with pytest.raises(LongreinError, match="column twice"):
        serving("replay").add(episode([1]))


def test_a_column_cannot_take_the_name_of_another():
    with pytest.raises(LongreinError, match="column named reward"):
        BUFFERS["replay"]().storage.declare({"reward": Column()})


@pytest.mark.parametrize(("agent", "is_stored"), [("ppo", True), ("dqn", False)])
def test_only_a_buffer_of_fresh_steps_stores_the_memory(agent, is_stored):
    run = longrein.build([*small(agent), *probe("Noise"), "network.memory=gru", "network.memory_span=2"])
    assert ("memory" in run.buffer.storage.columns) == is_stored
    assert np.shape(run.source.step().columns["memory"]) == (2, 64 + 3)
