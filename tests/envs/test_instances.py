"""How often a simulator is made."""

import pytest
from helpers import cli, outcome, sabotage, small, train
from simulators import Rover, simulator

import longrein
from longrein.envs import GymEnv, instances
from longrein.store.directory import RunDirectory

SMALL = [*small("ppo"), "env.num_envs=4", "eval.episodes=3"]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    def forget():
        monkeypatch.setattr(Rover, "made", [])
        monkeypatch.setattr(Rover, "open", 0)
        monkeypatch.setattr(instances, "_made_here", set())

    forget()
    return forget


def evaluations(run, name="return"):
    return [row[f"eval/{name}"] for row in run.rows() if f"eval/{name}" in row]


def test_it_is_made_once_for_training_and_once_for_all_evaluations(new_process):
    command = [*SMALL, *simulator(length=5), "eval.episodes=5", "eval.num_envs=3", "hydra.run.dir=run"]
    assert cli("train", *command, *sabotage(14)).code == 143
    assert (Rover.made, Rover.open) == ([4], 0)
    new_process()
    assert not cli("resume", "run", "logger=none").code
    assert (Rover.made, Rover.open) == ([4, 3], 0)
    new_process()
    train("warm", *command[:-1], "init=run")
    assert (Rover.made, Rover.open) == ([4, 3], 0)


def test_a_loop_of_your_own_makes_one_and_a_refused_run_leaves_none_open():
    longrein.build([*SMALL, *simulator()]).source.close()
    assert Rover.made == [4]
    assert cli("train", *SMALL, *simulator(), "agent.epochs=0").code and not Rover.open


def test_the_checks_instance_is_the_one_that_training_would_have_made(monkeypatch):
    command = [*SMALL, *simulator("OnUnevenGround", length=5), "seed=3", "eval.episodes=0", "eval.every=0"]
    taken_over = outcome(train("taken_over", *command))
    monkeypatch.setattr(GymEnv, "is_costly", lambda _: False)
    assert taken_over == outcome(train("made_anew", *command))


def test_further_envs_of_the_last_wave_do_not_count():
    run = train("run", *SMALL, *simulator("PaysMoreEachTime", length=2), "eval.episodes=3", "eval.num_envs=2")
    assert run.summary()["eval_return"] == pytest.approx(
        (2 * (3 + 4) + (7 + 8)) / 3
    )  # Each env's second episode counts.


@pytest.mark.parametrize("limit", ["one_open", "one_ever"])
def test_one_that_allows_no_second_instance_gives_the_same_run_with_no_further_setting(limit, new_process):
    expected = outcome(train("many", *SMALL, *simulator(length=5, staggers=True)))
    new_process()
    result = cli("train", *SMALL, *simulator(length=5, staggers=True, instances=limit), "hydra.run.dir=one")
    assert "runs in a process of its own" in result.err and Rover.made == [4]
    assert outcome(RunDirectory("one")) == expected


def test_an_evaluation_at_the_end_alone_waits_for_the_training_env_to_close():
    train("run", *SMALL, *simulator(length=5, instances="one_open"), "eval.every=0")
    assert Rover.made == [4, 3]


@pytest.mark.parametrize(("limit", "made_here"), [("many", [4, 3]), ("one_ever", [4])])
def test_every_evaluation_begins_from_the_saved_first_state(limit, made_here):
    run = train("run", *SMALL, *simulator("PaysMoreEachTime", length=2, instances=limit))
    assert evaluations(run) == [3 + 4] * 3 and Rover.made == made_here


def test_one_whose_wrapper_cannot_be_saved_is_made_anew():
    run = train("run", *SMALL, *simulator("PaysMoreEachTime", length=2), "env.wrappers=[simulators.Unsaved]")
    assert evaluations(run) == [3 + 4] * 3 and len(Rover.made) > 2


def test_one_that_carries_state_over_a_reset_is_made_anew():
    run = train(
        "run", *SMALL, *simulator("HarderEachTime", length=5), "agent.lr=0", "agent.normalize_observations=false"
    )
    assert len(evaluations(run)) == 3 and len(set(evaluations(run))) == 1 and len(Rover.made) > 2
