"""Reading the infos of many envs: per env for hooks, and per key for metrics."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from longrein.envs.checking import number, to_numpy
from longrein.errors import EnvError

_FINAL_KEYS = ("final_obs", "final_observation", "final_info")


class BatchInfos(Sequence):
    """Presents a batched env's single info dict as a dict per env. `_KEY` says which envs have `KEY`. An env that has
    `ended` and was reset in the same step gets its episode's last info, from `final_info`."""

    def __init__(self, info: dict[str, Any], count: int, ended: np.ndarray | None = None) -> None:
        self._info, self._count = _copied(info) if info else {}, count
        self._ended = ended if ended is not None and info.get("final_info") is not None else np.zeros(count, bool)

    @property
    def names(self) -> Collection[str]:
        return self._info.keys()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(self._count)[row]]
        if not self._ended[row]:
            return _row(self._info, row, self._count)
        final = self._info["final_info"]
        return _row(final, row, self._count) if isinstance(final, dict) else dict(final[row] or {})

    def column(self, key: str) -> tuple[np.ndarray, np.ndarray] | None:
        values = self._info.get(key)
        if not self._ended.any() and (values is None or getattr(values, "dtype", np.dtype(object)).kind in "fiub"):
            if values is None:
                return None
            if values.size == self._count:
                rows = np.flatnonzero(self._info.get(f"_{key}", np.ones(self._count)))
                return rows, values.ravel()[rows].astype(float)
        return _column(self, key)


def has_none_of(keys: frozenset[str], infos: Sequence[dict[str, Any]]) -> bool:
    if type(infos) is BatchInfos:
        return keys.isdisjoint(infos.names) and "final_info" not in infos.names
    return all(map(keys.isdisjoint, infos))


def column(infos: Sequence[dict[str, Any]], key: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of the envs whose info has `key`, and their values. Return None if the key is absent."""
    return infos.column(key) if isinstance(infos, BatchInfos) else _column(infos, key)


def _column(infos: Sequence[dict[str, Any]], key: str) -> tuple[np.ndarray, np.ndarray] | None:
    if not (found := [(row, info[key]) for row, info in enumerate(infos) if info.get(key) is not None]):
        return None
    try:
        return np.array([row for row, _ in found]), np.array([number(value, f"info[{key!r}]") for _, value in found])
    except EnvError as error:
        raise EnvError(f"{error}.") from None


def _copied(info: dict[str, Any]) -> dict[str, Any]:
    """Copy an info without its final observations, since an env may write to the same arrays at its next step."""
    values = {key: to_numpy(value) for key, value in info.items() if key not in _FINAL_KEYS[:2]}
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
