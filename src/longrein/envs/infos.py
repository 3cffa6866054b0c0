"""Reading the infos of many envs: per env for hooks, and per key for metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longrein.envs import last_observations
from longrein.envs.checking import number, to_numpy
from longrein.errors import EnvError

_FINAL_KEYS = (*last_observations.KEYS, "final_info")


class BatchInfos(Sequence):
    """Presents a batched env's single info dict as a dict per env. `_KEY` says which envs have `KEY`. An env that has
    `ended` and was reset in the same step gets its episode's last info, from `final_info`."""

    def __init__(self, info: dict[str, Any], count: int, ended: np.ndarray | None = None) -> None:
        self.info, self._count = _copied(info) if info else {}, count
        self.ended = ended if ended is not None and info.get("final_info") is not None else np.zeros(count, bool)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(self._count)[row]]
        if not self.ended[row]:
            return _row(self.info, row, self._count)
        final = self.info["final_info"]
        return _row(final, row, self._count) if isinstance(final, dict) else dict(final[row] or {})


def has_none_of(keys: frozenset[str], infos: Sequence[dict[str, Any]]) -> bool:
    if type(infos) is BatchInfos:
        return keys.isdisjoint(infos.info) and "final_info" not in infos.info
    return all(map(keys.isdisjoint, infos))


def column(infos: Sequence[dict[str, Any]], key: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of the envs whose info has `key`, and their values. Return None if the key is absent."""
    if isinstance(infos, BatchInfos) and not infos.ended.any():  # Its array of numbers can be read whole.
        if (values := infos.info.get(key)) is None:
            return None
        if getattr(values, "dtype", np.dtype(object)).kind in "fiub" and values.size == len(infos):
            rows = np.flatnonzero(infos.info.get(f"_{key}", np.ones(len(infos))))
            return rows, values.ravel()[rows].astype(float)
    if not (found := [(row, info[key]) for row, info in enumerate(infos) if info.get(key) is not None]):
        return None
    try:
        return np.array([row for row, _ in found]), np.array([number(value, f"info[{key!r}]") for _, value in found])
    except EnvError as error:
        raise EnvError(f"{error}.") from None


def _copied(info: dict[str, Any]) -> dict[str, Any]:
    """Copy an info without its final observations, since an env may write to the same arrays at its next step."""
    values = {key: to_numpy(value) for key, value in info.items() if key not in last_observations.KEYS}
    return {
        key: _copied(v) if isinstance(v, dict) else v.copy() if isinstance(v, np.ndarray) else v
        for key, v in values.items()
    }


def _row(info: dict[str, Any], row: int, count: int) -> dict[str, Any]:
    single = {}
    for key, values in info.items():
        if key.removeprefix("_") in _FINAL_KEYS or (key.startswith("_") and key[1:] in info):
            continue
        if f"_{key}" not in info or info[f"_{key}"][row]:
            is_batched = isinstance(values, (np.ndarray, list)) and np.ndim(values) and len(values) == count
            single[key] = (
                _row(values, row, count) if isinstance(values, dict) else values[row] if is_batched else values
            )
    return single
