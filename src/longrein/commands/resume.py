"""`longrein resume`."""

from argparse import Namespace

from longrein.config.compose import amend
from longrein.runs.directory import RunDirectory


def main(options: Namespace) -> None:
    from longrein.runs.session import run

    directory = RunDirectory.open(options.directory)
    run(directory, amend(directory.config(), options.overrides))
