"""`longrein status`: print the state of each run under a directory."""

from argparse import Namespace

from longrein.status import survey


def main(options: Namespace) -> None:
    print(survey.describe(options.directory, survey.survey(survey.find(options.directory))))
