"""Choosing a run's device, and setting a GPU up for an exact resume."""

import logging
import os
from pathlib import Path

import torch

from longrein.errors import ConfigError

log = logging.getLogger(__name__)

_GIVEN_BY_SLURM = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
_DRIVER = Path("/proc/driver/nvidia/version")


def pick_device(name: str, deterministic: bool = True, gpu: int | None = None) -> torch.device:
    """Return the run's device, set up for use. With several processes, `gpu` is the index of this one's GPU."""
    if name == "auto" and not torch.cuda.is_available():
        if any(map(os.environ.get, _GIVEN_BY_SLURM)):
            raise ConfigError(f"This job has a GPU, but {why_no_gpu()} To train on the CPU, set device=cpu.")
        if _DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            log.warning(f"Training on the CPU. This machine has an NVIDIA driver, but {why_no_gpu()}")
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda":
        device = device if gpu is None else torch.device("cuda", gpu)
        choose_kernels(deterministic)
        _start(device)
    return device


def why_no_gpu() -> str:
    if not (build := torch.version.cuda):
        return f"PyTorch {torch.__version__} was built without CUDA. {_advice()}"
    return f"PyTorch {torch.__version__}, built for CUDA {build}, cannot use it. {_advice()}"


def _advice() -> str:
    return (
        "Install PyTorch's wheel for the CUDA version that nvidia-smi shows, or for an older one: cu126 suits "
        "drivers from 525 on, and GPUs from before Turing."
    )


def choose_kernels(deterministic: bool) -> None:
    """Select deterministic GPU kernels, or else the fastest ones, with matrix products in TF32."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = not deterministic
    for switch in ("flash", "mem_efficient", "cudnn"):  # Their backward passes stay nondeterministic under `warn_only`.
        getattr(torch.backends.cuda, f"enable_{switch}_sdp")(not deterministic)


def _start(device: torch.device) -> None:
    try:
        torch.cuda.init()
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.ones(1, device=device).add(1).item()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConfigError(f"The GPU fails ({str(error).splitlines()[0]}): {why_no_gpu()}") from error
