"""Filming an env while it is played."""

import importlib.util
import io
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import gymnasium

from longrein.envs.gym_env import GymEnv
from longrein.errors import ConfigError, LongreinError, missing_extra

Result = TypeVar("Result")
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


def frame_rate(recipe: GymEnv) -> float:
    """Return the frames per second of an env's videos, or raise if it cannot be filmed."""
    if not all(map(importlib.util.find_spec, ("imageio", "imageio_ffmpeg"))):
        raise ConfigError(missing_extra("A video", "video"))
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if recipe.is_a_tensor_env():
        raise ConfigError("A TensorEnv cannot be filmed. If it has a plain twin, name that in env.id.")
    if recipe.batched:
        raise ConfigError("A batched env cannot be filmed. If its id has a plain form too, add env.batched=false.")
    recipe.spaces()  # explains an env that cannot be made
    with recipe.make() as plain:
        metadata = plain.metadata
    if "rgb_array" not in metadata.get("render_modes", ()):
        raise ConfigError(f"{recipe.id} cannot be filmed: its metadata lacks the render mode rgb_array.")
    return metadata.get("render_fps") or 30


def film(recipe: GymEnv, play: Callable[[gymnasium.Env], Result], as_gif: bool = False) -> tuple[bytes, int, Result]:
    """Film `play` on a new instance of the env. Return the MP4 or GIF, its frame count, and the result of `play`."""
    fps = frame_rate(recipe)
    import imageio.v2 as imageio

    with tempfile.TemporaryDirectory() as scratch:
        draft, gif = Path(scratch, "video.mp4"), io.BytesIO()
        if as_gif:
            writer = imageio.get_writer(gif, format=".gif", duration=max(1000 / fps, 20), loop=0)
        else:
            writer = imageio.get_writer(draft, fps=fps, **_FFMPEG)
        with writer:
            env = _Filmed(recipe.make(render_mode="rgb_array"), writer, _MOST_GIF_FRAMES if as_gif else sys.maxsize)
            result = play(env)
        if not as_gif and _frames_in(draft) != env.frames:
            raise _encoder_failure()
        return gif.getvalue() if as_gif else draft.read_bytes(), env.frames, result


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
