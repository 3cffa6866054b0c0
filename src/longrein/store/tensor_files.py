"""Checkpoints and policies on disk: plain data and tensors only, so loading one never runs code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from longrein.errors import LongreinError
from longrein.store import files, migrations, secrets


class DamagedFileError(LongreinError):
    """The file is cut off, corrupt, or holds more than plain data."""


def save(path: Path, content: dict[str, Any], keep_old_as: Path | None = None) -> None:
    encoded = _encode({"format_version": files.FORMAT_VERSION, **content}, {})
    with files.atomic(path, keep_old_as) as file:
        try:
            torch.save(encoded, file)
        except RuntimeError as error:  # PyTorch hides a full disk behind an error of its own.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def to_bytes(content: dict[str, Any]) -> bytes:
    """Return the content of the file that `save` would write."""
    file = io.BytesIO()
    torch.save(_encode({"format_version": files.FORMAT_VERSION, **content}, {}), file)
    return file.getvalue()


def load(path: Path, mapped: bool = False) -> dict[str, Any]:
    """Read a file that `save` wrote. With `mapped`, its tensors are memory-mapped."""
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch writes checksums, but does not read them.
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise DamagedFileError(f"{path} holds more than plain data, so it was not loaded.") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise DamagedFileError(f"{path} is cut off or corrupt.") from error
    except OSError as error:
        raise DamagedFileError(f"Cannot read {path}: {error.strerror}.") from error
    return _decode(files.known_version(content, path))


def load_policy(path: Path) -> dict[str, Any]:
    """Read a saved policy, and upgrade it to the current format."""
    return migrations.upgrade_policy(load(path))


def _encode(value: Any, dtypes: dict[int, torch.dtype]) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.hasobject:
            raise LongreinError("A checkpoint cannot store an array of Python objects.")
        if isinstance(value, np.ndarray) and np.isfortran(value):  # Memory order affects how sums round.
            return _encode(value.T, dtypes) | {"transposed": True}
        raw = np.require(value, requirements=["C", "W"]).reshape(-1).view(np.uint8)  # usually without a copy
        shape = value.shape if isinstance(value, np.ndarray) else None
        content = _encode(torch.from_numpy(raw), dtypes)
        return {"__numpy__": dtype_to_descr(value.dtype), "shape": shape, "bytes": content}
    if isinstance(value, torch.Tensor):
        # PyTorch refuses to write one block of memory under two dtypes.
        fits = dtypes.setdefault(value.untyped_storage().data_ptr(), value.dtype) == value.dtype
        return value.detach() if fits else value.detach().clone()
    if isinstance(value, dict):
        return {_key(key): _encode(item, dtypes) for key, item in value.items()}
    if isinstance(value, set):
        return set(map(_key, value))
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_encode(item, dtypes) for item in value)
    if type(value) is str:  # A component's state may contain a secret from its config.
        return secrets.scrub(value)
    if value is None or type(value) in (bool, int, float, bytes):
        return value
    raise LongreinError(f"A checkpoint cannot store a {type(value).__name__}. Keep state as plain data.")


def _key(key: Any) -> Any:
    """Encode a dict key or a set member, turning NumPy scalars into the equal Python ones."""
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    key = key.item() if isinstance(key, np.generic) else key
    return key if type(key) is str else _encode(key, {})


def _decode(value: Any) -> Any:
    if isinstance(value, str):
        return secrets.unscrub(value)
    if isinstance(value, dict):
        if "__numpy__" not in value:
            return {key: _decode(item) for key, item in value.items()}
        flat = np.frombuffer(value["bytes"].numpy(), descr_to_dtype(value["__numpy__"]))
        array = flat[0] if value["shape"] is None else flat.reshape(value["shape"])
        return array.T if value.get("transposed") else array
    return type(value)(map(_decode, value)) if isinstance(value, (list, tuple)) else value
