"""`longrein eval`: evaluate a run's saved policy, and optionally record a video."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from longrein.assembly.check import check_evaluation
from longrein.assembly.components import has_several_agents
from longrein.assembly.saved_policy import SavedPolicy, load
from longrein.assembly.saved_team import SavedTeam
from longrein.config.compose import apply_overrides
from longrein.config.overrides import key_of
from longrein.core import settings
from longrein.errors import ConfigError
from longrein.evaluation import describe_episodes
from longrein.export import video
from longrein.runs import console
from longrein.runs.uploading import upload
from longrein.store import files
from longrein.store.directory import RunDirectory, caveats_of
from longrein.tables import printable

_CHANGEABLE = tuple(f"env.{key}." for key in (*settings.CHANGEABLE, "info", "batched", "exclusive"))
_CHANGEABLE += tuple(f"eval.{key}." for key in ("episodes", "max_steps", "num_envs", "epsilon", "stochastic", "envs"))


def main(options: Namespace) -> None:
    if options.wandb and not options.video:
        raise ConfigError("--wandb logs a video, so it needs --video FILE.")
    video_file = options.video and files.vacant(options.video, options.overwrite)
    policy = _loaded(options)
    policy.config = _changed(policy.config, options.overrides)
    torch.set_num_threads(policy.config["threads"])
    filmed = video_file and video.record(policy, video_file)
    summary = RunDirectory(options.run).summary()
    limits = summary.get("limits", {})
    for name in (None, *policy.config["eval"]["envs"]):
        with console.notices():
            scores = policy.evaluate(options.episodes, name=name)
        if scores.unfinished:
            print(scores.warning(), file=sys.stderr)
        returns = scores.returns
        env = f"eval.envs.{name}" if name else " ".join([policy.config["env"]["id"], *options.overrides])
        print(f"{env}, policy of step {policy.step:,}, {len(returns)} {describe_episodes(policy.config['eval'])}")
        if isinstance(policy, SavedTeam) and policy.opponents:
            print(f"  Against {printable(', '.join(policy.opponents))}, from both sides")
        if policy.was_chosen:
            print("  Seeds   other ones than those that chose this policy")
        spread = f"standard deviation {returns.std():.2f}, from {returns.min():.2f} to {returns.max():.2f}"
        print(f"  Return  {returns.mean():.2f} ({spread})")
        print(f"  Length  {scores.lengths.mean():.1f}")
        for key, value in scores.measures.items():
            limit = ""
            if key in limits:
                limit = f" ({'above' if value > limits[key] else 'within'} its limit of {limits[key]:g})"
            print(f"  {printable(key):<7} {value:.4g}{limit}")
        for key in limits.keys() - scores.measures.keys():
            print(f"  {printable(key):<7} not measured, since no step's info had its entry")
    edits = [f"{name} has changed since this policy was trained" for name in policy.edits]
    for note in [*caveats_of(summary), *edits]:
        print(f"  Note    {printable(note)}")
    if filmed:
        print(f"  Video   {filmed}")
    if options.wandb:
        _log_video(RunDirectory(options.run), policy, video_file)


def _loaded(options: Namespace) -> SavedPolicy | SavedTeam:
    if not has_several_agents(RunDirectory.open(options.run).config()):
        if options.opponent:
            raise ConfigError("--opponent needs a game of two sides, and this run has only one agent.")
        return load(options.run, options.best, target_return=options.target_return, step=options.step)
    if options.target_return is not None:
        raise ConfigError("--target-return is for a Decision Transformer. Leave it out.")
    team = SavedTeam(options.run, options.best, options.step)
    team.meet(str(options.run) if options.opponent == "self" else options.opponent)
    return team


def _changed(config: Any, overrides: Sequence[str]) -> settings.Config:
    for key in map(key_of, overrides):
        if not f"{key}.".startswith(_CHANGEABLE):
            raise ConfigError(
                f"{key} cannot change for an evaluation. These can: {', '.join(each[:-1] for each in _CHANGEABLE)}."
            )
    apply_overrides(config, overrides)
    return check_evaluation(config)


def _log_video(directory: RunDirectory, policy: SavedPolicy | SavedTeam, path: Path) -> None:
    if directory.is_live():
        raise ConfigError("The video was not logged: this run is still training, and wandb takes one writer.")
    with console.notices():
        upload(directory, {}, (path, policy.step))
