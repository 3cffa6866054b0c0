"""Running an agent's networks on probes, to see what each layer is given and what the outputs mean."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from longrein.actor import Actor
from longrein.assembly.warm_start.old_run import Probe
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.tree import Tree
from longrein.hooks import Hooks
from longrein.networks import Policy
from longrein.networks.action_features import ActionFeatures
from longrein.networks.critics import Critics, Ensemble
from longrein.networks.modes import evaluating
from longrein.networks.value_heads import Categorical

_STEPS = 3  # steps that a policy with memory has seen when it is probed


class Call(NamedTuple):
    """One call of a layer. For a linear layer, `weight` is `[outputs, inputs]` and `inputs` is `[samples, inputs]`."""

    tensors: list[Tensor]  # the layer's parameters and buffers
    weight: Tensor | None = None
    bias: Tensor | None = None
    inputs: Tensor | None = None
    is_first: bool = False  # whether no learned layer lies between it and the encoder's features


class Watched:
    """Runs an agent's networks on a probe, and reports their outputs and the inputs of their layers."""

    def __init__(
        self, networks: Mapping[str, nn.Module], context: Context, hooks: Hooks, probe: Probe, value_head: Any
    ) -> None:
        self.networks, self.context, self._probe, self._value_head = networks, context, probe, value_head
        self.policy: Policy = networks["policy"]  # type: ignore[assignment]
        self.observation, self._actor = hooks.observation(probe.observation), Actor(context, self.policy)

    def meaning(self, network: str) -> Tensor:
        """Return a network's outputs per sample: action values, actions in the env's scale, or values in its units."""
        module = self.networks[network]
        with evaluating(self.policy), evaluating(module):
            inputs = self._inputs()
            if network == "policy":
                return self.policy.values(inputs) if self.has_action_values else self._in_env_scale(self.policy(inputs))
            features = self.policy.encoder(inputs)
            if "critic_encoder" in self.networks:
                features = self.networks["critic_encoder"](inputs, features).detach()
            if not isinstance(module, (Critics, Ensemble)):
                return self.context.heads.as_returns(module(features))
            spaces = self.context.spaces
            encode = ActionFeatures(spaces).to(self.context.device)
            outputs = module(features, encode(self.context.tensors(spaces.actions.to_agent(self._probe.action))))
            values = self._value_head.mean(outputs) if self._value_head else outputs
            return self.context.heads.as_returns(values).transpose(0, 1)

    def can_run(self, network: str) -> bool:
        """Return whether a network runs on the probe. A user's agent may give a familiar name to other inputs."""
        try:
            return isinstance(self.meaning(network), Tensor)
        except (TypeError, RuntimeError):
            return False

    @property
    def has_action_values(self) -> bool:
        return type(self.policy).values is not Policy.values

    def units_of(self, network: str) -> tuple[float, float] | None:
        """Return the offset and unit of a network's outputs, or None unless they are all values of one signal."""
        heads, gives_values = self.context.heads, network != "policy" or self.has_action_values
        if heads.count > 1 or not gives_values or isinstance(self._value_head, Categorical):
            return None
        return float(heads.offset), float(heads.unit)

    def chains(self, network: str) -> dict[str, list[Call]]:
        """Return a network's layers in the order they ran, with one chain per critic and one for a memory's input."""
        calls: dict[str, dict[str, Call]] = defaultdict(dict)

        def note(name: str) -> Callable[..., None]:
            def hook(module: Any, arguments: tuple[Any, ...]) -> None:
                for chain, call in _calls(name, module, arguments[0], len(self._probe.reward)).items():
                    calls[chain][name] = call  # A memory runs several times, and the last call counts.

            return hook

        with ExitStack() as hooks, torch.enable_grad():
            hooks.enter_context(self.policy.encoder.register_forward_hook(lambda *passed: passed[-1].detach()))
            for name, module in self.networks[network].named_modules():
                is_of_the_encoder = name.startswith("encoder") and name != "encoder.cell.inputs"
                if isinstance(getattr(module, "weight", None), Tensor) and not is_of_the_encoder:
                    hooks.enter_context(module.register_forward_pre_hook(note(name)))
            self.meaning(network)
        return {chain: list(by_name.values()) for chain, by_name in calls.items()}

    def _inputs(self) -> Tree:
        actor, (_, action, reward) = self._actor, self._probe
        carry = actor.memory.aimed_at(actor.memory.start(len(reward)), self.context.tensors(100 * reward[::-1]))
        for shift in range(_STEPS - 1, -1, -1):
            earlier = tree.apply(functools.partial(np.roll, shift=shift, axis=0), (self.observation, action, reward))
            inputs, carry, _ = actor.memory.recall(carry, self.context.tensors(earlier[0]))
            carry = actor.remember(carry, *earlier[1:])
        return inputs

    def _in_env_scale(self, action: Tensor) -> Tensor:
        """The action that the env would receive, as floats. If it is continuous, gradients pass through."""
        space, (stored, received) = self.context.spaces.action, self._actor.for_the_env(action)
        if self.context.spaces.actions.kind != "continuous":
            return received.float()
        bounds = self.context.tensors((space.low.astype(np.float32), space.high.astype(np.float32)))
        return stored.float().clamp(*bounds).reshape(len(action), -1)


def _calls(name: str, module: Any, inputs: Tensor, probes: int) -> dict[str, Call]:
    weight, bias = module.weight, getattr(module, "bias", None)
    tensors = [each for each in (weight, bias) if torch.is_tensor(each)]
    tensors += [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    is_first, samples = not inputs.requires_grad, inputs.detach()
    if weight.ndim == 3 and bias is not None and bias.ndim == 3:  # a layer of all the batched critics
        members = enumerate(zip(weight.detach(), bias.detach(), samples, strict=True))
        return {str(number): Call(tensors, w.T, b[0], x, is_first) for number, (w, b, x) in members}
    member = re.match(r"members\.(\d+)\.", name)
    chain = member[1] if member else "memory" if name.startswith("encoder") else "0"
    if not isinstance(module, nn.Linear):
        return {chain: Call(tensors)}
    if not len(samples := samples.flatten(0, -2)) % probes:  # Earlier steps of a window are padding.
        samples = samples.unflatten(0, (probes, -1))[:, -_STEPS:]
    bias = None if bias is None else bias.detach()
    return {chain: Call(tensors, weight.detach(), bias, samples.flatten(0, -2), is_first)}
