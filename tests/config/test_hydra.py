"""Hydra's tutorial and common patterns, as a user of Longrein meets them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import checked, cli, outcome, probe, small, train
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

import longrein
from longrein.config.compose import Composer
from longrein.launch.base import Launcher
from longrein.launch.planning import Planner
from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn", steps=30), *probe("Counter")]
LISTENER = """
import json, logging, os
from hydra.core.hydra_config import HydraConfig

class Listener:
    def __init__(self, file):
        self.file = file

    def __getattr__(self, event):
        def note(config, job_return=None, **arguments):
            logging.getLogger("mine").debug(f"heard {event}")
            result = job_return and job_return.status.name == "COMPLETED" and job_return.return_value["steps"]
            with open(self.file, "a") as file:
                print(json.dumps([event, os.environ.get("MINE"), os.path.basename(os.getcwd()), result]), file=file)
        return note
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def config(*arguments):
    result = cli("train", *arguments, "--cfg", "job")
    assert result.code == 0, result.err
    return yaml.safe_load(result.out)


def planned(*overrides):
    composer = Composer(overrides, [Path()])
    planner = Planner(composer, composer.compose(RunMode.MULTIRUN), Launcher())
    return planner.jobs(planner.grid())


def test_keys_of_ones_own_are_kept_and_can_be_read():
    own = ["+exp_name=abc", "+gamma=0.9", "reward_signal.extrinsic.gamma=${gamma}", "hydra.run.dir=runs/${exp_name}"]
    assert cli("train", *PLAIN, *own).code == 0 and cli("resume", "runs/abc", "steps=40").code == 0
    stored = RunDirectory("runs/abc").config()
    assert (stored["exp_name"], stored["reward_signal"]["extrinsic"]["gamma"], stored["steps"]) == ("abc", 0.9, 40)
    write("lab/mine.yaml", "defaults: [config, _self_]\npaths: {data: here}")
    assert config("-cd", "lab", "-cn", "mine", "paths.data=there")["paths"] == {"data": "there"}
    assert "+paths.dta=" in cli("train", "-cd", "lab", "-cn", "mine", "paths.dta=there").err


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["stpes=5"], "Did you mean steps?"),
        (["+stpes=5"], "Did you mean steps?"),
        (["+gamma=0.9"], "reward_signal.extrinsic.gamma=0.9"),
        (["+learning_rate=0.1"], "agent.lr=0.1"),
        (["exp_name=abc"], "+exp_name="),
        (["+experiment=fast"], "--config-dir lab"),
        (["+experiment=bare", "-cd", "lab"], "# @package _global_"),
        (["sweep=bare", "-cd", "lab"], "# @package _global_"),
        (["sweep=listed", "-cd", "lab"], "`seed: 0,1` under hydra.sweeper.params"),
        (["-m", "seed=range(1000000)"], "the limit is 20,000"),
        (["-m", "seed=shuffle(range(1000000000000))"], "the limit is 20,000"),
        (["-m", "seed=range(200)", "steps=range(1,201)"], "40,000 runs"),
        (["-m", "hydra.sweeper.max_batch_size=2"], "launcher.parallelism"),
        (["-m", "hydra/launcher=ray"], "launcher=slurm"),
        (["-m", "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5"], "has no effect"),
        (["hydra.help.app_name=mine"], "has no effect"),
        (["+hydra.callbacks.mine._target_=no.Such"], "hydra.callbacks cannot be built"),
        (["--package", "agent"], "--cfg job"),
        (["--cfg", "job", "-p", "agnet"], "not in this config"),
        (["--experimental-rerun", "x"], "longrein resume"),
    ],
)
def test_what_cannot_work_is_refused_with_what_to_type(arguments, advice):
    write("lab/experiment/fast.yaml", "# @package _global_\nsteps: 5")
    write("lab/experiment/bare.yaml", "steps: 5")
    write("lab/sweep/bare.yaml", "hydra: {sweeper: {params: {seed: '0,1'}}}")
    write("lab/sweep/listed.yaml", "# @package _global_\nseed: [0, 1]")
    result = cli("train", *arguments)
    assert result.code == 2 and advice in result.err and not Path("runs").exists()


