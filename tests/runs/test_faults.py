import ctypes
import json
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from helpers import AGENTS, apart, cli, contents, outcome, probe, sabotage, small, start, train, wait_until

from longrein.store import tensor_files
from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise")]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return outcome(train(tmp_path_factory.mktemp("whole"), *PLAIN))


@pytest.fixture
def stopped():
    """A run with checkpoints at steps 28 and 56."""
    for step in (28, 56):
        assert cli("train", *PLAIN, *sabotage(step), "hydra.run.dir=run").code == 143
    return RunDirectory("run")


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS[::3])
def test_kills_at_random_moments_most_of_them_during_a_checkpoint(agent, setting):
    run, rng = RunDirectory("run"), random.Random(agent)
    for _ in range(3):
        rows = len(run.rows())
        process = start("train", *setting(agent), "checkpoint.every_seconds=0", "hydra.run.dir=run")
        wait_until(lambda rows=rows, process=process: len(run.rows()) > rows or not process.is_alive())
        time.sleep(rng.random() / 10)
        process.kill()
        process.join()
    assert outcome(train("run", *setting(agent))) == outcome(train("whole", *setting(agent)))


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def die_at_the_file_size_limit():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def test_a_disk_that_fills_up_loses_nothing(stopped, whole):
    assert apart("resume", "run", "logger=none", log="log", before=limit_file_size) == 1
    assert f"Cannot write {stopped.checkpoint_file}: File too large" in Path("log").read_text()
    assert "Traceback" not in Path("log").read_text() and stopped.summary()["status"] == "failed"
    assert outcome(train("run", *PLAIN)) == whole


def test_death_in_the_middle_of_writing_a_checkpoint(stopped, whole):
    assert apart("resume", "run", "logger=none", before=die_at_the_file_size_limit) == -signal.SIGXFSZ
    assert (stopped.path / ".checkpoint.pt.partial").stat().st_size == 20_000
    assert outcome(train("run", *PLAIN)) == whole


def lose_the_right_to_write():
    """Root may write anywhere, unless it gives up that capability."""
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).capset(header, sets) == 0


def test_a_read_only_directory_is_named_and_can_still_be_read(stopped, whole):
    paths = [*stopped.path.iterdir(), stopped.path]
    for path in paths:
        path.chmod(0o555)
    assert apart("resume", "run", "logger=none", log="log", before=lose_the_right_to_write) == 1
    assert f"Cannot write {stopped.path}: Permission denied" in Path("log").read_text()
    assert apart("eval", "run", before=lose_the_right_to_write) == 0
    for path in paths:
        path.chmod(0o755)
    assert outcome(train("run", *PLAIN)) == whole


def flip_bits(content):
    where = content.index(b"data/1") + 200
    return content[:where] + bytes(byte ^ 1 for byte in content[where : where + 400]) + content[where + 400 :]


@pytest.mark.parametrize("harm", [lambda content: content[: len(content) // 2], lambda content: b"", flip_bits])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(harm, stopped, whole):
    stopped.checkpoint_file.write_bytes(harm(stopped.checkpoint_file.read_bytes()))
    result = cli("train", *PLAIN, "hydra.run.dir=run")
    assert "Falling back to the checkpoint before it" in result.err and "at step 28" in result.err
    assert outcome(stopped) == whole


def test_without_a_sound_checkpoint_the_metrics_are_kept(stopped):
    rows = stopped.rows()
    stopped.checkpoint_file.write_bytes(b"junk")
    stopped.previous_checkpoint_file.unlink()
    result = cli("resume", "run")
    assert result.code == 1 and "cut off or corrupt" in result.err and stopped.rows() == rows


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_never_runs_code():
    torch.save({"format_version": 1, "payload": Payload()}, "policy.pt")
    with pytest.raises(tensor_files.DamagedFileError, match="more than plain data"):
        tensor_files.load(Path("policy.pt"))
    assert not Path("ran").exists()


def test_a_cut_off_last_line_of_metrics(stopped, whole):
    stopped.metrics_file.write_bytes(stopped.metrics_file.read_bytes()[:-20])
    assert cli("status", "run").code == 0
    assert outcome(train("run", *PLAIN)) == whole


def test_a_run_that_was_moved_to_an_awkward_path(stopped, whole):
    moved = Path("résumé (2), final/été 1")
    moved.parent.mkdir()
    shutil.move("run", moved)
    assert outcome(train(moved, *PLAIN)) == whole
    assert cli("eval", moved).code == cli("report", moved.parent).code == 0


@pytest.mark.parametrize("name", ["run.json", "summary.json", "checkpoint.pt"])
def test_a_newer_format_is_refused_and_left_alone(name, stopped):
    path = stopped.path / name
    if name.endswith(".json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        torch.save({"format_version": 99}, path)
    before = contents(stopped.path)
    result = cli("resume", "run")
    assert result.code == 1 and "format version 99" in result.err and "Upgrade" in result.err
    assert before == contents(stopped.path)


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("observation", 0, "The observation of env 0 is not finite: it holds nan"),
        ("reward", 0, "The reward of env 0 is not finite: it holds inf"),
        ("huge", 0, "agent/critic_loss became"),
        ("raise", 2, "Env worker 0 raised RuntimeError: the motor burnt out"),
        ("die", 2, "Env worker 0 was killed by SIGKILL"),
    ],
)
def test_a_fault_in_the_env_is_named_and_the_checkpoint_stays_sound(fault, workers, message):
    env = probe("Counter", action="continuous", fault=fault, at=12)
    env += ["reward_signal.extrinsic.normalize=false"]
    result = cli(
        "train", *small("td3"), *env, f"env.workers={workers}", "checkpoint.every_seconds=0", "hydra.run.dir=run"
    )
    run = RunDirectory("run")
    assert result.code == 1 and message in result.err
    assert run.summary()["status"] == "failed" and message in run.summary()["error"]
    assert "Traceback" in run.log_file.read_text()
    saved = tensor_files.load(run.checkpoint_file)["experiment"]
    assert saved["clock"]["step"] >= 22
    assert all(weight.isfinite().all() for weight in saved["agent"]["critics"].values())


def test_someone_elses_directory_is_not_taken_over():
    Path("config.yaml").write_text("mine")
    assert cli("train", *PLAIN, "hydra.run.dir=.").code == 2 and Path("config.yaml").read_text() == "mine"
