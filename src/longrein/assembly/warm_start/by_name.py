"""Matching the old run's weights to the new run's by name and shape."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from longrein.assembly.warm_start.old_run import OldRun, matching_leaves, outline_of
from longrein.core import tree
from longrein.core.settings import Config
from longrein.loop import Experiment


def proposal(old: OldRun, experiment: Experiment, config: Config, ours: Mapping[str, Any]) -> dict[str, Any]:
    """Return the old weights under their new names, for the layers of `ours` that they fit completely."""
    theirs, spaces = _renamed(old, experiment), experiment.agent.context.spaces
    roles = experiment.agent.roles
    for name, option in roles.starts:  # If its initial value was changed, the old weight is not copied.
        if old.config["agent"].get(option, config["agent"].get(option)) != config["agent"].get(option):
            theirs.pop(name, None)
    if outline_of(old.spaces.actions) != outline_of(spaces.actions):
        _drop_output(theirs, "policy.head")
    if list(old.state["signals"]["by_name"]) != list(experiment.signals.by_name):
        for network in (roles.state_values, *roles.other_values):
            _drop_output(theirs, network)
    _add_other_forms(theirs)
    if spaces.actions.kind == old.spaces.actions.kind == "continuous":
        _match_means(theirs, ours, spaces.actions.size)
    taken: dict[str, Any] = {}
    for names in layers(ours).values():
        shared = {name: theirs[name] for name in names if name in theirs}
        is_whole = all(name in shared for name in names if name.endswith(".weight"))
        if is_whole and all(_shape(value) == _shape(ours[name]) for name, value in shared.items()):
            taken |= shared
    return taken


def layers(names: Iterable[str]) -> dict[str, list[str]]:
    """Group tensor names by layer. Batched critics keep their weights and biases in separate lists."""
    found = defaultdict(list)
    for name in names:
        stacked = re.fullmatch(r"(.*)\.(?:weights|biases)\.(\d+)", name)
        found[f"{stacked[1]}.layers.{stacked[2]}" if stacked else name.rpartition(".")[0] or name].append(name)
    return found


def _renamed(old: OldRun, experiment: Experiment) -> dict[str, Any]:
    """Return the old agent's state under the new agent's names.

    An encoder's parts are matched by their observation keys, and the state-value network by its role.
    """
    agent, theirs = experiment.agent, {}
    new_names = {old.roles.state_values: agent.roles.state_values}
    for name, entry in old.state["agent"].items():
        for key, value in entry.items() if isinstance(entry, dict) else [("", entry)]:
            theirs[f"{new_names.get(name, name)}.{key}".rstrip(".")] = value
    is_part = re.compile(r"(policy|critic_encoder)\.encoder\.parts\.").match
    parts = {key: theirs.pop(key) for key in list(theirs) if is_part(key)}
    for prefix, old_prefix in _matching_parts(old, experiment).items():
        theirs |= {prefix + key.removeprefix(old_prefix): parts[key] for key in parts if key.startswith(old_prefix)}
    return theirs


def _matching_parts(old: OldRun, experiment: Experiment) -> dict[str, str]:
    """Map each part of the new encoders to the part of an old one that read the same leaf of the observation.

    Both are given as prefixes of their weights' names. The actor's encoder prefers the old actor's, and the critic's
    the old critic's.
    """
    agent, whole = experiment.agent, experiment.buffer.context.spaces.plain
    old_names, new_names = tree.names(old.spaces.plain.layout), tree.names(whole.layout)
    same_leaf = {new_names[now]: old_names[before] for now, before in matching_leaves(old.spaces.plain, whole).items()}
    sources, readers = {"policy": old.views.actor}, {"policy": agent.context.spaces}
    if "critic_encoder" in old.networks:
        sources["critic_encoder"] = old.views.critic
    if agent.critic_encoder and agent.context.critic_spaces:
        readers["critic_encoder"] = agent.context.critic_spaces
    found = {}
    for reader, view in readers.items():
        for source in sorted(sources, key=reader.__eq__):  # The last one wins.
            read = tree.names(sources[source].plain.layout)
            for place, leaf in enumerate(tree.names(view.plain.layout)):
                if same_leaf.get(leaf) in read:
                    found[f"{reader}.encoder.parts.{place}."] = f"{source}.encoder.parts.{read.index(same_leaf[leaf])}."
    return found


def _output_layers(state: Mapping[str, Any], network: str) -> list[str]:
    """Return the name of a network's last layer, or of each member's last layer in an ensemble."""
    last: dict[str, str] = {}
    for layer in layers(name for name in state if name.startswith(f"{network}.")):
        if found := re.fullmatch(r"(.*)\.(layers\.\d+|output)", layer):
            last[found[1]] = layer
    return list(last.values())


def _drop_output(state: dict[str, Any], network: str) -> None:
    names = layers(state)
    for layer in _output_layers(state, network):
        for name in names[layer]:
            del state[name]


def _match_means(theirs: dict[str, Any], ours: Mapping[str, Any], size: int) -> None:
    """Convert an actor's last layer between SAC's form (means, then log standard deviations) and means alone."""
    for layer in _output_layers(ours, "policy.head"):
        names = [f"{layer}.weight", f"{layer}.bias"]
        if not all(
            name in ours and name in theirs and ours[name].shape[1:] == theirs[name].shape[1:] for name in names
        ):
            continue
        if {len(ours[names[0]]), len(theirs[names[0]])} == {size, 2 * size}:
            for name in names:
                merged = ours[name].cpu().clone()
                merged[:size] = theirs[name][:size]
                if len(merged) > size and (log_std := theirs.get("policy.distribution.log_std")) is not None:
                    merged[size:] = log_std if name.endswith("bias") else 0
                theirs[name] = merged


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _add_other_forms(state: dict[str, Any]) -> None:
    """Add each weight under the other names that it may have. A norm or dropout nests a layer one level deeper, and
    turns batched critics into separate networks."""
    members: dict[str, list[Tensor]] = defaultdict(list)
    for name, value in list(state.items()):
        if found := re.fullmatch(r"critics\.(weights|biases)\.(\d+)", name):
            for member, part in enumerate(value):
                kind, tensor = ("weight", part.T) if found[1] == "weights" else ("bias", part[0])
                state[f"critics.members.{member}.layers.{found[2]}.{kind}"] = tensor
        elif found := re.fullmatch(r"critics\.members\.\d+\.layers\.(\d+)(?:\.0)?\.(weight|bias)", name):
            is_weight = found[2] == "weight"
            batched = f"critics.{'weights' if is_weight else 'biases'}.{found[1]}"
            members[batched].append(value.T if is_weight else value[None])
    state |= {name: torch.stack(parts) for name, parts in members.items()}
    for name, value in list(state.items()):
        if found := re.fullmatch(r"(.*\.layers\.\d+)(\.0)?\.(weight|bias)", name):
            state.setdefault(f"{found[1]}{'' if found[2] else '.0'}.{found[3]}", value)