def test_experiment_files_resolvers_and_the_search_path(monkeypatch):
    monkeypatch.setenv("MY_SEED", "7")
    write("lab/experiment/a.yaml", "# @package _global_\ndefaults:\n  - override /agent: sac\nagent: {tau: 0.5}")
    write("lab/experiment/b.yaml", "# @package _global_\nsteps: 9")
    named = ["logger=wandb", "logger.name=${hydra:runtime.choices.agent}", "logger.notes=${hydra:job.override_dirname}"]
    found = config("-cd", "lab", "+experiment=a", "seed=${oc.decode:${oc.env:MY_SEED}}", *named[:2])
    assert (found["agent"]["tau"], found["env"]["id"], found["seed"]) == (0.5, "Pendulum-v1", 7)
    assert found["logger"]["name"] == "sac" and not HydraConfig.initialized()
    assert "+experiment=b" in cli("train", "-m", "-cd", "lab", "+experiment=glob(*)", "--dry-run").out
    assert config("hydra.searchpath=[file://lab]", "+experiment=b")["steps"] == 9
    assert config("launcher=null", "sweep=null", "logger=null", "~eval.epsilon") == config()


def test_the_flags_that_print():
    assert cli("train", "--cfg", "job", "--package", "agent.epochs").out == "10\n"
    assert cli("train", "-c", "job", "-p", "log").out == "# @package log\nevery: 1000\n"
    assert cli("train", "seed=3", "+a=b", "--cfg", "hydra", "-p", "hydra.job.override_dirname").out == "+a=b,seed=3\n"
    everything = yaml.safe_load(cli("train", "--cfg", "all", "--resolve").out)
    assert everything["seed"] == 0 and "${" not in everything["hydra"]["run"]["dir"]
    assert "Hydra 1." in cli("--version").out


