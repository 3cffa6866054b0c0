"""Which mask holds when an env and its wrappers give several."""

import pytest
from riddles import PPO, riddle

import longrein


def played(*overrides):
    source = longrein.build([*PPO, "env.action_mask=true", *overrides]).source
    return {int(source.step().reward[0]) for _ in range(60)}


def rule(mask):
    return f"{{_target_:riddles.Rule,mask:{mask}}}"


@pytest.mark.parametrize(
    ("settings", "actions"),
    [
        ([*riddle("Gate"), f"env.wrappers=[{rule([0, 1, 1, 0])}]"], {1, 2}),
        ([*riddle("Gate"), f"env.wrappers=[{rule([0, 0, 1, 1])}]", "env.max_episode_steps=9"], {2, 3}),
        ([*riddle("Gate"), f"env.wrappers=[{rule([1, 0, 0, 0])},{rule([0, 1, 0, 1])}]"], {1, 3}),
        ([*riddle("Gate"), f"env.wrappers=[{rule([1, 1, 0, 0])},riddles.NeverZero]"], {1}),
        (riddle("Gate", method=[1, 0, 1, 1]), {0, 2}),
        ([*riddle("Gate", method=[1, 0, 1, 1]), "env.wrappers=[riddles.Fewer]"], {1, 2}),
        ([*riddle("Gate", method=[1, 0, 1, 1]), "env.wrappers=[riddles.AsInt]"], {0, 2}),
        ([*riddle("Gate"), f"env.wrappers=[riddles.Reversed,{rule([0, 0, 0, 1])}]"], {0}),
        ([*riddle("gates"), "env.batched=true"], {1, 3}),
    ],
)
def test_the_outermost_mask_holds(settings, actions):
    assert played(*settings) == actions


@pytest.mark.parametrize("kwargs", [{}, {"method": [1, 0, 1, 1]}])
def test_a_wrapper_that_reorders_the_actions_must_give_its_own_mask(kwargs):
    with pytest.raises(longrein.LongreinError, match="Reversed changes the actions, but not the env's action mask"):
        played(*riddle("Gate", **kwargs), "env.wrappers=[riddles.Reversed]")


def test_a_flat_mask_for_a_dict_must_have_one_possible_order():
    assert played(*riddle("Shop", keys="[machine,job]", flat=False)) == played(
        *riddle("Shop", keys="[job,machine]", flat=True)
    )
    with pytest.raises(longrein.LongreinError, match=r"order of its Dict \(machine, job\)"):
        played(*riddle("Shop", keys="[machine,job]", flat=True))
