"""The part of the check that concerns a run on several processes."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from longrein.assembly import audit, schema
from longrein.assembly.components import (
    active_signals,
    has_several_agents,
    make_agent,
    make_component,
    make_hooks,
    totals,
)
from longrein.assembly.problems import Problem, override
from longrein.assembly.stand_ins import StandIn
from longrein.config import catalog
from longrein.core.component import Component, Context
from longrein.core.settings import Config
from longrein.networks import Network, Optimizer
from longrein.networks.torch_optimizer import TorchOptimizer
from longrein.processes import local_ranks
from longrein.store import migrations, user_code


def setting_problems(config: Config, remote: bool) -> Iterator[Problem]:
    """Yield a problem for each setting that does not fit the number of processes."""
    count, device = config["processes"], config["device"]
    if count == 1:
        if config["processes_timeout"] != catalog.root()["processes_timeout"]:
            yield Problem("processes_timeout has no effect with one process. Leave it out.")
        return
    if "env" in config and has_several_agents(config):
        yield Problem("A run with several agents takes only one process.", ("processes=1",))
    sequences = Network.sequences(schema.inherited_defaults(Network) | config.get("network", {}))
    for key, value in totals(config).items():
        span = sequences.span if sequences and key in ("agent.batch_size", "buffer.batch_size") else 1
        if value % (count * span):
            unit = f" in sequences of {span} steps" if span > 1 else ""
            cause = f"{key}={value} is the total of all processes, and processes={count} cannot share it evenly{unit}."
            yield Problem(cause, (override(key, value + -value % (count * span)),))
    for key, section in migrations.components(config):
        if any(user_code.SESSION in str(section.get(name)) for name in ("_target_", "id")):
            yield Problem(f"{key} is defined in a script or a notebook, where the other processes cannot import it.")
    gpus = torch.cuda.device_count()
    if ":" in device:
        yield Problem(f"device={device} is one GPU, and each process needs its own.", ("device=cuda",))
    elif device != "cpu" and not remote and 0 < gpus < local_ranks(count):
        yield Problem(f"processes={count} needs a GPU for each, and PyTorch sees {gpus} here.", (f"processes={gpus}",))


def part_problems(config: Config, context: Context) -> Iterator[Problem]:
    """Yield a problem for each part whose weights or statistics would drift apart between the processes."""
    context = make_hooks(config["hook"], context)[1]
    plain = replace(context, spaces=context.spaces.plain, load_dataset=StandIn(context.spaces, 1, "auto").dataset)
    parts: dict[str, Component] = {"agent": make_agent(config, context)[0]}
    parts |= {
        f"reward_signal.{name}": make_component(each, plain, name) for name, each in active_signals(config).items()
    }
    for key, part in parts.items():
        for name, optimizer in audit.optimizers(key, part):
            if not isinstance(optimizer, (Optimizer, TorchOptimizer)):
                cause = f"{name} would not average its gradients over the processes."
                yield Problem(f"{cause} Use longrein.networks.Optimizer or the agent's make_optimizer.")
        layers = (layer for each in vars(part).values() if isinstance(each, nn.Module) for layer in each.modules())
        if any(getattr(layer, "running_mean", None) is not None for layer in layers):
            yield Problem(
                f"{key} has a batch norm, whose statistics would differ between the processes.", ("processes=1",)
            )