def command(*arguments, **environment):
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_info_and_tab_completion():
    assert "tuned/sac_pendulum" in command(sys.executable, "-m", "longrein", "train", "agent=sac", "--info", "defaults")
    assert "--multirun" in command(sys.executable, "-m", "longrein", "train", "--hydra-help")
    script = """eval "$(longrein -sc install=bash)"
    for COMP_LINE in "longrein train agent=td" "longrein train --dry-run agent=sac agent.ta"; do
        words=($COMP_LINE); COMP_CWORD=$((${#words[@]} - 1)); hydra_bash_completion; echo "${COMPREPLY[@]}"
    done"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    first, second = command("bash", "-c", script, PATH=path).splitlines()
    assert first == "agent=td3 agent=td3_bc" and "agent.tau=" in second.split()


@pytest.mark.parametrize("launch", [[], ["-m"], ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]])
def test_callbacks_variables_the_working_directory_and_logging_hold_where_the_run_is(launch, monkeypatch):
    write("listening.py", LISTENER)
    mine = [
        "+hydra.callbacks.mine={_target_: listening.Listener, file: '${hydra.runtime.cwd}/heard'}",
        "hydra.verbose=mine",
    ]
    job = [
        "hydra.job.chdir=true",
        "+hydra.job.env_set.MINE=${seed}",
        "seed=4",
        "hydra.run.dir=out",
        "hydra.sweep.subdir=out",
    ]
    result = cli("train", *PLAIN, *mine, *job, *launch)
    assert result.code == 0, result.err
    outer, here = "multirun" if launch else "run", Path.cwd().name
    assert list(map(json.loads, Path("heard").read_text().splitlines())) == [
        [f"on_{outer}_start", None, here, None],
        ["on_job_start", "4", "out", None],
        ["on_job_end", "4", "out", 30],
        [f"on_{outer}_end", None, here, None if launch else 30],
    ]
    run = Path("out/out" if launch else "out")
    assert "[mine][DEBUG] - heard on_job_end" in (run / "train.log").read_text()
    assert "seed=4" in yaml.safe_load((run / ".hydra/overrides.yaml").read_text())


def test_a_stored_config_runs_again_as_a_new_run(monkeypatch):
    train("first", *PLAIN, "+note=kept")
    assert "Training dqn on" in cli("train", "-cd", "first", "-cn", "config", "seed=5").err
    (again,) = map(RunDirectory, Path("runs").iterdir())
    assert outcome(again) == outcome(train("typed", *PLAIN, "seed=5")) and again.config()["note"] == "kept"
    fixtures = Path(__file__).parents[1] / "fixtures"
    monkeypatch.syspath_prepend(fixtures / "lab")
    assert config("-cd", fixtures / "format_1/stopped/dqn", "-cn", "config")["network"]["memory"] == "none"


def test_directories_are_named_by_the_overrides_as_typed():
    naming = [
        "hydra.sweep.subdir=${hydra.job.override_dirname}/${seed}",
        "hydra.job.config.override_dirname.exclude_keys=[seed]",
    ]
    jobs = planned("agent=dqn", "agent.lr=0.1,0.2", "seed=0,1", "hydra.sweep.dir=s", *naming)
    assert os.path.relpath(jobs[3].directory.path) == "s/agent.lr=0.2,agent=dqn/1"


@pytest.mark.parametrize(
    ("sweep", "seeds"),
    [
        ("sort(range(10,15,2),reverse=true)", [14, 12, 10]),
        ("sort(range(15,10,-2))", [11, 13, 15]),
        ("sort(sweep=range(10,15,2),reverse=true)", [14, 12, 10]),
        ("int(choice(1.0,2.0))", [1, 2]),
    ],
)
def test_sweeps_over_ranges(sweep, seeds):
    assert [job.config["seed"] for job in planned(f"seed={sweep}")] == seeds


def test_commas_in_a_cases_text_stay_text():
    case = {"+tickers": "AAPL,MSFT", "+more": {"names": ["A,B", "1"]}, "agent.activation": "relu,tanh", "seed": "0, 1"}
    logged = {"logger": "wandb", "logger.name": "a, b", "env.kwargs.render_mode": "AAPL,MSFT"}
    write("sweep/mine.yaml", "# @package _global_\n" + yaml.safe_dump({"cases": [case | logged]}))
    configs = [job.config for job in planned("sweep=mine", *probe("Noise"))]
    assert (
        len(configs) == 4 and configs[3]["more"] == {"names": ["A,B", "1"]} and configs[3]["logger"]["name"] == "a, b"
    )
    assert configs[3]["tickers"] == configs[3]["env"]["kwargs"]["render_mode"] == "AAPL,MSFT"


def test_runs_that_share_a_composition_equal_those_composed_alone():
    varied = ["agent=dqn", "network.memory=none,gru", "agent.hidden=[4],[5,6]", "seed=1", "log.every=${seed}"]
    jobs = planned(*varied, "env.kwargs={sutton_barto_reward:true},{}")
    assert len(jobs) == 8 and all(job.config == checked(job.overrides) for job in jobs)


def test_inside_an_app_of_ones_own():
    write("conf/app.yaml", "defaults: [config, _self_]\nmy_scale: 2\nagent: {lr: 0.01}")
    write(
        "train.py",
        "import hydra, longrein\nlongrein.register_configs()\n"
        "@hydra.main(config_path='conf', config_name='app', version_base=None)\n"
        "def main(config):\n"
        "    print(type(longrein.build(config).agent).__name__, longrein.train(config)['steps'] * config.my_scale)\n"
        "main()",
    )
    said = command(sys.executable, "train.py", "-m", *PLAIN, "seed=0,1", "hydra.sweep.dir=sweep")
    assert said.count("DQN 60") == 2 and RunDirectory("sweep/1").config()["groups"]["tuned"] is None
    assert outcome(RunDirectory("sweep/1")) == outcome(train("typed", *PLAIN, "seed=1", "agent.lr=0.01"))


def test_a_config_without_hydras_section():
    composed = Composer(PLAIN).compose()
    bare = OmegaConf.masked_copy(composed, [key for key in composed if key != "hydra"])
    assert longrein.train(bare)["weights_sha256"] == train("typed", *PLAIN).summary()["weights_sha256"]
    assert RunDirectory(*Path("runs").iterdir()).config()["groups"]["agent"] == "dqn"
