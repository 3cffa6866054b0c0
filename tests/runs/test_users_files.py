"""No command deletes or replaces a file that it did not write, and none stores a secret."""

import os
import resource
from pathlib import Path

import pytest
import wandb
from helpers import apart, cli, contents, outcome, sabotage, train
from riddles import PPO, riddle

import longrein
from longrein.config.passwords import withheld
from longrein.runs import artifacts
from longrein.store import secrets
from longrein.store.directory import RunDirectory

RUN = [*PPO, *riddle("Lottery"), "steps=64", "log.every=32"]
SECRET = "hunter2-xyz"


@pytest.fixture(autouse=True)
def _own_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def plant(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")


def test_a_run_keeps_the_users_media_and_snapshots_and_makes_its_own_again():
    mine = ["run/media/photos/0001.jpg", "run/snapshots/5000.pt", "run/media/hook/painter/spread/999.json"]
    plant(*mine)
    overrides = [*RUN, "checkpoint.snapshot_every=32", "hook.painter._target_=riddles.Painter"]
    apart("train", *overrides, *sabotage(64, "SIGKILL"), "hydra.run.dir=run")
    run = train("run", *overrides)
    assert [Path(name).read_text() for name in mine] == ["mine"] * 3
    assert list(run.snapshots()) == [step for step, _ in artifacts.media(run, -1, 1e9)] == [32, 64]


@pytest.mark.parametrize("sweep", [False, True])
@pytest.mark.parametrize("name", ["snapshots/64.pt", ".hydra/config.yaml", "train.log", "checkpoint.damaged.pt"])
def test_a_file_that_a_run_would_replace_is_refused(name, sweep):
    plant(f"out/{'0/' * sweep}{name}")
    place = ["-m", "hydra.sweep.dir=out"] if sweep else ["hydra.run.dir=out"]
    result = cli("train", *RUN, "checkpoint.snapshot_every=32", *place)
    assert result.code == 2 and Path(name).name in result.err and list(contents("out").values()) == [b"mine"]


def test_a_report_replaces_only_its_own_files():
    for seed in (0, 1):
        train(f"runs/{seed}", *RUN, f"seed={seed}", f"agent.lr=0.0{seed + 1}")
    assert cli("report", "runs", "--baseline", "agent.lr=0.01").code == 0
    plant("runs/report/study.pdf", "runs/report/measures.csv")
    assert Path("runs/report/differences.csv").exists() and cli("report", "runs").code == 0
    assert Path("runs/report/study.pdf").read_text() == Path("runs/report/measures.csv").read_text() == "mine"
    assert not Path("runs/report/differences.csv").exists()
    plant("runs/report/results.tex")  # an edit
    before, result = contents("runs"), cli("report", "runs")
    assert result.code == 2 and "results.tex" in result.err and contents("runs") == before


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def test_a_first_report_on_a_full_disk_leaves_nothing_and_can_be_repeated():
    train("runs/0", *RUN)
    assert apart("report", "runs", "--out", "paper/report", before=limit_file_size, log="log") == 1
    assert "Cannot write" in Path("log").read_text() and not Path("paper").exists()
    assert cli("report", "runs", "--out", "paper/report").code == 0


def leaks():
    return [str(path) for path, content in contents(".").items() if SECRET.encode() in content]


WAYS = {
    "a variable": (["env.kwargs.token=${oc.env:MY_TOKEN}"], "MY_TOKEN"),
    "inside a text": (["env.kwargs.token='Bearer ${oc.env:PLAIN}'"], "PLAIN"),
    "through a key": (["+mine.code=${oc.env:PLAIN}", "env.kwargs.token=${mine.code}"], "PLAIN"),
    "a typed password": ([f"env.kwargs.password={SECRET}"], "LONGREIN_SECRET_ENV_KWARGS_PASSWORD"),
    "a quoted name": (["+mine.code=\"${oc.env:'PLAIN'}\"", "env.kwargs.token=${mine.code}"], "PLAIN"),
    "in a typed dict": ([f"+env.kwargs={{fails:false,password:'{SECRET}'}}"], "LONGREIN_SECRET_ENV_KWARGS_PASSWORD"),
    "a typed token": ([f"env.kwargs.token={SECRET}"], "LONGREIN_SECRET_ENV_KWARGS_TOKEN"),
    "a typed URL": ([f"env.kwargs.url='db://me:{SECRET}@localhost/x'"], "LONGREIN_SECRET_ENV_KWARGS_URL"),
}
EVERYWHERE = [
    "hook.keeper._target_=riddles.Keeper",
    "hook.keeper.token=${oc.env:HOOKS}",
    "+hydra.job.env_set.ONE=${oc.env:HOOKS}",
    "hydra.job.env_copy=[HOOKS]",
    f"+hydra.job.env_set.API_TOKEN={SECRET}",
]


@pytest.mark.parametrize("way", WAYS)
def test_a_secret_is_in_no_file_and_is_read_again(way):
    given, variable = WAYS[way]
    os.environ |= dict.fromkeys(("MY_TOKEN", "PLAIN", "HOOKS"), SECRET)
    overrides = [*RUN, *riddle("Guarded"), *given, *EVERYWHERE]
    assert cli("train", *overrides, *sabotage(32), "hydra.run.dir=run").code == 143
    del os.environ[variable]
    before, refusal = contents("run"), cli("resume", "run")
    assert refusal.code == 2 and f"export {variable}=" in refusal.err and contents("run") == before
    os.environ[variable] = SECRET
    assert cli("resume", "run", "logger=tensorboard").code == 0
    assert outcome(RunDirectory("run")) == outcome(train("whole", *overrides))
    assert cli("collect", "run", "--episodes", 1, "--out", "data").code == cli("report", "run").code == 0
    assert leaks() == []


def test_a_launched_run_gets_a_typed_password_and_an_error_does_not_store_it():
    overrides = [*RUN, *riddle("Guarded", password=SECRET), "env.kwargs.fails=false,true"]
    assert cli("train", "-m", *overrides, "launcher=local", "hydra.sweep.dir=sweep").code == 1
    assert RunDirectory("sweep/0").is_finished() and "was rejected" in RunDirectory("sweep/1").summary()["error"]
    assert leaks() == []


def test_a_setting_from_a_variable_is_stored_and_other_text_tells_runs_apart():
    for number, level in enumerate(("easy", "hard")):
        os.environ |= {"LEVEL": f"{SECRET}-{level}", "SEED": str(number), "ACTIVATION": "relu"}
        settings = ["env.kwargs.token=${oc.env:LEVEL}", "seed=${oc.env:SEED}", "agent.activation=${oc.env:ACTIVATION}"]
        config = train(f"runs/{number}", *RUN, *riddle("Guarded"), *settings).config()
        assert (config["seed"], config["agent"]["activation"]) == (number, "relu")
    assert longrein.results("runs")["code.$LEVEL"].nunique() == 2


def test_wandb_does_not_get_a_password_with_the_command_line(monkeypatch):
    typed = [*RUN, *riddle("Guarded", password=SECRET), f"env.kwargs.url='db://localhost/x?password={SECRET}&a=1'"]
    monkeypatch.setattr("sys.argv", ["longrein", "train", *typed])
    sent, init = [], wandb.init  # The client writes them later, and a run this short may end first.
    monkeypatch.setattr(
        "wandb.init", lambda **how: (sent.extend(how["settings"].to_proto()._args.value), init(**how))[1]
    )
    assert cli("train", *typed, "logger=wandb", "logger.mode=offline", "hydra.run.dir=run").code == 0
    assert "env.kwargs.password=***" in sent and SECRET not in str(sent) and leaks() == []


@pytest.mark.parametrize(
    ("typed", "secret"),
    [
        ("dbPassword=letmein", "letmein"),
        ("hf_token=hf_Ab12Cd34", "hf_Ab12Cd34"),
        ("url='https://localhost/x?api_key=abc&n=1'", "abc"),
        ("url='db://me:ab/c1@localhost/x'", "ab/c1"),
        ("url='http://localhost:80/by/me@home'", None),
        ("eos_token='<|endoftext|>'", None),
        ("token=crosses", None),
        ("secret=12345678", None),
    ],
)
def test_which_typed_values_are_withheld(typed, secret):
    kept = withheld(typed := f"env.kwargs.{typed}")
    assert secrets.reveal(kept) == typed and (secret not in kept if secret else kept == typed)


def test_a_secret_is_scrubbed_as_python_and_urls_escape_it():
    os.environ["MY_TOKEN"] = secret = "back\\slash/1"
    secrets.reveal(reference := "${oc.env:MY_TOKEN}")
    assert secrets.scrub(f"{[secret]} back%5Cslash%2F1") == f"['{reference}'] {reference}"


def test_the_cases_of_a_sweep_cannot_type_a_password_each():
    cases = "cases: [{env.kwargs.password: first}, {env.kwargs.password: second}]"
    Path("lab/sweep").mkdir(parents=True)
    Path("lab/sweep/two.yaml").write_text(f"# @package _global_\n{cases}")
    result = cli("train", "-cd", "lab", "sweep=two", *RUN, "hydra.sweep.dir=sweep")
    assert result.code == 2 and "different passwords" in result.err
