"""`longrein bundle`: pack the runs under a directory into one archive that others can repeat."""

from argparse import Namespace

from longrein.release import bundle
from longrein.runs.stop_signals import stoppable
from longrein.store import files


def main(options: Namespace) -> None:
    path = files.vacant(options.out, options.overwrite)
    with stoppable() as stop, stop.at_once():
        print(bundle.write(options.directory, path, options.include, options.as_is))
