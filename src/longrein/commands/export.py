"""`longrein export`."""

from argparse import Namespace

from longrein.config.building import make_env
from longrein.datasets.minari_writing import write
from longrein.datasets.run_buffer import RunBuffer
from longrein.errors import ConfigError
from longrein.runs.directory import RunDirectory


def main(options: Namespace) -> None:
    directory = RunDirectory.open(options.run)
    config, buffer = directory.config(), RunBuffer(directory.path)
    recipe = make_env(config)
    try:
        recipe.spaces()
        with recipe.make() as env:
            spec = env.spec
    except ConfigError:  # The data is still good where the env is not installed.
        spec = None
    origin = f"buffer of {config['groups']['agent']}"
    print(write(options.dataset, buffer.spaces, spec, buffer.episodes(), origin, options.overwrite))
