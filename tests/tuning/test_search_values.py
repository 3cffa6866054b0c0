"""The values that a search gives its trials, and the search files of Hydra's Optuna plugin."""

from pathlib import Path

import pytest
import yaml
from helpers import cli, probe, small
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from longrein.config.compose import Composer
from longrein.config.overrides import tidy
from longrein.errors import ConfigError
from longrein.launch.base import Launcher
from longrein.launch.planning import Planner
from longrein.store.directory import RunDirectory
from longrein.tuning.proposing import Proposer
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space

COUNTING = [*small("ppo", steps=4), *probe("Counter"), "env.num_envs=1", "buffer.length=4"]
GRID = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.test_seeds=0"]


def search(*overrides):
    composer = Composer([*GRID, *overrides])
    master = composer.compose(RunMode.MULTIRUN)
    settings = Settings.of(master)
    space = Space(Planner(composer, master, Launcher()), settings)
    return space, Proposer(settings, space, master)


def values(overrides):
    """What runs get of these overrides, with their types."""
    return sorted(repr(item.value()) for item in OverridesParser.create().parse_overrides(tidy(overrides)))


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("+x=null,3", [None, 3]),
        ("+x=choice(null,3)", [None, 3]),
        ("+x=choice(true,1,1.0,'1',false,0)", [True, 1, 1.0, "1", False, 0]),
        ("+x=choice(str(1),'null','1e3','')", ["1", "null", "1e3", ""]),
        (r"+x='a,b',c\,d,e\=f,mod:Env", ["a,b", "c,d", "e=f", "mod:Env"]),
        ("+x=choice([1,'2'],[],{a:null},null)", [[1, "2"], [], {"a": None}, None]),
        ("+x=choice(linear(1,0),0.5)", ["linear(1,0)", 0.5]),
        ("+x=shuffle(1,2,3)", [1, 2, 3]),
        ("hydra.sweeper.search_space={x:{type:categorical,choices:[null,'3','a,b',[1]]}}", [None, "3", "a,b", [1]]),
    ],
)
def test_each_choice_keeps_its_type(override, expected):
    _, proposer = search(override)
    drawn = [item for number in range(proposer.most_trials) for item in proposer.ask(number).overrides]
    assert values(drawn) == sorted(map(repr, expected))


def test_the_values_of_a_custom_space_keep_their_type():
    space, _ = search("+x=1,2")
    drawn = space.overrides({"a": "3", "b": None, "c": "x,y", "d": "[64,64]", "e": True})
    assert values(drawn) == sorted(map(repr, ["3", None, "x,y", [64, 64], True]))


def test_a_plain_sweep_keeps_those_types_too():
    composer = Composer(["+x=choice(null,'3',3)", "+y=choice('true',0.5)"])
    runs = Planner(composer, composer.compose(RunMode.MULTIRUN), Launcher()).grid()
    assert values({item for run in runs for item in run}) == sorted(map(repr, [None, "3", 3, "true", 0.5]))


@pytest.mark.parametrize("value", ["interval(0,1", "range(a,b)", "[choice(null,2)]", "{a:range(b)}", "sort(null,1)"])
def test_a_faulty_range_is_not_taken_for_text(value):
    with pytest.raises(ConfigError, match="not a valid range"):
        tidy([f"env.kwargs.value={value}"])


@pytest.mark.parametrize(("typed", "value"), [("null", None), ("'1e3'", "1e3")])
def test_the_winners_value_keeps_its_type_in_the_run_the_results_and_the_preset(typed, value):
    command = [*COUNTING, *GRID, f"env.kwargs.fault=choice(other,{typed})", "hydra.sweeper.n_trials=1"]
    assert cli("train", "-m", *command, "hydra.sweep.dir=study").code == 0
    results = yaml.safe_load(Path("study/optimization_results.yaml").read_text())
    assert results["best_params"] == {"env.kwargs.fault": value}
    assert RunDirectory("study/0").config()["env"]["kwargs"] == {"fault": value}
    assert Composer(["tuned=winner"], [Path("study/conf")]).compose().env.kwargs == {"fault": value}


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        ("hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper", 0, "A study of 20 trials"),
        ("hydra_plugins.absent.Sweeper", 2, "is not supported"),
    ],
)
def test_a_search_file_may_name_the_plugins_class(target, code, words):
    sweeper = {"_target_": target}
    content = {"defaults": [{"override /hydra/sweeper": "optuna"}], "hydra": {"sweeper": sweeper}}
    Path("search").mkdir()
    Path("search/mine.yaml").write_text(f"# @package _global_\n{yaml.safe_dump(content)}")
    result = cli("train", "-m", "-cd", ".", "+search=mine", *COUNTING, "agent.clip=0.1,0.2", "--dry-run")
    assert result.code == code and words in result.out + result.err
