"""Adapting copied weights, so that the new networks compute on the probes what the old ones did."""

import math
from collections.abc import Iterable
from typing import Protocol

import torch
from torch import Tensor

from longrein.assembly.warm_start.watching import Call, Watched
from longrein.networks import norms

_SAME, _NEAR = 1e-3, 0.05  # relative errors allowed for rounding, and for a layer that was fitted
_NEAR_ACTIONS = 0.15  # A tanh cannot match a clipped action much more closely than 0.1.
_WIDEST = 8192  # the most inputs of a layer to rewrite, since every old input is compared with every new one


class Layers(Protocol):
    """Keeps track of which layers have the old run's weights."""

    notes: list[str]

    def is_taken(self, call: Call) -> bool: ...

    def adapt(self, call: Call) -> None: ...

    def leave_new(self, calls: Iterable[Call]) -> None: ...


def carry_over(old: Watched, new: Watched, names: tuple[str, str], layers: Layers, has_moved: bool) -> None:
    """Adapt one network to compute what it did in the old agent. `names` are its old name and its new one.

    A first layer is rewritten if its inputs come in another order or scale. If a later layer gets different inputs, it
    and all after it get fresh weights. The last layer is fitted if its outputs mean something else.
    """
    theirs = old.chains(names[0])
    chains = [chain for chain in new.chains(names[1]) if chain in theirs]
    carried = [_carry_chain(theirs[chain], new, names[1], chain, layers, has_moved) for chain in chains]
    if chains and all(carried):
        last = [_linear(calls)[-1] for chain, calls in new.chains(names[1]).items() if chain != "memory"]
        _match_outputs(old, new, names, last, layers)


def _carry_chain(theirs: list[Call], new: Watched, network: str, chain: str, layers: Layers, has_moved: bool) -> bool:
    """Adapt a chain of layers, and return whether each now gets the inputs that it used to.

    If the first layer has to keep its fresh weights, the others keep the old weights as a starting point.
    """
    calls = new.chains(network)[chain]
    for index, before in enumerate(_linear(theirs)[: len(_linear(calls))]):
        call = _linear(calls)[index]
        fits = layers.is_taken(call) and _error(call.inputs, before.inputs) <= _SAME
        if fits and not (has_moved and call.is_first):
            continue
        if call.is_first and before.is_first and _rewrite(before, call, layers.is_taken(call)):
            layers.adapt(call)
            calls = new.chains(network)[chain]
        elif not fits:
            position = next(place for place, each in enumerate(calls) if each is call)
            if layers.is_taken(call):
                layers.leave_new([call] if call.is_first else calls[position:])
            return False
    return all(map(layers.is_taken, _linear(calls)))


def _rewrite(old: Call, new: Call, is_taken: bool) -> bool:
    """Rewrite the weights of `new` to compute what `old` did, and return whether that was possible.

    Each old input must be constant, or equal one of the new inputs up to a scale and an offset.
    """
    assert old.weight is not None and new.weight is not None and old.inputs is not None and new.inputs is not None
    if old.bias is None or new.bias is None or max(old.weight.shape[1], new.weight.shape[1]) > _WIDEST:
        return False
    if len(old.inputs) != len(new.inputs):
        return False
    if not is_taken and (len(old.weight) != len(new.weight) or old.weight.shape == new.weight.shape):
        return False  # Its inputs are not the reason why it was not copied.
    theirs, ours = old.inputs.cpu().double(), new.inputs.cpu().double()
    centred, new_centred = theirs - theirs.mean(0), ours - ours.mean(0)
    spreads = new_centred.norm(dim=0).clamp_min(1e-30)
    products = centred.T @ (new_centred / spreads)
    partners = products.abs().argmax(1)
    scale = products.gather(1, partners[:, None])[:, 0] / spreads[partners] * (theirs != theirs[0]).any(0)
    offset = theirs.mean(0) - scale * ours.mean(0)[partners]
    misses = (ours[:, partners] * scale + offset - theirs).norm(dim=0)
    if (misses > 10 * _SAME * centred.norm(dim=0) + 1e-6).any():
        return False
    # A layer of the batched critics counts as taken once the first critic's part of it has been rewritten.
    is_copied = is_taken and old.weight.shape == new.weight.shape
    weight, bias = (new.weight.cpu(), new.bias.cpu()) if is_copied else (old.weight.cpu(), old.bias.cpu())
    if weight.shape != (len(new.weight), len(scale)):
        return False
    rewritten = weight.new_zeros(new.weight.shape).index_add_(1, partners, (weight * scale).float())
    new.bias.copy_(bias + weight.double() @ offset)
    new.weight.copy_(rewritten)
    norms.constrain(new.tensors)
    return True


