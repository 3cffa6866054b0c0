"""The files of a bundle that say how to install what it needs and how to repeat it."""

import importlib.metadata
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from longrein.runs import exactness, forking

_README = """# Runs of Longrein {version}

`runs/` has each run's config, metrics and policies. Work in this folder, since the runs import their code from it.

Install Longrein {version}, and the versions that the runs had. They used Python {python}.

```sh
pip install -r requirements.txt
```

Make the figures and the tables from the stored metrics:

```sh
longrein report runs
```

Train every run again, and report on those. This copies the blank runs in `start/` to `again/`, and resumes them.
You may add a launcher, as in `launcher=local`.

```sh
sh repeat.sh
```

Each run's `summary.json` has a `weights_sha256`. A repeated run gets the same one if it has the same versions and the
same kind of processor or GPU, which its `run.json` names, and if that summary says `"exact": true`.
"""


def readme(versions: Mapping[str, Any], variables: Iterable[str]) -> str:
    text = _README.format(version=versions.get("longrein", ""), python=versions.get("python", "3"))
    if names := sorted(variables):
        text += f"\nThe runs read environment variables, whose values are not stored: {', '.join(names)}.\n"
    return text


def first_folder(name: str, forks: Sequence[Mapping[str, Any]]) -> str:
    """Where a run begins, inside `start/` and `again/`."""
    return f".stages/{name}/0" if forks else name


def script(runs: Mapping[str, Sequence[Mapping[str, Any]]], studies: Sequence[str]) -> str:
    """Return the shell script that repeats the runs. `runs` has each run's forks, by its folder inside `runs/`.

    The records of the `studies` are copied in only for the report, whose groups they name. A resume that found them
    would continue the studies.
    """
    lines = ["#!/bin/sh", "set -e", "[ -d again ] || cp -R start again"]
    lines += [shlex.join(["rm", "-f", f"again/{record}"]) for record in studies]
    if not all(runs.values()):
        lines.append('longrein resume again "$@"')
    for name, forks in runs.items():
        if forks:
            first = ["longrein", "resume", f"again/{first_folder(name, forks)}", *forking.first_stage(forks)]
            commands = [first, *forking.commands(forks, f"again/.stages/{name}", f"again/{name}")]
            lines += [f"if [ ! -d {shlex.quote(f'again/{name}')} ]; then"]
            lines += [*(f'  {shlex.join(each)} "$@"' for each in commands), "fi"]
    lines += [shlex.join(["cp", f"runs/{record}", f"again/{record}"]) for record in studies]
    return "\n".join([*lines, "longrein report again", ""])


def requirements(recorded: Sequence[Mapping[str, Any]], modules: Iterable[str]) -> str:
    """Return a `requirements.txt` that pins what Longrein and these modules need.

    A version that the runs recorded takes precedence over the installed one.
    """
    owners = importlib.metadata.packages_distributions()
    known = {name: each[name] for each in recorded for name in exactness.PACKAGES.values() if name in each}
    waiting = ["longrein", *known, *(owner for name in sorted(modules) for owner in owners.get(name, ()))]
    pins: dict[str, str] = {}
    for name in map(canonicalize_name, waiting):  # The list grows during the loop.
        try:
            package = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        if name not in pins:
            pins[name], needed = package.version, map(Requirement, package.requires or ())
            waiting += [each.name for each in needed if not each.marker or each.marker.evaluate({"extra": ""})]
    pins |= {canonicalize_name(name): version for name, version in known.items()}
    del pins["longrein"]
    # A build's label, such as +cpu, is known only to the index that has it.
    lines = [f"{name}=={version.partition('+')[0]}\n" for name, version in sorted(pins.items())]
    if mixed := [name for name in known if len({each[name] for each in recorded if name in each}) > 1]:
        lines.insert(0, f"# The runs had different versions of {', '.join(mixed)}. Each run.json has its own.\n")
    return "".join(lines)
