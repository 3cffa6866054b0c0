"""What components hand to whoever runs the loop, besides metrics."""

import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from longrein.errors import LongreinError

log = logging.getLogger(__name__)

_BINS = 64
_MOST_WAITING = 1000  # A loop of the user's own may never collect the media.


class Histogram(NamedTuple):
    name: str
    counts: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, name: str, values: Any) -> "Histogram":
        array = _array(values).astype(float)
        if not (array.size and np.isfinite(array).all()):
            raise LongreinError(f"The histogram {name} needs at least one value, and only finite ones.")
        return cls(name, *np.histogram(array, _BINS))


class Image(NamedTuple):
    name: str
    pixels: np.ndarray  # [height, width, 3 or 4] bytes

    @classmethod
    def of(cls, name: str, image: Any) -> "Image":
        array = _array(image)
        shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
        if not (shaped and array.size and (array.dtype == np.uint8 or 0 <= array.min() <= array.max() <= 1)):
            raise LongreinError(
                f"The image {name} must be [height, width] or [height, width, 3 or 4], as bytes or as floats in "
                f"[0, 1]. It is {array.dtype} of shape {array.shape}."
            )
        pixels = np.atleast_3d(array if array.dtype == np.uint8 else np.rint(array * 255).astype(np.uint8))
        return cls(name, pixels.repeat(3 if pixels.shape[-1] == 1 else 1, -1))


class Video(NamedTuple):
    name: str
    content: bytes  # an MP4 file


Media: TypeAlias = Histogram | Image | Video


@dataclass
class Outbox:
    media: deque[Media] = field(default_factory=lambda: deque(maxlen=_MOST_WAITING))
    ending: str | None = None  # why the run is to finish now
    told: set[str] = field(default_factory=set)  # the topics that have been warned of
    caveats: list[str] = field(default_factory=list)  # what must be said beside the run's result

    def warn_once(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self.told:
            self.told.add(topic or message)
            log.warning(message)


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)
