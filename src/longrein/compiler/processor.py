"""Which processor this is."""

import torch


def processor() -> str:
    """The processor's maker. The same instructions do not make the maths libraries take the same path."""
    name = str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return next(iter(name.split()), "unknown")
