"""The real client, against a stand-in for the service. It keeps its settings for life, so each use is a process."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import apart, outcome, probe, save_early, small, start, train, wait_until
from wandb_server import KEY, serving

from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise")]
RUN = ["train", *PLAIN, "logger=wandb", "hydra.run.dir=run"]

pytestmark = pytest.mark.slow


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        yield server


def hook(name, **options):
    settings = {"_target_": f"probes.{name}", **options}
    return [f"hook.{name.lower()}.{key}={value}" for key, value in settings.items()]


def longrein(*arguments, code=0):
    Path("log").unlink(missing_ok=True)
    assert apart(*arguments, log="log") == code, Path("log").read_text()
    return Path("log").read_text()


def page(server, path="run", project="longrein"):
    """Once it is known to hold each row once."""
    run = RunDirectory(path)
    key = project, run.record()["id"]
    assert server.rows(key) == run.rows() != []
    assert server.runs[key]["summary"]["weights_sha256"] == run.summary()["weights_sha256"]
    return server.runs[key]


def offline_records(path="run"):
    (folder,) = Path(path).glob("wandb/offline-run-*")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", folder]
    return list(map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()))


def offline_rows(path="run"):
    rows = [record["history"]["item"] for record in offline_records(path) if "history" in record]
    return [{key: row[key] for key in row if key[0] != "_"} for row in rows if "updates" in row]


def test_a_first_run_with_variables_keys_a_second_logger_and_a_hook_that_logs(server, monkeypatch):
    variables = {"PROJECT": "theirs", "NAME": "named", "TAGS": "a,b", "RUN_GROUP": "beaten", "NOTES": "beaten"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.delenv("WANDB_API_KEY")
    Path(".netrc").write_text(f"machine {server.url.removeprefix('http://')} login user password {KEY}")
    Path(".netrc").chmod(0o640)
    keys = ["logger.group=ours", "logger.wandb.notes='a note'", "logger.job_type=trial", *hook("Chatty")]
    env = ["env.id=longrein.envs.tasks:BitFlipping", "env.kwargs.bits=2"]
    longrein(*RUN, "logger=[wandb,tensorboard]", *keys, *env)
    run = page(server, project="theirs")
    labels = [run[name] for name in ("displayName", "tags", "groupName", "notes", "jobType", "exitcode")]
    assert labels == ["named", ["a", "b"], "ours", "a note", "trial", 0] and list(Path("run/tensorboard").iterdir())
    assert {"chatter", "hook/chatty/spread", "eval/success"} <= {
        name for row in run["history"].values() for name in row
    }


def test_a_resume_after_a_kill_and_after_a_signal_to_every_process(server):
    slow = [*RUN, *hook("Hazard"), "checkpoint.every_seconds=0.3"]
    Path("30").write_text("wait")
    Path("60").write_text("SIGKILL")
    Path("90").write_text("SIGTERM")
    longrein(*slow, code=-signal.SIGKILL)
    assert "Traceback" not in longrein(*slow, code=143)
    (run,) = server.runs.values()
    assert run["preempting"] and len(server.rows(*server.runs)) >= 11
    longrein("resume", "run")
    assert page(server)["exitcode"] == 0 and len(server.runs) == 1


def test_a_server_that_never_answers(server, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    server.state = "silent"
    assert "wandb is offline" in longrein(*RUN) and offline_rows() == RunDirectory("run").rows()
    assert "cannot be reached" in longrein("upload", "run", code=1)
    monkeypatch.delenv("WANDB_INIT_TIMEOUT")
    server.state = "up"
    longrein("upload", "run")
    page(server)


def test_an_online_page_gets_rows_long_before_a_checkpoint_is_due(server, monkeypatch):
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1")
    waits = [Path(str(step)) for step in range(8, 120, 2)]
    for file in waits:
        file.write_text("wait")
    process = start(*RUN, *hook("Hazard"), "checkpoint.every_seconds=1000", log="log", before=save_early)
    try:
        wait_until(lambda: server.runs and server.rows(*server.runs))
        assert RunDirectory("run").summary()["status"] == "running"
    finally:
        process.kill()
    process.join()
    for file in waits:
        file.unlink(missing_ok=True)
    longrein("resume", "run")
    page(server)


def test_a_server_that_fails_in_mid_run(server, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1")
    Path("50").write_text("hold")
    process = start(*RUN, *hook("Hazard"), "checkpoint.every_seconds=0", log="first")
    wait_until(lambda: server.runs and server.rows(*server.runs))
    server.state = "failing"
    Path("50").unlink()
    process.join(100)
    assert process.exitcode == 0 and "longrein upload" in Path("first").read_text()
    assert 0 < len(server.rows(*server.runs)) < len(RunDirectory("run").rows())
    monkeypatch.delenv("WANDB_FINISH_TIMEOUT")
    server.state = "up"
    longrein("upload", "run")
    page(server)


def test_the_upload_of_an_offline_run_that_was_killed_twice_and_of_a_run_without_wandb(server, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    Path("settings").mkdir()
    Path("settings/settings").write_text("[default]\nmode = offline\n")  # as `wandb offline` leaves it
    offline = [*RUN, *hook("Hazard"), "checkpoint.every_seconds=0.3", "hydra.run.dir=sweep/0"]
    for step, event in {20: "wait", 40: "SIGKILL", 60: "wait", 80: "SIGKILL"}.items():
        Path(str(step)).write_text(event)
    for code in (-signal.SIGKILL, -signal.SIGKILL, 0):
        longrein(*offline, code=code)
    longrein("eval", "sweep/0", "--video", "clip.mp4", "--wandb")
    assert offline_rows("sweep/0") == RunDirectory("sweep/0").rows() and not server.runs
    assert outcome(train("sweep/1", *PLAIN)) == outcome(RunDirectory("sweep/0"))
    for _ in range(2):
        assert "Uploaded 2 of 2" in longrein("upload", "sweep", "logger.project=paper")
        first, _ = (page(server, f"sweep/{number}", "paper") for number in (0, 1))
        assert sum("eval/video" in row for row in first["history"].values()) == 1


def test_the_runs_of_a_sweep_are_named_and_grouped_and_need_no_login(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    said = longrein("train", "-m", *PLAIN, "seed=0,1", "agent.double=false,true", "logger=wandb", "hydra.sweep.dir=s")
    assert "wandb is offline (not logged in)" in said and "longrein upload" in said and not server.runs
    runs = [next(each["run"] for each in offline_records(f"s/{n}") if "run" in each) for n in range(4)]
    assert len({run["run_id"] for run in runs}) == 4 and runs[2]["display_name"] == "agent.double=true seed=0"
    assert runs[0]["run_group"] == runs[1]["run_group"] != runs[2]["run_group"]
    assert runs[3]["config"]["update"]["agent"] == RunDirectory("s/3").config()["agent"]


def test_wandb_disabled_is_honoured(server, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    Path("settings").mkdir()
    Path("settings/settings").write_text("[default]\nmode = disabled\n")
    longrein(*RUN)
    assert not server.runs and not list(Path("run").glob("wandb/*run-*"))


def test_a_sweep_agent_drives_run_py(server, monkeypatch):
    values = dict(item.split("=") for item in [*PLAIN, "hydra.run.dir=run"])
    values |= {"agent.hidden": [4, 4], "agent.max_grad_norm": None, "agent.double": True}
    program = str(Path(__file__).parents[2] / "run.py")
    arguments = {key: {"value": value} for key, value in values.items()}
    server.commands.append({"type": "run", "run_id": "given", "program": program, "args": arguments})
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    agent = psutil.Popen([sys.executable, "-m", "wandb", "agent", "--count", "1", "lab/search/sweep"])
    try:
        assert agent.wait(120) == 0
    finally:
        agent.poll() is None and agent.kill()
    run = RunDirectory("run")
    assert [run.config()["agent"][key] for key in ("hidden", "max_grad_norm", "double")] == [[4, 4], None, True]
    assert server.runs["search", "given"]["sweep"] == "sweep"
    longrein("resume", "run", "steps=150")
    assert server.rows(("search", "given")) == run.rows() and len(server.runs) == 1


@pytest.mark.parametrize(
    ("variables", "keys", "named"),
    [
        ({"PROJECT": "team/proj"}, [], "the variable WANDB_PROJECT"),
        ({"MODE": "ofline"}, [], "the variable WANDB_MODE"),
        ({"API_KEY": f"{KEY} "}, [], "the variable WANDB_API_KEY"),
        ({}, ["logger.project=team/proj"], "the project 'team/proj'"),
    ],
)
def test_an_invalid_setting_is_named_once_and_training_goes_on(variables, keys, named, server, monkeypatch):
    with monkeypatch.context() as faulty:
        for name, value in variables.items():
            faulty.setenv(f"WANDB_{name}", value)
        said = longrein(*RUN, *keys, *hook("Chatty"))
        assert said.count("logger=wandb failed") == 1 and named in said and KEY not in said
        assert RunDirectory("run").is_finished() and not server.runs
        refusal = longrein("upload", "run", code=2)
        assert named in refusal and "Traceback" not in said + refusal
    longrein("upload", "run", "logger.project=paper")
    page(server, project="paper")


def test_a_run_that_was_deleted_on_wandb_gets_a_new_id_and_keeps_it(server, monkeypatch):
    longrein(*RUN)
    ids = {key[1] for key in server.runs}
    for has_receipts in (True, False):
        server.delete(*server.runs)
        if not has_receipts:  # Only the server's refusal tells then, at the time-out.
            Path("run/wandb/receipts.jsonl").unlink()
            monkeypatch.setenv("WANDB_INIT_TIMEOUT", "4")
        assert "was deleted" in longrein("upload", "run")
        (key,) = server.runs
        assert key[1] not in ids and server.rows(key) == RunDirectory("run").rows()
        ids.add(key[1])
    longrein("resume", "run", "steps=150")
    assert list(server.runs) == [key] and server.rows(key) == RunDirectory("run").rows()


def test_a_history_scan_that_lags_gives_no_entry_twice(server, monkeypatch):
    server.lag = 9
    longrein(*RUN, *hook("Chatty"))
    longrein("resume", "run", "steps=150")
    history = page(server)["history"]
    pictures = [entry["step"] for entry in history.values() if "hook/chatty/spread" in entry]

    last_picture = max(number for number, entry in history.items() if "hook/chatty/spread" in entry)
    for number in range(last_picture + 1, len(history)):  # The last row never arrived, although the summary did.
        del history[number]
    longrein("upload", "run")
    assert [entry["step"] for entry in page(server)["history"].values() if "hook/chatty/spread" in entry] == pictures

    Path("run/wandb/receipts.jsonl").unlink()  # Now only a scan can tell what the page has.
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
    assert "latest entries" in longrein("upload", "run", code=1)
    server.lag = 0
    longrein("upload", "run")
    page(server)


def test_only_our_own_offline_folders_are_set_aside_and_only_our_own_videos_deleted(server, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    monkeypatch.setenv("WANDB_DIR", str(Path("shared").resolve()))
    theirs = [Path(f"shared/wandb/offline-run-20240101_120000-{id}") for id in ("mine", "mine2")]
    for folder in theirs:
        folder.mkdir(parents=True)
    longrein(*RUN, "logger.mode=offline")
    (first,) = set(Path("shared/wandb").glob("offline-run-*")) - set(theirs)
    longrein("resume", "run", "steps=150")
    assert [folder.name for folder in Path("shared/wandb/replaced").iterdir()] == [f"0-{first.name}"]
    Path("run/wandb/videos").mkdir()
    Path("run/wandb/videos/1st.mp4").write_text("the user's")
    longrein("upload", "run")
    assert all(path.exists() for path in [*theirs, Path("run/wandb/videos/1st.mp4")])
