"""A saved policy as a TorchScript model, which is checked against the policy before it is written."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longrein.assembly.saved_policy import SavedPolicy
from longrein.core import tree
from longrein.export.deployed import Deployed, as_a_graph, check, explaining, exportable
from longrein.quiet import quietly
from longrein.store import files

_KIND = "TorchScript"


class _Positional(nn.Module):
    """Takes each input as an argument of its own. A single output is returned as it is, and several as a tuple."""

    def __init__(self, model: Deployed) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.model(list(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def export(policy: SavedPolicy, path: Path) -> str:
    """Write the model, after checking that it reproduces the policy's actions once it is loaded, and describe it."""
    examples, content = exportable(policy, _KIND), io.BytesIO()
    with explaining("PyTorch cannot trace this policy", _KIND), quietly(), torch.no_grad():
        model = _Positional(Deployed(policy, examples.layout)).eval().requires_grad_(False)
        _, leaves, _ = as_a_graph(model.model, examples)  # A trace alone would silently keep one side of a branch.
        torch.jit.save(torch.jit.trace(model, tuple(leaves), check_trace=False), content)
        loaded = torch.jit.load(io.BytesIO(content.getvalue()))

        def run(inputs: dict[str, Tensor]) -> Any:
            return [output.numpy() for output in tree.leaves(loaded(*inputs.values()))]

        check(run, policy, examples, _KIND)
        outputs = dict(zip(examples.outputs, map(torch.from_numpy, run(examples.inputs)), strict=True))
    with files.new_folders([path.parent]), files.atomic(path) as file:
        file.write(content.getvalue())
    lines = [
        f"  {role}  {name} {values.dtype} {['batch', *values.shape[1:]]}"
        for role, ends in (("Input ", examples.inputs), ("Output", outputs))
        for name, values in ends.items()
    ]
    return "\n".join([f"Wrote {path}", *lines])
