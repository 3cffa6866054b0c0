"""Where compiled code is kept, and clearing out what a crash left half written."""

import fcntl
import functools
import hashlib
import os
import platform
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir


def prepare() -> Path:
    # Triton's cache is not safe on a shared file system, so it stays on the node.
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path(tempfile.gettempdir(), f"longrein-triton-{os.getuid()}")))
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir():
        _choose()
    return _mend(Path(cache_dir()))


def _choose() -> None:
    """Put the cache under the user's home. PyTorch's default is a temporary folder, which the nodes of a cluster do not
    share. Compiled code is specific to the processor, so each kind has a folder of its own."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
    root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = root / "longrein" / hashlib.sha256(features.encode()).hexdigest()[:8]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)


@functools.cache
def _mend(folder: Path) -> Path:
    """Delete files that were cut off. Inductor trusts any file that exists, and loading a library that is cut off kills
    the process."""
    for path in folder.glob("??/*"):
        with suppress(OSError):
            if _is_cut_off(path):
                (folder / "locks").mkdir(exist_ok=True)
                with (folder / "locks" / f"{path.name.partition('.')[0]}.lock").open("a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Another run may be writing it just now.
                    if _is_cut_off(path):
                        path.unlink()
    return folder


def _is_cut_off(path: Path) -> bool:
    size = path.stat().st_size
    if path.suffix != ".so" or size < 64 or platform.system() != "Linux":
        return size < (64 if path.suffix == ".so" else 1)
    with path.open("rb") as file:  # An ELF file ends with its table of sections.
        magic, start, entry_size, entries = struct.unpack("=4s36xQ10xHH", file.read(62))
    return magic != b"\x7fELF" or size < start + entry_size * entries
