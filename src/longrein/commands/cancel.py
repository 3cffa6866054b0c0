"""`longrein cancel`."""

import shlex
from argparse import Namespace

from longrein.status import cancelling, overview, survey


def main(options: Namespace) -> None:
    runs = survey.find(options.directory)
    standings = survey.survey(runs)
    if not any(each.in_hand for each in standings):
        print(f"Nothing is running or queued: {overview.tally(standings)}.")
        return
    print(f"Stopping: {overview.tally([each for each in standings if each.in_hand])}.", flush=True)
    cancelling.cancel(standings)
    again = shlex.join(["longrein", "resume", str(options.directory)])
    print(f"Stopped: {overview.tally(survey.survey(runs))}. Continue with: {again}")
