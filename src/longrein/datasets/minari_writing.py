"""Writing Minari datasets, without loss."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gymnasium.envs.registration import EnvSpec

from longrein.core.spaces import MASK, OWN, Spaces
from longrein.datasets.dataset import Episode
from longrein.errors import ConfigError, missing_extra
from longrein.store import files


class Written(NamedTuple):
    path: Path
    steps: int
    returns: list[float]  # of the whole episodes
    partial: list[int]

    def __str__(self) -> str:
        line = f"Wrote {len(self.returns) + len(self.partial):,} episodes ({self.steps:,} steps) to {self.path}"
        if self.returns:
            line += f"\n  Mean return {sum(self.returns) / len(self.returns):.2f}"
        if self.partial:
            line += f"\n  {len(self.partial)} of the episodes lack their start or their end, and are not in that mean."
        return line


def write(
    path: Path, spaces: Spaces, spec: EnvSpec | None, episodes: Iterable[Episode], origin: str, overwrite: bool = False
) -> Written:
    """The dataset appears at `path` complete, or not at all. `episodes` is not read if `path` is taken."""
    try:
        import h5py  # noqa: F401
        import minari
        from minari.data_collector.episode_buffer import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage
    except ImportError as error:
        raise ConfigError(missing_extra("Writing a dataset", "offline")) from error

    path = path.expanduser().resolve()
    taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    is_dataset = (path / "data" / "metadata.json").exists() and len(list(path.iterdir())) == 1
    if taken and not (is_dataset and overwrite):
        advice = ", or pass --overwrite" if is_dataset else ""
        raise ConfigError(f"{path} already exists. Choose another directory{advice}.")
    lengths: list[int] = []
    returns: list[float] = []
    partial: list[int] = []

    def buffers() -> Iterator[EpisodeBuffer]:
        for number, episode in enumerate(episodes):
            lengths.append(len(episode.rewards))
            if episode.whole:
                returns.append(float(episode.rewards.sum()))
            else:
                partial.append(number)
            shown, actions = (
                episode.observations,
                spaces.nested.nest(episode.actions) if spaces.nested else episode.actions,
            )
            own = episode._replace(observations=shown[OWN] if spaces.masked else shown, actions=actions)
            infos = {MASK: shown[MASK]} if spaces.masked else {}
            yield EpisodeBuffer(number, infos=infos, **dict(zip(Episode._fields[:5], own, strict=False)))

    with files.writing(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari warns of an env that it cannot describe, and goes on.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
            data = Path(scratch, "data")
            storage = MinariStorage.new(
                data, spaces.plain.observation, spaces.own_action, spec, "hdf5", jpeg_encoding=False
            )
            storage.update_episodes(buffers())
            if not lengths:
                raise ConfigError("There is nothing to write: the buffer is empty.")
            name = re.sub(r"[^-\w]", "_", path.name)
            storage.update_metadata(
                {
                    "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
                    "minari_version": minari.__version__,
                    "algorithm_name": origin,
                    "longrein": {"format_version": files.FORMAT_VERSION, "partial_episodes": partial},
                }
            )
            path.mkdir(exist_ok=True)
            if taken:
                shutil.move(path / "data", Path(scratch, "replaced"))
            data.rename(path / "data")
    return Written(path, sum(lengths), returns, partial)
