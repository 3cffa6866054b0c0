"""Loading the runs' logged metrics as one pandas DataFrame."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from longrein.errors import ConfigError, LongreinError
from longrein.report import grouping
from longrein.status import survey
from longrein.store.config_values import text


def of(directories: Sequence[str | Path]) -> pd.DataFrame:
    if not directories:
        raise ConfigError("Name at least one directory of runs.")
    found, root = survey.find_all(map(Path, directories))
    runs = grouping.load(survey.survey(found))
    for run in runs:
        if not run.settings:
            raise LongreinError(f"{run.status.directory.path} cannot be read. {run.status.error}")
    for run, versions in zip(runs, grouping.code_versions(runs), strict=True):
        run.values |= versions
    varying = grouping.varying_keys([{key: text(value) for key, value in run.values.items()} for run in runs])
    rows, has_notes = [], any(run.status.caveat_notes for run in runs)
    for run in runs:
        status = run.status
        common = {"run": os.path.relpath(status.directory.path, root), "state": status.state, "seed": run.seed}
        for key in varying:  # A list becomes text, so that its column can be grouped by.
            common[key] = text(value) if isinstance(value := run.values.get(key), list) else value
        if has_notes:
            common["notes"] = "; ".join(status.caveat_notes)
        rows += [common | entry for entry in status.directory.rows()]
    return pd.DataFrame(rows, columns=None if rows else ["run", "state", "seed", *varying, "step"])
