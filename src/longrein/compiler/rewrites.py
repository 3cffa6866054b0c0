"""Quicker forms of some operations, put in while a step is traced for the CPU.

Each is chosen by shape and processor, never by timing, so that a resumed run computes what the first one did.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.ir import TensorBox
from torch._inductor.lowering import clone, make_pointwise, register_lowering
from torch._inductor.mkldnn_ir import LinearUnary
from torch._inductor.virtualized import ops

from longrein.compiler import narrow_product
from longrein.compiler.kernels import processor

_THIN = 8  # A matrix product with a side this short gains nothing from a library's blocking.
# Counts of multiplications. Up to _SMALL, a library call is not worth its overhead. Above _LARGE, oneDNN's is.
_SMALL, _LARGE = 2**17, 2**20

# A minimax fit of tanh(x) / x as a ratio of polynomials in x², highest power first. It is within 4e-7 of it.
_ABOVE = [1.32428555e-08, 2.05340856e-05, 0.00349128986, 0.133774992, 1.0]
_BELOW = [7.73246118e-07, 0.000327842018, 0.025860912, 0.467108195, 1.0]

# Operations of our own, so that Inductor can be told what code to write for them.
_library = torch.library.Library("longrein", "DEF")
_library.define("tanh(Tensor x, float[] above, float[] below) -> Tensor")
_library.define("linear(Tensor x, Tensor weight) -> Tensor")
_library.define("copy(Tensor x) -> Tensor")
_library.impl("copy", lambda x: x.clone(memory_format=torch.contiguous_format), "CompositeExplicitAutograd")
_library.impl("tanh", lambda x, above, below: x.tanh(), "CompositeExplicitAutograd")
_library.impl("linear", lambda x, weight: x @ weight.T, "CompositeExplicitAutograd")


@register_lowering(torch.ops.longrein.tanh.default)
def _rational_tanh(inputs: Any, above: list[float], below: list[float]) -> Any:
    """Generate tanh as inline code. Calling the library's takes several times as long."""

    def within(x: Any, limit: float) -> Any:
        low, high = _number(-limit), _number(limit)
        return ops.where(ops.gt(x, high), high, ops.where(ops.lt(x, low), low, x))

    def polynomial(terms: list[float], x: Any) -> Any:
        return functools.reduce(lambda total, term: total * x + term, map(_number, terms))

    def tanh(x: Any) -> Any:
        x = within(x, 10.0)
        return within(x * polynomial(above, x * x) / polynomial(below, x * x), 1.0)

    result = make_pointwise(tanh)(inputs)
    result.realize()  # Inductor counts it as one cheap operation, and would work it out again wherever it is read.
    return result


@register_lowering(torch.ops.longrein.copy.default, type_promotion_kind=None)
def _copy(x: Any) -> Any:
    return clone(x)


def separate(x: Tensor) -> Tensor:
    """Return a copy that Inductor cannot optimise away.

    Inductor drops a `clone` unless it sees that a result would then share memory with an input, and it misses that
    through a second `clone` and a view. Such a result would change when the step writes to its state.
    """
    return torch.ops.longrein.copy(x.detach())


@register_lowering(torch.ops.longrein.linear.default)
def _onednn_linear(x: Any, weight: Any) -> Any:
    return TensorBox.create(LinearUnary.create(x, weight, None, "none", [], ""))


def _number(value: float) -> Any:
    return ops.constant(value, torch.float32)


def _is_cpu_float(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


def _tanh(x: Tensor) -> Any:
    return torch.ops.longrein.tanh(x, _ABOVE, _BELOW) if _is_cpu_float(x) else NotImplemented


def _product(*operands: Tensor, **factors: float) -> Any:
    """Compute `[bias +] left @ right` in the fastest form for its shape, for one pair of matrices or a batch."""
    *bias, left, right = operands
    sides = (*left.shape[-2:], right.shape[-1])
    if not _is_cpu_float(left) or factors:
        return NotImplemented
    if sides[1] > _THIN and narrow_product.suits(right):
        return sum(bias, narrow_product.product(left, right))
    is_a_first_layers_gradient = sides[-1] <= _THIN < sides[1] and left.stride(-2) == 1
    if is_a_first_layers_gradient and narrow_product.suits(left.mT):
        return sum(bias, narrow_product.product(right.mT, left.mT).mT)
    if min(sides) <= _THIN and math.prod(sides) <= _SMALL:
        return sum(bias, _fusable(left, right))
    if sides[-1] <= _THIN < sides[0]:  # The library vectorises along a row of the result, so it is given long rows.
        return sum(bias, (right.mT @ left.mT).mT)
    if min(sides) > _THIN and math.prod(sides) > _LARGE and _onednn_is_quicker():
        return sum(bias, _by_onednn(left, right))
    # The library would first copy the bias into every row. Added afterwards, it is fused with what follows.
    return sum(bias, left @ right) if bias else NotImplemented


def _fusable(left: Tensor, right: Tensor) -> Tensor:
    """Write a product as a multiplication and a sum, which Inductor can fuse with their neighbours.

    Only contiguous entries are vectorised, so a long side is made contiguous.
    """
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    if columns <= _THIN < min(rows, inner) and left.stride(-2) == 1:  # a first layer's gradient
        return _stored(_fusable(right.mT, left.mT)).mT
    if inner <= _THIN and not right.is_contiguous():
        right = _stored(right)
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _stored(x: Tensor) -> Tensor:
    """Make Inductor compute a tensor once, and keep it in memory in row-major order."""
    return force_stride_order(x.contiguous(), x.contiguous().stride())


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    if left.ndim == 3:
        return torch.stack([*map(_by_onednn, left, right)])
    return torch.ops.longrein.linear(left, right.mT)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, usual_mean: Any, usual_variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Compute a batch norm faster than Inductor, which repeats a division and a square root for every sample."""
    if not _is_cpu_float(x) or x.ndim != 2 or weight is None or bias is None or usual_mean is None:
        return NotImplemented
    mean, variance = usual_mean, usual_variance
    if training:
        mean = _stored(x.mean(0))
        variance = (x - mean).square().mean(0)
        usual_mean.lerp_(mean, momentum)
        usual_variance.lerp_(variance * (len(x) / (len(x) - 1)), momentum)
    scale = _stored((variance + eps).rsqrt())
    saved = (mean, scale) if training else (x.new_empty(0), x.new_empty(0))
    return (x - mean) * (scale * weight) + bias, *saved


def _onednn_is_quicker() -> bool:
    """Whether oneDNN beats MKL here. It uses AVX-512 on any processor that has it, and MKL only on Intel's."""
    is_wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and processor() != "Intel"


_aten = torch.ops.aten
REWRITES: dict[Any, Callable[..., Any]] = {
    _aten.tanh.default: _tanh,
    _aten.native_batch_norm.default: _batch_norm,
    **{product.default: _product for product in (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm)},
}
