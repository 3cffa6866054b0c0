"""A saved policy as a module of tensors alone: raw observations in, actions that the env accepts out."""

import torch
from torch import Tensor, nn

from longrein.actor import Actor
from longrein.assembly.saved_policy import SavedPolicy
from longrein.core import tree
from longrein.core.spaces import MASK
from longrein.core.tree import Tree


class Deployed(nn.Module):
    """The module that is exported. `layout` is the tree of its inputs, with an input's index at each leaf.

    Besides the `observation`, a recurrent policy takes its `state` and perhaps the last `reward`. A policy whose memory
    is a window takes the fields of that window.
    """

    def __init__(self, policy: SavedPolicy, layout: Tree) -> None:
        super().__init__()
        self.network, self._actor = policy.network, Actor(policy.context, policy.network)
        self._layout, self._masked, self._nested = layout, policy.spaces.masked, policy.spaces.nested

    def forward(self, leaves: list[Tensor]) -> list[Tensor]:
        actor, given = self._actor, tree.apply(leaves.__getitem__, self._layout)
        if self._masked:
            given["observation"][MASK] = given["observation"][MASK].bool()
        if "action" in given:
            window = given | {"action": actor.for_the_agent(given["action"])}
            return self._parts(actor.for_the_env(self.network(window))[1])
        if "state" not in given:
            return self._parts(actor.act(None, given["observation"], self.network).env_action)
        # The state holds the last action, whose reward has come only with this call.
        state, begun = given["state"][:, :-2], given["state"][:, -1:]
        reward = given.get("reward", begun[:, 0] * 0)
        decision = actor.act(torch.cat([state, reward[:, None] * begun, begun], -1), given["observation"], self.network)
        return [*self._parts(decision.env_action), actor.remember(decision.carry, decision.env_action, reward * 0)]

    def _parts(self, action: Tensor) -> list[Tensor]:
        return tree.leaves(self._nested.nest(action)) if self._nested else [action]
