"""`longrein train`: start a run, a sweep or a study, or print its config."""

from argparse import Namespace
from contextlib import nullcontext

from hydra.types import RunMode

from longrein.config import hydra_settings, introspection, optuna_sweeper
from longrein.config.compose import Composer, has_launcher, is_sweep
from longrein.errors import ConfigError


def main(options: Namespace) -> None:
    if options.experimental_rerun:
        raise ConfigError("To go on with a run: longrein resume RUN. To repeat it: longrein train -cd RUN -cn config")
    if options.package and not options.cfg:
        raise ConfigError("--package picks a part of what --cfg prints. Add: --cfg job")
    if options.shell_completion:
        return introspection.complete(options.overrides)
    composer = Composer(options.overrides, options.config_dir, options.config_name)
    if options.info or options.hydra_help:
        return introspection.inform(composer, options.info, options.multirun)
    return _start(composer, options)


def _start(composer: Composer, options: Namespace) -> None:
    # These import PyTorch, which tab completion must not wait for.
    from longrein.assembly.configs import resolve
    from longrein.launch import sweep
    from longrein.runs import starting
    from longrein.tuning import studies

    composed = composer.compose(RunMode.MULTIRUN)  # This mode leaves out the keys that have several values.
    multirun = options.multirun or is_sweep(composed)
    if multirun and (options.run or composed.hydra.mode == RunMode.RUN):
        raise ConfigError("This is a sweep, so leave out --run and hydra.mode=RUN.")
    if not multirun:
        composed = composer.compose()  # raises a clear error if a key has comma-separated values
    composed.hydra.mode = RunMode.MULTIRUN if multirun else RunMode.RUN
    if options.cfg:
        if multirun and options.cfg != "hydra":
            raise ConfigError("--cfg shows the config of one run. For a sweep's runs, use --dry-run.")
        with composer.explained():
            job = {} if options.cfg == "hydra" else dict(resolve(composed))
            introspection.show(job, None if options.cfg == "job" else composed, options.package, options.resolve)
    elif multirun or has_launcher(composed) or options.dry_run:
        with nullcontext() if options.dry_run else hydra_settings.announced(composed, multirun):
            if multirun and composed.hydra.sweeper._target_ in optuna_sweeper.TARGETS:
                studies().start(composer, composed, options.dry_run)
            elif multirun and composed.hydra.runtime.choices["hydra/sweeper"] != "basic":
                raise ConfigError(
                    f"The sweeper {composed.hydra.sweeper._target_} is not supported. "
                    "To tune, use hydra/sweeper=optuna with its own _target_."
                )
            else:
                sweep.start(composer, composed, multirun, options.dry_run)
    else:
        starting.train(composer, composed)
