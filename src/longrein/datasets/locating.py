"""Finding and loading the datasets that `dataset=` names, and checking that they fit the env."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from longrein.core import tree
from longrein.core.history import History
from longrein.core.ranges import dataset_names
from longrein.core.spaces import MASK, OWN, Spaces, same_space
from longrein.datasets.dataset import Dataset, Episode, require_sound
from longrein.datasets.minari_reading import MinariFolder
from longrein.datasets.run_buffer import RunBuffer
from longrein.envs import masks, specs
from longrein.errors import ConfigError, EnvError, LongreinError

log = logging.getLogger(__name__)


def require_fit(names: Sequence[str], spaces: Spaces) -> list[RunBuffer | MinariFolder]:
    """Find each dataset and compare its spaces with the env's, without reading its episodes."""
    stores = [_open(name) for name in dataset_names(names)]
    if history := History.of(spaces):
        spaces = history.single
    for store in stores:
        pairs = {
            "observations": (store.spaces.plain.layout, spaces.plain.layout),
            "actions": (store.spaces.action_layout, spaces.action_layout),
        }
        for role, (theirs, ours) in pairs.items():
            if not same_space(theirs, ours, bounds=role == "actions"):
                cause = f"Dataset {store.name} has {role} {_brief(theirs)}, but the env has {_brief(ours)}."
                if store.env:
                    cause += f" For its own env: {shlex.join(specs.overrides_for(store.env, store.kept_parts))}"
                raise ConfigError(cause)
    return stores


def load(
    names: Sequence[str],
    spaces: Spaces,
    whole_only: bool = False,
    env: Mapping[str, Any] | None = None,
    caveats: list[str] | None = None,
) -> Dataset:
    """Load the named datasets and pool them. With `whole_only`, episodes that lack their start or end are left out.

    `env` is the config of the env that they will be used with. A difference from a dataset's env is added to `caveats`.
    """
    pooled: list[Episode] = []
    for store in require_fit(names, spaces):
        episodes = store.episodes()
        require_sound(store.name, store.spaces, episodes)
        steps = sum(len(episode.rewards) for episode in episodes)
        if isinstance(store, MinariFolder) and store.stated_steps not in (None, steps):
            raise LongreinError(f"Dataset {store.name} is cut off: it has {steps} of {store.stated_steps} steps.")
        if env:
            _warn_of_other_envs(store, env, [] if caveats is None else caveats)
        episodes = _with_masks(store, episodes, spaces)
        if history := History.of(spaces):
            episodes = [episode._replace(observations=history.along(episode.observations)) for episode in episodes]
        pooled += [episode for episode in episodes if episode.whole or not whole_only]
    if not pooled:
        raise LongreinError(f"There is no whole episode in {', '.join(names)}.")
    return Dataset.of(spaces, pooled)


def _warn_of_other_envs(store: RunBuffer | MinariFolder, ours: Mapping[str, Any], caveats: list[str]) -> None:
    """Warn, and add a caveat, if the dataset's env or its evaluation env is not ours."""
    for theirs, relation, caveat in (
        (store.env, "was made on", "dataset of another env"),
        (store.eval_env, "is meant to be evaluated on", "not the dataset's evaluation env"),
    ):
        if theirs and (found := "; ".join(specs.differences(theirs, theirs | dict(ours)))):
            log.warning(f"Dataset {store.name} {relation} another env than this run's: {found}.")
            if caveat not in caveats:
                caveats.append(caveat)


def _with_masks(store: RunBuffer | MinariFolder, episodes: list[Episode], spaces: Spaces) -> list[Episode]:
    """Return the episodes with action masks if `spaces` has them, and otherwise without."""
    if store.spaces.masked == spaces.masked:
        return episodes
    if store.spaces.masked:
        return [episode._replace(observations=episode.observations[OWN]) for episode in episodes]
    given = [next(iter(masks.offered(episode.observations, None)), None) for episode in episodes]
    if given[0] is None and isinstance(store, MinariFolder):
        given = store.masks()
    masked, actions = [], spaces.actions
    for number, (episode, mask) in enumerate(zip(episodes, given, strict=True)):
        if mask is None:
            raise ConfigError(
                f"Dataset {store.name} has no action masks. Record it with them, or set env.action_mask=false."
            )
        try:
            legal = masks.checked(mask, actions, np.arange(len(episode.rewards) + 1) == len(episode.rewards))
        except EnvError as error:
            raise LongreinError(f"Dataset {store.name}, episode {number}: {error}.") from None
        if not actions.are_legal(actions.to_agent(episode.actions), legal[:-1]).all():
            raise LongreinError(f"Dataset {store.name}, episode {number}: it has an action that its mask rules out.")
        masked.append(episode._replace(observations={OWN: episode.observations, MASK: legal}))
    return masked


def _open(name: str) -> RunBuffer | MinariFolder:
    path = Path(name)
    if (path / "run.json").is_file():
        return RunBuffer(path)
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for data in (path / "data", path, minari_root / name / "data"):
        if (data / "metadata.json").is_file():
            return MinariFolder(data)
    if path.exists():
        raise ConfigError(f"Dataset {name} is neither a run's directory nor a Minari dataset's.")
    advice = f" If it is a published one, run: minari download {name}" if not path.is_absolute() else ""
    raise ConfigError(f"Dataset {name} does not exist, as a directory or as a Minari id in {minari_root}.{advice}")


def _brief(spaces: Any) -> str:
    def leaf(space: Any) -> str:
        if isinstance(space, gymnasium.spaces.Box):
            return f"Box({space.low.min():g}, {space.high.max():g}, {space.shape}, {space.dtype})"
        return str(space)

    return str(tree.apply(leaf, spaces))
