"""A video of a saved policy."""

from pathlib import Path

from longrein.assembly.components import make_env
from longrein.assembly.saved_policy import SavedPolicy
from longrein.assembly.saved_team import SavedTeam
from longrein.envs import filming
from longrein.errors import ConfigError
from longrein.runs.stop_signals import stoppable
from longrein.store import files


def record(policy: SavedPolicy | SavedTeam, path: Path) -> str:
    """Film the first evaluation episode, and describe the result."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ConfigError(f"A video's name ends in .mp4 or .gif, and {path.name} does not.")
    with stoppable() as stop, stop.at_once(), files.writing(path):
        is_gif = path.suffix.lower() == ".gif"
        content, frames, scores = filming.film(
            make_env(policy.config), lambda env: policy.evaluate(1, lambda: env), is_gif
        )
        with files.new_folders([path.parent]), files.atomic(path) as file:
            file.write(content)
    cut = f", of which the first {frames:,} frames" if frames <= scores.lengths[0] else ""
    return f"{path} (the first episode{cut}; return {scores.returns[0]:.2f})"
