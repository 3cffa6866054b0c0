"""`longrein status`."""

from argparse import Namespace

from longrein.status import overview, survey


def main(options: Namespace) -> None:
    print(overview.describe(options.directory, survey.survey(survey.find(options.directory))))
