"""A video of a saved policy."""

import io
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium

from longrein.assembly.components import make_env
from longrein.assembly.saved_policy import SavedPolicy
from longrein.assembly.saved_team import SavedTeam
from longrein.errors import ConfigError, LongreinError, missing_extra
from longrein.runs.stop_signals import stoppable
from longrein.store import files

_MOST_GIF_FRAMES = 1000  # A GIF is held in memory until it is complete.
_FFMPEG: dict[str, Any] = {"macro_block_size": 2, "ffmpeg_log_level": "error"}


class _Filmed(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, writer: Any, limit: int) -> None:
        super().__init__(env)
        self._writer, self._limit = writer, limit
        self.frames = 0

    def reset(self, **arguments: Any) -> Any:
        return self._add_frame(super().reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._add_frame(super().step(action))

    def _add_frame(self, result: Any) -> Any:
        if self.frames < self._limit:
            try:
                frame = self.render()
            except Exception as error:
                advice = "Without a display, MuJoCo needs EGL or OSMesa, and MUJOCO_GL=egl or MUJOCO_GL=osmesa."
                raise LongreinError(f"The env cannot be drawn ({type(error).__name__}: {error}). {advice}") from error
            if frame is None:
                raise LongreinError("The env's render() returned no frame.")
            try:
                self._writer.append_data(frame)
            except OSError as error:
                raise _encoder_failure() from error
            self.frames += 1
        return result


def record(policy: SavedPolicy | SavedTeam, path: Path) -> str:
    """Film the first evaluation episode, and describe the result."""
    with stoppable() as stop, stop.at_once():
        return _record(policy, path)


def _record(policy: SavedPolicy | SavedTeam, path: Path) -> str:
    is_gif = path.suffix.lower() == ".gif"
    if not is_gif and path.suffix.lower() != ".mp4":
        raise ConfigError(f"A video's name ends in .mp4 or .gif, and {path.name} does not.")
    try:
        import imageio.v2 as imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError as error:
        raise ConfigError(missing_extra("A video", "video")) from error
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    recipe = make_env(policy.config)
    if recipe.is_a_tensor_env():
        raise ConfigError("A TensorEnv cannot be filmed. If it has a plain twin, name that in env.id.")
    if recipe.batched:
        raise ConfigError("A batched env cannot be filmed. If its id has a plain form too, add env.batched=false.")
    recipe.spaces()  # explains an env that cannot be made
    with recipe.make() as plain:
        metadata = plain.metadata
    if "rgb_array" not in metadata.get("render_modes", ()):
        raise ConfigError(f"{recipe.id} cannot be filmed: its metadata lacks the render mode rgb_array.")
    fps = metadata.get("render_fps") or 30
    with files.writing(path), tempfile.TemporaryDirectory() as scratch:
        draft, gif = Path(scratch, "video.mp4"), io.BytesIO()
        if is_gif:
            writer = imageio.get_writer(gif, format=".gif", duration=max(1000 / fps, 20), loop=0)
        else:
            writer = imageio.get_writer(draft, fps=fps, **_FFMPEG)
        with writer:
            env = _Filmed(recipe.make(render_mode="rgb_array"), writer, _MOST_GIF_FRAMES if is_gif else sys.maxsize)
            scores = policy.evaluate(1, lambda: env)
        if not is_gif and _frames_in(draft) != env.frames:
            raise _encoder_failure()
        with files.new_folders([path.parent]), files.atomic(path) as file:
            file.write(gif.getvalue() if is_gif else draft.read_bytes())
    cut = f", of which the first {env.frames:,} frames" if env.frames <= scores.lengths[0] else ""
    return f"{path} (the first episode{cut}; return {scores.returns[0]:.2f})"


def _frames_in(video: Path) -> int:
    """Count the frames that can be read back, because imageio does not notice when ffmpeg fails to finish a file."""
    import imageio_ffmpeg

    try:
        return imageio_ffmpeg.count_frames_and_secs(str(video))[0]
    except RuntimeError:
        return 0


def _encoder_failure() -> LongreinError:
    return LongreinError(
        f"Cannot write the video: ffmpeg stopped before it was complete. It works in {tempfile.gettempdir()}. "
        "If that disk is full, free some space, or set TMPDIR to a folder on another."
    )
