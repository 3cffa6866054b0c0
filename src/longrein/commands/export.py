"""`longrein export`: write a run's buffer as a Minari dataset, or its policy as ONNX or TorchScript."""

from argparse import Namespace

from longrein.assembly import saved_policy
from longrein.assembly.components import make_env
from longrein.datasets.minari_writing import write
from longrein.datasets.run_buffer import RunBuffer
from longrein.envs import specs
from longrein.errors import ConfigError
from longrein.export import onnx_export, torchscript
from longrein.runs.stop_signals import stoppable, until_stopped
from longrein.store import files
from longrein.store.directory import RunDirectory


def main(options: Namespace) -> None:
    if sum(map(bool, (options.dataset, options.onnx, options.torchscript))) != 1:
        raise ConfigError("Give either --dataset DIR, --onnx FILE or --torchscript FILE.")
    if not options.dataset:
        path = files.vacant(options.onnx or options.torchscript, options.overwrite)
        export = onnx_export.export if options.onnx else torchscript.export
        with stoppable() as stop, stop.at_once():
            description = export(saved_policy.load(options.run, options.best, agent=options.agent), path)
        print(description)
    elif options.best:
        raise ConfigError("--best chooses a policy, and --dataset writes the buffer. Use `longrein collect --best`.")
    elif options.agent:
        raise ConfigError("--agent chooses a policy, and --dataset writes the buffer. Leave it out.")
    else:
        _export_buffer(options)


def _export_buffer(options: Namespace) -> None:
    with stoppable() as stop:
        with stop.at_once():
            directory = RunDirectory.open(options.run)
            config, buffer = directory.config(), RunBuffer(directory.path)
            recipe = make_env(config)
            try:
                recipe.spaces()
                spec = specs.recoverable(recipe)
            except ConfigError:  # The data is still good where the env is not installed.
                spec = None
            episodes = until_stopped(buffer.episodes(), stop)
        origin = f"buffer of {config['groups']['agent']}"
        written = write(options.dataset, buffer.spaces, spec, episodes, origin, options.overwrite)
    print(written)
