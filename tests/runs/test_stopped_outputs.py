"""Datasets, videos and models, on a full disk and under signals. A limit on a file's size stands for the disk's."""

import resource
import signal
import sys
from functools import partial
from pathlib import Path

import minari
import pytest
from helpers import apart, cli, contents

from longrein.datasets import minari_writing

FATED = ("env=gym", "env.id=export_parts:Fated", "env.kwargs.action=discrete")


@pytest.fixture
def run(experience):
    return experience(*FATED)


def everything():
    return sorted(str(path) for path in Path().rglob("*") if path.name != "log")


def limit_file_size(room):
    sys.dont_write_bytecode = True  # Python would keep the files that the limit cuts off, and fail on them later.
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def fails(*arguments, room=None):
    limit = room and partial(limit_file_size, room)
    code = apart(*arguments, log="log", before=limit)
    said = Path("log").read_text()
    Path("log").unlink()
    assert "Traceback" not in said
    return code, said


@pytest.mark.parametrize(
    ("command", "room"),
    [
        (["collect", "--episodes", 20, "--out", "a/b/out"], 400),
        (["collect", "--episodes", 20, "--out", "a/b/out"], 30_000),
        (["export", "--dataset", "a/b/out"], 30_000),
        (["export", "--onnx", "a/b/out.onnx"], 400),
        (["eval", "--video", "a/b/out.mp4"], 2000),
        (["eval", "--video", "a/b/out.gif"], 2000),
    ],
)
def test_a_full_disk_gets_a_message_and_nothing_is_left(command, room, run):
    code, said = fails(command[0], run, *command[1:], room=room)
    assert code == 1 and "Cannot write" in said and not everything()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_gets_a_message_and_nothing_is_left(name, run):
    Path("fate").write_text(name)
    code, said = fails("collect", run, "--episodes", 3, "--out", "a/b/out")
    assert code == 128 + signal.Signals[name] and not everything()
    assert f"Interrupted by {name}. Nothing was written." in said


@pytest.mark.parametrize("exists", [False, True])
def test_the_retry_after_a_kill_clears_up(exists, run):
    if exists:
        Path("out").mkdir()
    Path("fate").write_text("SIGKILL")
    command = ["collect", run, "--episodes", 3, "--out", "out"]
    assert fails(*command)[0] == -signal.SIGKILL and not Path("out/data").exists()
    assert cli(*command).code == 0 and minari.MinariDataset("out/data").total_episodes == 3
    assert everything() == ["out", "out/data", "out/data/main_data.hdf5", "out/data/metadata.json"]


def test_overwriting_keeps_the_users_files_and_a_failure_keeps_the_dataset(run):
    assert cli("collect", run, "--episodes", 1, "--out", "out").code == 0
    Path("out/data/0").mkdir()
    theirs = {Path(name): b"keep" for name in ("out/README.md", "out/data/notes.txt", "out/data/0/metadata.json")}
    for path, content in theirs.items():
        path.write_bytes(content)
    before, command = contents("out"), ["collect", run, "--episodes", 9, "--out", "out", "--overwrite"]
    assert fails(*command, room=30_000)[0] == 1 and contents("out") == before
    assert cli(*command).code == 0 and minari.MinariDataset("out/data").total_episodes == 9
    assert contents("out").keys() == before.keys() and theirs.items() <= contents("out").items()


def test_a_dataset_that_a_killed_process_had_moved_aside_comes_back(run):
    assert cli("collect", run, "--episodes", 1, "--out", "out").code == 0
    before = contents("out")
    Path("out/data").rename("aside")
    Path("out/.out.longrein-partial").mkdir()
    Path("aside").rename("out/.out.longrein-partial/replaced")
    assert "--overwrite" in cli("collect", run, "--episodes", 2, "--out", "out").err and contents("out") == before


def test_a_folder_that_only_looks_like_a_dataset_is_not_overwritten(run):
    Path("out/data").mkdir(parents=True)
    Path("out/data/metadata.json").write_text('{"camera": "left"}')
    before = contents("out")
    assert cli("export", run, "--dataset", "out", "--overwrite").code == 2 and contents("out") == before


def test_a_second_writer_is_refused_and_leaves_the_first_alone(run):
    with minari_writing.staged(Path("out").resolve(), overwrite=False) as data:
        data.mkdir()
        assert "Another process" in cli("export", run, "--dataset", "out").err
    assert everything() == ["out", "out/data"]


def test_the_best_policy_has_no_buffer(run):
    assert "collect --best" in cli("export", run, "--dataset", "out", "--best").err and not everything()
