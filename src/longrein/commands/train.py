"""`longrein train`."""

from argparse import Namespace

import yaml
from hydra.types import RunMode

from longrein.assembly.configs import resolve
from longrein.config.compose import Composer, has_launcher, is_sweep
from longrein.errors import ConfigError
from longrein.launch import sweep
from longrein.runs import starting
from longrein.tuning.sweeper import tune


def main(options: Namespace) -> None:
    composer = Composer(options.overrides, options.config_dir, options.config_name)
    composed = composer.compose(RunMode.MULTIRUN)  # which leaves out the keys that have several values
    multirun = options.multirun or is_sweep(composed)
    if not multirun and composer.varies():
        composed = composer.compose()  # explains the commas
    if options.cfg and multirun:
        raise ConfigError("--cfg shows the config of one run. For a sweep's runs, use --dry-run.")
    if options.cfg:
        print(yaml.safe_dump(resolve(composer.compose()), sort_keys=False, allow_unicode=True), end="")
    elif multirun and composed.hydra.runtime.choices["hydra/sweeper"] != "basic":
        tune(composer, composed, options.dry_run)
    elif multirun or has_launcher(composed) or options.dry_run:
        sweep.start(composer, composed, multirun, options.dry_run)
    else:
        starting.train(composer, composed)
