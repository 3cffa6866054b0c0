"""What each buffer hands the agent is what the env really did, in every form of env and across a checkpoint."""

import itertools
import random
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import scripted
import torch
from helpers import leaves

import longrein
from longrein.assembly import building
from longrein.assembly.configs import resolve
from longrein.config.compose import Composer
from longrein.store import tensor_files


def batched(name="Rows", **kwargs):
    return {"id": f"scripted:{name}", "batched": True, "kwargs": kwargs}


MODES = ("NextStep", "SameStep", "Disabled")
FORMS = {
    "plain": {"id": "scripted:Script"},
    "workers": {"id": "scripted:Script", "workers": 2},
    **{mode: batched(mode=mode) for mode in MODES},
    **{f"{mode}, tensors": batched(mode=mode, tensors=True) for mode in MODES},
    **{f"{mode}, Gymnasium's": batched("gymnasiums", mode=mode) for mode in MODES},
    "unstated": batched(mode="SameStep", stated=False),
    "unstated, tensors": batched(mode="SameStep", stated=False, tensors=True),
    "reset by ids": batched("ByIds", mode="Disabled"),
    "reset by ids, wrapped": batched("ByIds", mode="Disabled") | {"wrappers": ["scripted.Unchanged"]},
}
BUFFERS = {
    "rollout": ["agent=ppo", "buffer.length=8"],
    "episodes": ["agent=vpg", "buffer.episodes=3"],
    "replay": ["agent=dqn", "buffer.n_step=3", "buffer.capacity=60", "buffer.warmup=12", "buffer.train_every=12"],
}
BUFFERS["prioritized"] = [*BUFFERS["replay"], "buffer=prioritized"]
STEPS, ENVS = 144, 3


@pytest.fixture(scope="module")
def configs():
    shared = ["tuned=null", "agent.hidden=[4]", f"env.num_envs={ENVS}", f"steps={STEPS}", "device=cpu"]
    found = {name: resolve(Composer([*shared, *own]).compose()) for name, own in BUFFERS.items()}
    for name in ("replay", "prioritized"):
        found[name]["buffer"]["batch_size"] = 16
    return found


def play(experiment, until):
    """The batches, without learning from them."""
    batches = []
    while experiment.clock.step < until:
        for step in experiment.source.collect():
            experiment.buffer.add(step)
        batches += experiment.buffer.batches()
    return batches


def assert_true(batch, factor, masked):
    now, after = (each["observation"] if masked else each for each in (batch.observation, batch.next_observation))
    now, after = now / factor, after / factor
    for row, time in batch.mask.nonzero().tolist():
        action = int(batch.action[row, time])
        columns = (after, batch.reward, batch.terminated, batch.truncated)
        assert tuple(column[row, time].tolist() for column in columns) == scripted.truth(now[row, time], action)
        if masked:
            assert scripted.legal(now[row, time])[action]
            assert batch.next_observation["action_mask"][row, time].tolist() == [*scripted.legal(after[row, time])]
        if time and (batch.terminated | batch.truncated)[row, time - 1]:
            assert batch.fresh and now[row, time, 1] == 0
        elif time:
            assert torch.equal(now[row, time], after[row, time - 1])


@pytest.mark.parametrize(("form", "buffer"), list(itertools.product(FORMS, BUFFERS)))
def test_each_buffer_gives_the_true_steps_and_the_same_after_a_checkpoint(form, buffer, configs):
    rng, env = random.Random(f"{form} {buffer}"), dict(FORMS[form])
    wrappers = ["Doubled"] if "batched" not in env else ["DoubledRows", *["DoubledByHand"] * ("Gym" not in form)]
    wrapper, masked, in_blocks = rng.choice([None, *wrappers]), rng.random() < 0.5, rng.random() < 0.7
    wrapper = None if form == "reset by ids" else wrapper
    env |= {"wrappers": [f"scripted.{wrapper}"] if wrapper else [], "action_mask": masked, "reseed_every": 20}
    config = configs[buffer] | {"env": configs[buffer]["env"] | env, "seed": rng.randrange(100)}
    first, second = building.build(config), building.build(config)
    with closing(first.source), closing(second.source):
        for experiment in (first, second) if in_blocks else ():
            experiment.source.collect_blocks_while(lambda: True)
        before = play(first, rng.randrange(1, STEPS - 24))
        tensor_files.save(Path("state.pt"), {"state": first.state_dict()})
        second.load_state_dict(tensor_files.load(Path("state.pt"))["state"])
        onward, resumed = play(first, STEPS), play(second, STEPS)
    assert onward and not second.source.losses
    for batch in [*before, *onward]:
        assert_true(batch, 2 if wrapper else 1, masked)
    np.testing.assert_equal(
        *({place: np.asarray(v) for place, v in leaves(each).items()} for each in (onward, resumed))
    )
    if buffer == "rollout" and "NextStep" not in form:  # No step is missing between two rollouts either.
        for earlier, later in itertools.pairwise([*before, *onward]):
            last, following = (
                each["observation"] if masked else each for each in (earlier.upcoming, later.observation)
            )
            assert torch.equal(last, following[:, 0])


@pytest.mark.parametrize("wrappers", [["DoubledRows"], ["DoubledByHand"], ["DoubledRows", "DoubledByHand"]])
@pytest.mark.parametrize("form", ["SameStep", "unstated, tensors"])
def test_wrappers_also_transform_an_episodes_last_observation(form, wrappers, configs):
    env = FORMS[form] | {"wrappers": [f"scripted.{name}" for name in wrappers]}
    experiment = building.build(configs["rollout"] | {"env": configs["rollout"]["env"] | env})
    for batch in play(experiment, 48):
        assert_true(batch, 2 ** len(wrappers), masked=False)


def test_a_wrapper_with_state_sees_each_step_once(configs):
    env = FORMS["SameStep"] | {"wrappers": ["scripted.Changes"]}
    experiment = building.build(configs["rollout"] | {"env": configs["rollout"]["env"] | env})
    steps = [experiment.source.step() for _ in range(30)]
    assert any(step.done.any() and not step.done.all() for step in steps)
    for step in steps:  # The key stays and the time moves on by one, also in an episode's last step.
        assert step.next_observation[:, :2].tolist() == [[0, 1]] * ENVS


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (batched(mode="NextStep", stated=False), "does not say when it resets"),
        (batched(mode="Disabled", stated=False), "does not say when it resets"),
        (batched(mode="Disabled", ignores_the_mask=True), "seems to reset them all"),
        (batched(mode="SameStep") | {"wrappers": ["scripted.Halved"], "num_envs": 1}, "Halved changes observations"),
        (
            batched(mode="SameStep") | {"wrappers": [{"_target_": "scripted.DoubledByHand", "last_too": False}]},
            "DoubledByHand changes observations, but not an episode's last one",
        ),
    ],
)
def test_a_form_that_would_give_wrong_steps_is_an_error(env, message, configs):
    experiment = building.build(configs["rollout"] | {"env": configs["rollout"]["env"] | env})
    with pytest.raises(longrein.LongreinError, match=message):
        play(experiment, STEPS)
