"""The part of the check that concerns events during a run: pauses, videos, the best policy and early stopping."""

import difflib
from collections.abc import Iterator

from longrein.assembly.components import make_env
from longrein.assembly.problems import Problem, override
from longrein.core.settings import Config
from longrein.envs import filming

_USUAL_MEASURES = ("return", "return_std", "length", "success", "rating", "win_rate", "draw_rate", "loss_rate")


def problems(config: Config) -> Iterator[Problem]:
    """Yield a problem for each setting that could never come into play. Raise if the env cannot be filmed."""
    evaluation, steps = config["eval"], config["steps"]
    count = -(-steps // evaluation["every"]) if evaluation["every"] else 1
    if evaluation["patience"] and evaluation["patience"] + 1 >= count:
        cause = f"eval.patience={evaluation['patience']} could not stop a run of {count} evaluations."
        yield Problem(cause, (override("eval.every", max(steps // (10 * evaluation["patience"]), 1)),))
    if evaluation["min_change"] and not evaluation["patience"]:
        yield Problem("eval.min_change has no effect without eval.patience.", ("eval.patience=5",))
    if (config["checkpoint"]["pause_at"] or 0) > steps:
        yield Problem("checkpoint.pause_at is above steps, so there would be no pause.", ("checkpoint.pause_at=null",))
    group, _, name = evaluation["best_by"].partition("/")
    known = [*_USUAL_MEASURES, *(config["env"].get("info") or ()), *config["reward_signal"]]
    if group in ("eval", "episode") and "/" not in name and name not in known:
        for meant in difflib.get_close_matches(name, _USUAL_MEASURES, 1, 0.8):
            yield Problem(f"{group}/{name} is not logged.", (f"eval.best_by={group}/{meant}",))
    if evaluation["video_every"] > steps:
        yield Problem(
            "eval.video_every is above steps, so there would be no video.", (override("eval.video_every", steps),)
        )
    elif evaluation["video_every"]:
        filming.frame_rate(make_env(config))
