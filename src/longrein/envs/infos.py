"""Reading the infos of many envs: per env for hooks, and per key for metrics."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from longrein.core.arrays import to_numpy
from longrein.envs import last_observations
from longrein.envs.checking import number
from longrein.errors import EnvError

_FINAL_KEYS = (*last_observations.KEYS, "final_info")
Found = tuple[np.ndarray, np.ndarray]  # the indices of the envs whose info has an entry, and their values


class Infos(Sequence):
    """The infos of many envs. `column` reads one key for all of them, without making a dict for each."""

    @abstractmethod
    def column(self, key: str) -> Found | None: ...

    def lacks(self, keys: frozenset[str]) -> bool:
        """Whether it is certain that no info has any of these keys."""
        return all(map(keys.isdisjoint, self))


class BatchInfos(Infos):
    """Presents a batched env's single info dict as a dict per env.

    As in Gymnasium, the entry `_KEY` says which envs have `KEY`. An env that has `ended` and was reset in the same step
    gets its episode's last info, from `final_info`.
    """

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

    def column(self, key: str) -> Found | None:
        final = self.info["final_info"] if self.ended.any() else {}
        if not isinstance(final, dict):  # It is a list of dicts, which only the envs that have ended need.
            rows = np.flatnonzero(self.ended)
            found = _env_by_env([self[row] for row in rows], key)
            return joined([self._whole(self.info, key, ~self.ended), found and (rows[found[0]], found[1])])
        return joined([self._whole(self.info, key, ~self.ended), self._whole(final, key, self.ended)])

    def lacks(self, keys: frozenset[str]) -> bool:
        return keys.isdisjoint(self.info) and "final_info" not in self.info

    def add_log_of(self, info: dict[str, Any]) -> None:
        """Add the `log` from the info of the reset after this step, which describes the episodes that ended."""
        if isinstance(log := info.get("log"), dict):
            own = self.info.get("log")
            self.info["log"] = (own if isinstance(own, dict) else {}) | _copied(log)

    def _whole(self, info: dict[str, Any], key: str, wanted: np.ndarray) -> Found | None:
        """Read an entry for the `wanted` envs, at once if it is an array with a number for each env."""
        if (values := info.get(key)) is None:
            return None
        rows = np.flatnonzero(wanted & np.asarray(info.get(f"_{key}", True), bool))
        if getattr(values, "dtype", np.dtype(object)).kind in "fiub" and values.size == self._count:
            return rows, values.ravel()[rows].astype(float)
        found = _env_by_env([self[row] for row in rows], key)
        return found and (rows[found[0]], found[1])


class AgentInfos(Infos):
    """Presents the infos of envs with several agents as one info for each of these `agents` in each env.

    Where `shown` is false, the info is empty.
    """

    def __init__(self, infos: Sequence[dict[str, Any]], agents: Sequence[str], shown: np.ndarray | None = None) -> None:
        self._infos, self._agents = infos, agents
        self._by_seat: dict[int, Sequence[dict[str, Any]]] = {}
        self._shown = np.ones(len(self), bool) if shown is None else shown

    def __len__(self) -> int:
        return len(self._infos) * len(self._agents)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        env, seat = divmod(range(len(self))[row], len(self._agents))
        if not self._shown[row]:
            return {}
        if seat not in self._by_seat:
            self._by_seat[seat] = self._of(self._agents[seat])
        return self._by_seat[seat][env]

    def column(self, key: str) -> Found | None:
        parts = []
        for seat, agent in enumerate(self._agents):
            if found := column(self._of(agent), key):
                rows = found[0] * len(self._agents) + seat
                parts.append((rows[self._shown[rows]], found[1][self._shown[rows]]))
        return joined(parts)

    def lacks(self, keys: frozenset[str]) -> bool:
        return all(has_none_of(keys, self._of(agent)) for agent in self._agents)

    def _of(self, agent: str) -> Sequence[dict[str, Any]]:
        if isinstance(self._infos, BatchInfos):
            return BatchInfos(self._infos.info.get(agent, {}), len(self._infos))
        return [info.get(agent, {}) for info in self._infos]


def has_none_of(keys: frozenset[str], infos: Sequence[dict[str, Any]]) -> bool:
    return (
        infos.lacks(keys) if type(infos) is not list and isinstance(infos, Infos) else all(map(keys.isdisjoint, infos))
    )


def column(infos: Sequence[dict[str, Any]], key: str) -> Found | None:
    """Return the indices of the envs whose info has `key`, and their values. Return None if none has it."""
    return infos.column(key) if isinstance(infos, Infos) else _env_by_env(infos, key)


def joined(parts: Sequence[Found | None]) -> Found | None:
    """Put together what was found for different envs."""
    found = [part for part in parts if part and len(part[0])]
    if len(found) < 2:
        return found[0] if found else None
    rows, values = map(np.concatenate, zip(*found, strict=True))
    return rows, values


def logged_numbers(infos: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Return the finite numbers in a batched env's `info["log"]`. An array counts as its mean."""
    log = infos.info.get("log") if type(infos) is BatchInfos else None
    if not isinstance(log, dict):
        return {}
    found = {}
    for key, value in log.items():
        if isinstance(value, (int, float, np.generic, np.ndarray)) and not str(key).startswith("_"):
            numbers = np.asarray(value)[log.get(f"_{key}", ...)]
            if numbers.dtype.kind in "fiub" and numbers.size and np.isfinite(mean := numbers.mean(dtype=float)):
                found[str(key)] = float(mean)
    return found


def _env_by_env(infos: Sequence[dict[str, Any]], key: str) -> Found | None:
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
