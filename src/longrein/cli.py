"""The `longrein` command. Each command imports what it needs when it runs, so `--help` is instant."""

import argparse
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from longrein import processes
from longrein.errors import LongreinError
from longrein.store import secrets

_TRAIN_EXAMPLES = """examples:
  longrein train agent=td3 env=pendulum exploration=ou buffer=prioritized
  longrein train env=gym env.id=my_module:MyEnv-v0 steps=1e6 hydra.run.dir=runs/mine
  longrein train -m agent=td3 seed=0,1,2 exploration=gaussian,ou launcher=slurm
  longrein train sweep=smoke launcher=local

`longrein list` shows the options, `longrein list ppo` an option's keys, and `--cfg` an experiment's values."""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] in (["-sc"], ["--shell-completion"]):  # as the shell's completion calls it
        arguments.insert(0, "train")
    if arguments[:1] == ["train"] and os.environ.get("WANDB_SWEEP_ID"):
        from longrein.config.overrides import from_a_wandb_agent

        arguments = from_a_wandb_agent(arguments)
    options, rest = parser.parse_known_args(arguments)
    if unknown := [item for item in rest if item.startswith("-") or not hasattr(options, "overrides")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:  # overrides that follow a flag
        options.overrides += rest
    processes.stop_with_the_supervisor()
    if processes.is_supervised():  # Its output goes into a file, so keep secrets out of tracebacks.
        sys.excepthook = lambda *failure: sys.stderr.write(secrets.scrub("".join(traceback.format_exception(*failure))))
    try:
        if options.module in ("train", "resume") and processes.rank():
            processes.exit_with(importlib.import_module("longrein.runs.following").main())
        importlib.import_module(f"longrein.commands.{options.module}").main(options)
    except LongreinError as error:
        print(secrets.redact(secrets.scrub(str(error))), file=sys.stderr)
        processes.exit_with(error.exit_code)
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        processes.exit_with(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        processes.exit_with(128 + signal.SIGINT)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("longrein", description="Reinforcement-learning experiments.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, about: str, epilog: str | None = None) -> Callable[..., argparse.Action]:
        layout = argparse.RawDescriptionHelpFormatter
        added = commands.add_parser(name, help=about, description=about, epilog=epilog, formatter_class=layout)
        added.set_defaults(module=module)
        return added.add_argument

    config_dir = {"action": "append", "type": Path, "default": [], "metavar": "DIR", "help": "a folder of your configs"}
    overrides = {"nargs": "*", "metavar": "KEY=VALUE"}
    run = {"type": Path, "metavar": "RUN", "help": "a run's directory"}
    directory = {"type": Path, "metavar": "DIR", "help": "the directory of a run, or one that holds several"}
    best = {"action": "store_true", "help": "take the policy that evaluated best, not the last"}
    overwrite = {"action": "store_true", "help": "replace what is already there"}

    add = command("train", "train", "Run an experiment, or a sweep of them.", _TRAIN_EXAMPLES)
    add("overrides", **overrides, help="choices and values, such as agent=sac or agent.lr=1e-3")
    add("--multirun", "-m", action="store_true", help="make a run for each combination of comma-separated values")
    add("--dry-run", action="store_true", help="check and list the runs, show the batch script, and stop")
    add("--config-dir", "-cd", "--config-path", "-cp", **config_dir)
    add("--config-name", "-cn", default="config", metavar="NAME", help="a primary config of your own")
    add(
        "--cfg", "-c", nargs="?", const="job", choices=["job", "hydra", "all"], help="print the checked config and stop"
    )
    add("--package", "-p", metavar="KEY", help="with --cfg: only this part")
    add("--resolve", action="store_true", help="with --cfg: also resolve Hydra's own section")
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    add("--info", "-i", nargs="?", const="all", choices=topics, help="print how Hydra composes the config and stop")
    add("--shell-completion", "-sc", action="store_true", help='tab completion: eval "$(longrein -sc install=bash)"')
    for hydra_flags in (["--run", "-r"], ["--hydra-help"]):
        add(*hydra_flags, action="store_true", help=argparse.SUPPRESS)
    add("--experimental-rerun", help=argparse.SUPPRESS)
    add("--version", action=_Version, nargs=0, help=argparse.SUPPRESS)

    add = command("resume", "resume", "Continue a run, a study, or the unfinished runs of a sweep.")
    add("directory", **directory)
    add("overrides", **overrides, help="changes to steps, device, threads, compile, logger, checkpoint.*, launcher")
    add(
        "--stale",
        action="store_true",
        help="also start anew the runs whose code has changed, and set the old ones aside",
    )

    add = command("fork", "fork", "Go on from a run's checkpoint in a new directory, with changed settings.")
    add("run", **run)
    add("overrides", **overrides, help="changes such as agent.lr=1e-4, steps=2e6 or launcher=slurm")
    add("--out", type=Path, required=True, metavar="DIR", help="the new run's directory")

    add = command("eval", "evaluate", "Evaluate a run's saved policy.")
    add("run", **run)
    add("overrides", **overrides, help="changes to env.id, env.kwargs.*, env.wrappers, env.max_episode_steps, eval.*")
    add("--episodes", type=_count, metavar="N", help="the number of episodes; default: the run's eval.episodes")
    add("--best", **best)
    add(
        "--step",
        type=_between(1, 1e18, int),
        metavar="N",
        help="the snapshot of this step; see checkpoint.snapshot_every",
    )
    add("--opponent", metavar="RUN", help="in a game with two sides: play against this run, or against `random`")
    add("--target-return", type=float, metavar="R", help="the return that a Decision Transformer aims for")
    add("--video", type=Path, metavar="FILE", help="record the first episode, as .mp4 or .gif")
    add("--wandb", action="store_true", help="also log the video to the run's wandb page")
    add("--overwrite", action="store_true", help="replace a video that is already there")

    add = command("collect", "collect", "Record a saved policy's episodes as a Minari dataset.")
    add("run", **run)
    add("--episodes", type=_count, required=True, metavar="N", help="the number of episodes")
    add("--out", type=Path, required=True, metavar="DIR", help="the dataset's directory")
    add("--epsilon", type=_between(0, 1), default=0.0, metavar="P", help="the chance of a random action")
    add("--noise", type=_between(0, 100), default=0.0, metavar="SIGMA", help="Gaussian noise, in half-ranges")
    add("--seed", type=_between(0, 2**63, int), default=0, help="the seed of the episodes and the noise")
    add("--best", **best)
    add("--overwrite", **overwrite)

    add = command("export", "export", "Write a run's buffer as a Minari dataset, or its policy as ONNX or TorchScript.")
    add("run", **run)
    add("--dataset", type=Path, metavar="DIR", help="write the buffer into this directory")
    add("--onnx", type=Path, metavar="FILE", help="write the policy into this file, as ONNX")
    add("--torchscript", type=Path, metavar="FILE", help="write the policy into this file, as TorchScript")
    add("--agent", metavar="NAME", help="with several agents: the one whose policy to write")
    add("--best", **best)
    add("--overwrite", **overwrite)

    add = command("status", "status", "Show the state of each run under a directory.")
    add("directory", **directory)

    add = command("watch", "watch", "Follow the runs under a directory, with live curves in the terminal.")
    add("directory", **directory)
    add("--metric", metavar="NAME", help="a key of metrics.jsonl; default: the return of the training episodes")
    add(
        "--every",
        type=_between(0.1, 3600),
        metavar="SECONDS",
        help="the time between updates; default: 2, or 15 on SLURM",
    )
    add("--once", action="store_true", help="print one screen and stop")

    add = command("cancel", "cancel", "Have the runs under a directory save themselves and stop.")
    add("directory", **directory)

    add = command("upload", "upload", "Send wandb what it lacks of the runs under a directory.")
    add("directory", **directory)
    add("overrides", **overrides, help="changes to logger.project, logger.entity and the like")

    add = command("report", "report", "Draw learning curves, and tabulate final returns with intervals.")
    add("directories", type=Path, nargs="+", metavar="DIR", help="directories that hold runs")
    add("--out", type=Path, metavar="DIR", help="where to write; default: report/ in the first DIR")
    add("--metric", action="append", metavar="NAME", help="a key of metrics.jsonl; repeat it; default: eval/return")
    named = "name a group, such as agent=ppo; repeat it in the order that you want"
    add("--label", action="append", nargs=2, default=[], metavar=("GROUP", "NAME"), help=named)
    add("--env-label", action="append", nargs=2, default=[], metavar=("ENV", "NAME"), help="name an env; repeat it")
    add("--x-label", metavar="NAME", help="name the x axis of the curves")
    add("--y-label", action="append", default=[], metavar="NAME", help="name their y axis; repeat it for each metric")
    add("--math", action="store_true", help="set what your names have between dollar signs as mathematics")
    add("--unfinished", action="store_true", help="also draw the runs that have not finished")
    add(
        "--bounds",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the values that are possible; no band leaves them",
    )
    add("--baseline", metavar="GROUP", help="the group that the others are compared with")
    add("--reference", type=Path, metavar="FILE", help="a CSV file of env,low,high: the returns that score 0 and 1")
    pooled = "count runs whose own code differs as one group, after an edit that cannot change a result"
    add("--pool-code", action="store_true", help=pooled)
    add(
        "--x",
        choices=["steps", "seconds"],
        default="steps",
        help="the x axis; seconds include compiling and evaluating",
    )
    add(
        "--smooth",
        type=_between(0, 1e15),
        default=0,
        metavar="WIDTH",
        help="smooth the curves over this width, in units of the x axis",
    )
    add("--seeds", action="store_true", help="draw each seed as a thin line")
    bands = "the shading; default: the 95%% interval from 5 seeds on, else the seeds' range"
    add("--band", choices=["auto", "interval", "range", "none"], default="auto", help=bands)
    add(
        "--size",
        choices=["screen", "page", "column"],
        default="screen",
        help="the figures' size; page is 6.75 inches wide, column 3.25",
    )

    add = command("bundle", "bundle", "Pack runs with their code and versions into one archive that others can repeat.")
    add("directory", **directory)
    add("--out", type=Path, required=True, metavar="FILE", help="the zip archive to write")
    add("--include", action="append", type=Path, default=[], metavar="PATH", help="add a file or a folder; repeat it")
    add("--as-is", action="store_true", help="take your own files even if they hold a name, a path or a secret")
    add("--overwrite", **overwrite)

    add = command("list", "list_options", "Show every group's options, or the keys of one option.")
    add(
        "name",
        nargs="?",
        metavar="NAME",
        help="a group, an option such as ppo or buffer=replay, or a section such as eval",
    )
    add("--config-dir", "-cd", **config_dir)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: object) -> None:
        from importlib.metadata import version  # This import takes as long as all the rest of `--help`.

        print(f"Longrein {version('longrein')}, Hydra {version('hydra-core')}")
        parser.exit()


def _between(low: float, high: float, kind: type = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"should lie between {low:g} and {high:g}, not {text}")
        return kind(text)

    return number


_count = _between(1, 1e9, int)
