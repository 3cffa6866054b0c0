"""What may change between two processes of one run, and what it costs."""

import importlib.metadata
import logging
import platform
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from longrein.core import schedules
from longrein.core.component import Context
from longrein.errors import ConfigError, LongreinError
from longrein.store import tensor_files
from longrein.store.differences import differences, flatten, text
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

_FREE = ("device", "threads", "compile", "logger", "checkpoint", "groups")
_PACKAGES = {"longrein": "longrein", "torch": "torch", "numpy": "numpy", "gymnasium": "gymnasium"}
_PACKAGES |= {"mujoco": "mujoco", "ale_py": "ale-py", "Box2D": "box2d", "minigrid": "minigrid"}


def require_same_experiment(directory: RunDirectory, config: dict[str, Any]) -> None:
    stored = directory.config()
    lines = [
        f"  {key}: {old} in the run, {new} now"
        for key, old, new in differences(stored, config)
        if key.partition(".")[0] not in _FREE and not (key == "steps" and config["steps"] > stored["steps"])
    ]
    if lines:
        advice = "Repeat its command, use `longrein resume`, or choose another directory."
        raise ConfigError("\n".join([f"{directory.path} holds a different experiment:", *lines, advice]))


def load_checkpoint(directory: RunDirectory) -> dict[str, Any] | None:
    """The newest checkpoint that can be read, or None for a run that has not begun."""
    damage = []
    for path in (directory.checkpoint_file, directory.previous_checkpoint_file):
        if path.exists():
            try:
                checkpoint = tensor_files.load(path)
            except tensor_files.DamagedFileError as error:
                damage.append(str(error))
                continue
            if damage:
                log.warning(f"{damage[0]} Falling back to the checkpoint before it.")
                directory.checkpoint_file.replace(directory.path / "checkpoint.damaged.pt")
            return checkpoint
    if damage or directory.rows():
        cause = " ".join(damage) or f"{directory.checkpoint_file} is missing."
        raise LongreinError(f"{cause} This run cannot be continued. To start over, choose another directory.")
    return None


def conditions(config: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """All that must stay the same for a resume to be exact."""
    cpu, device = f"cpu ({torch.backends.cpu.get_cpu_capability()})", context.device
    found: dict[str, Any] = {"device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu}
    found |= {"threads": config["threads"], "compile": context.compile, "python": platform.python_version()}
    for module, package in _PACKAGES.items():
        if module in sys.modules:
            try:
                found[package] = importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                continue
    return found


def breaks_of_exactness(
    checkpoint: Mapping[str, Any], now: Mapping[str, Any], config: Mapping[str, Any], total: int
) -> Iterator[str]:
    for name, before in checkpoint["conditions"].items():
        if now.get(name, before) != before:
            yield f"{name} changed from {text(before)} to {text(now[name])}"
    if total != checkpoint["total"]:
        stretched = [key for key, value in flatten(config).items() if _follows_total(value)]
        if stretched:
            yield f"steps grew from {checkpoint['total']:,} to {total:,}, which stretches {', '.join(stretched)}"


def _follows_total(value: Any) -> bool:
    try:
        return isinstance(value, str) and schedules.parse(value).follows_total
    except ValueError:
        return False
