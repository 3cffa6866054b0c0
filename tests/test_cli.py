import os
import pty
import subprocess
import sys
import termios

from helpers import cli, probe, small

from longrein.config import catalog


def test_help_and_status_import_nothing_heavy(experience):
    run = experience(*probe("Noise", action="discrete"))
    for arguments in (["--help"], ["status", run]):
        command = [sys.executable, "-X", "importtime", "-m", "longrein", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        assert not {"torch", "hydra", "numpy", "wandb"} & {line.split()[-1] for line in lines}


def test_list_describes_every_option():
    lines = [line.split(maxsplit=1) for line in cli("list").out.splitlines() if line.startswith(" ")]
    assert [name for name, _ in lines] == [name for group in catalog.GROUPS for name in sorted(catalog.options(group))]


def test_a_terminal_gets_a_bar_and_a_pipe_plain_lines():
    arguments = [*small("ppo"), "hydra.run.dir=run"]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run([sys.executable, catalog.CONF.parent / "run.py", *arguments], stderr=theirs, check=True)
    assert "100%|" in os.read(ours, 65536).decode()
    result = cli("train", *arguments, "steps=140")
    assert "\r" not in result.err and "140/140  return" in result.err and "steps/s" in result.err
    assert f"Results  {os.path.realpath('run')}" in result.out
