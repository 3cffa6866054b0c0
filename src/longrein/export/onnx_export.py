"""A saved policy as an ONNX model, which is checked against the policy before it is written."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longrein.assembly.saved_policy import SavedPolicy
from longrein.errors import ConfigError, missing_extra
from longrein.export.deployed import Deployed, as_a_graph, check, explaining, exportable
from longrein.export.examples import Examples
from longrein.quiet import quietly
from longrein.store import files

_KIND = "ONNX"


def export(policy: SavedPolicy, path: Path) -> str:
    """Write the ONNX model, after checking that onnxruntime reproduces the policy's actions, and describe it."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ConfigError(missing_extra("An ONNX model", "onnx")) from error
    examples = exportable(policy, _KIND)
    with explaining("PyTorch cannot convert this policy to ONNX", _KIND), quietly():
        content = _convert(policy, examples)
    with explaining("onnxruntime cannot run the model", _KIND):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors arrive as exceptions too.
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

        def run(inputs: dict[str, Tensor]) -> Any:
            return session.run(None, {end.name: inputs[end.name].numpy() for end in session.get_inputs()})

        check(run, policy, examples, _KIND)
    with files.new_folders([path.parent]), files.atomic(path) as file:
        file.write(content)
    ends = [*(("Input ", end) for end in session.get_inputs()), *(("Output", end) for end in session.get_outputs())]
    return "\n".join([f"Wrote {path}", *(f"  {role}  {end.name} {end.type} {end.shape}" for role, end in ends)])


def _convert(policy: SavedPolicy, examples: Examples) -> bytes:
    traced, leaves, shapes = as_a_graph(Deployed(policy, examples.layout).eval(), examples)
    with torch.no_grad():
        program = torch.onnx.export(
            traced,
            (leaves,),
            input_names=list(examples.inputs),
            output_names=list(examples.outputs),
            dynamic_shapes=shapes,
            dynamo=True,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
