"""`longrein watch`: live curves and a table of the runs under a directory."""

import importlib.util
import time
from argparse import Namespace

from longrein.errors import ConfigError, missing_extra

_SECONDS, _SECONDS_WITH_SLURM = 2, 15  # SLURM's controller is shared by everyone.


def main(options: Namespace) -> None:
    if not all(map(importlib.util.find_spec, ("plotext", "rich"))):
        raise ConfigError(missing_extra("longrein watch", "watch"))
    from rich.console import Console
    from rich.live import Live

    from longrein.status.dashboard import Dashboard

    console, dashboard = Console(), Dashboard(options.directory, options.metric)
    dashboard.read()
    if console.is_terminal and not options.once:
        with Live(console=console, auto_refresh=False, screen=True) as live:
            while dashboard.is_active:
                live.update(dashboard.drawn(*console.size), refresh=True)
                time.sleep(options.every or (_SECONDS_WITH_SLURM if dashboard.uses_slurm else _SECONDS))
                dashboard.read()
    console.print(dashboard.drawn(console.width, console.height - 1))