def _match_outputs(old: Watched, new: Watched, names: tuple[str, str], last: list[Call], layers: Layers) -> None:
    before, now = old.units_of(names[0]), new.units_of(names[1])
    if before and now and before != now and now[1]:
        for call in last:
            _convert(call, before, now)
            layers.adapt(call)
    with torch.no_grad():
        target, found = old.meaning(names[0]).to(new.context.device), new.meaning(names[1])
    if target.ndim == found.ndim == 3:  # An ensemble may have lost members.
        target = target[:, : found.shape[1]]
    if _error(found, target) <= _SAME:
        return
    miss = _fit(new, names[1], last, target) if target.shape == found.shape else math.inf
    gives_actions = names[1] == "policy" and new.context.spaces.actions.kind == "continuous"
    if not miss <= (_NEAR_ACTIONS if gives_actions else _NEAR):
        layers.leave_new(last)
        return
    for call in last:
        layers.adapt(call)
    if miss > _NEAR:
        layers.notes.append(f"Even so, its actions differ from the old ones by {miss:.0%}.")


def _convert(call: Call, before: tuple[float, float], now: tuple[float, float]) -> None:
    """Rescale a layer to give the same values under a new offset and unit. Each pair is `(offset, unit)`."""
    if call.weight is not None and call.bias is not None:
        call.weight.mul_(before[1] / now[1])
        call.bias.mul_(before[1] / now[1]).add_((before[0] - now[0]) / now[1])


def _fit(new: Watched, network: str, last: list[Call], target: Tensor) -> float:
    """Fit the last layers to the old outputs on three quarters of the probes, and return the error on the others."""
    weights = list({id(each): each for call in last for each in call.tensors if each.requires_grad}.values())
    is_held_out = torch.arange(len(target), device=target.device) % 4 == 0
    optimizer = torch.optim.LBFGS(
        weights, max_iter=100, history_size=20, tolerance_change=1e-10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        loss = (new.meaning(network) - target)[~is_held_out].square().mean() / target.square().mean().clamp_min(1e-12)
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, materialize_grads=True), strict=True):
            weight.grad = gradient.contiguous()
        return loss.detach()

    with torch.enable_grad():
        if not (weights and new.meaning(network).requires_grad):
            return math.inf
    optimizer.step(closure)
    optimizer.zero_grad()
    norms.constrain(weights)
    with torch.no_grad():
        found, target = new.meaning(network)[is_held_out], target[is_held_out]
    chooses_alike = (found.argmax(-1) == target.argmax(-1)).float().mean() >= 1 - _NEAR
    is_greedy = network == "policy" and new.has_action_values
    return _error(found, target) if chooses_alike or not is_greedy else math.inf


def _linear(calls: list[Call]) -> list[Call]:
    return [call for call in calls if call.weight is not None]


def _error(found: Tensor | None, expected: Tensor | None) -> float:
    if found is None or expected is None or found.shape != expected.shape:
        return math.inf
    return float((found.cpu() - expected.cpu()).norm() / expected.norm().clamp_min(1e-12).cpu())
