"""Hindsight on an env that has `compute_reward` alone."""

import pytest
import torch
from riddles import SMALL, riddle

import longrein

HINDSIGHT = [*SMALL, "agent=dqn", "buffer=hindsight", "exploration=random", "buffer.batch_size=1000"]


def sample(*overrides):
    experiment = longrein.build([*HINDSIGHT, *overrides])
    while experiment.buffer.storage.added < 600:
        experiment.buffer.add(experiment.source.step())
    return experiment.buffer.sample()


def limited(**kwargs):
    return [*riddle("Rail", **kwargs), "env.max_episode_steps=10"]


@pytest.mark.parametrize(
    ("env", "ends_at_goals"),
    [
        (limited(), True),
        (limited(dense=True), True),
        (limited(cliff=True), True),
        (limited(cliff=True, dense=True), True),
        ([*limited(), "buffer.n_step=3"], True),
        ([*riddle("rails"), "env.batched=true", "env.num_envs=2"], True),
        (limited(stay=99), False),
        (limited(stay=99, cliff=True), False),
        (limited(stay=99, cliff=True, pit=-1), False),
        (limited(cliff=True, pit=-1), True),
        (limited(cliff=True, dense=True, pit=-1), True),
    ],
)
def test_a_relabelled_step_ends_where_the_env_would_end_it(env, ends_at_goals):
    batch = sample(*env)
    achieved, desired = (batch.next_observation[key][..., 0] for key in ("achieved_goal", "desired_goal"))
    assert (achieved == desired).any()
    assert torch.equal(batch.terminated, ((achieved == desired) & ends_at_goals) | (achieved < 0))


@pytest.mark.parametrize(
    ("env", "message"),
    [(limited(stay=2), "Give the env compute_terminated"), (limited(bonus=1), "compute_reward gives")],
)
def test_what_cannot_be_worked_out_is_an_error(env, message):
    with pytest.raises(longrein.LongreinError, match=message):
        sample(*env)
