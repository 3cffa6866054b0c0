"""`init=RUN`: another run's weights and normalisation, as far as they fit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from longrein.assembly.stored import config_of
from longrein.core.moments import ReturnScale
from longrein.core.spaces import Spaces
from longrein.errors import ConfigError
from longrein.loop import Experiment
from longrein.networks import Target
from longrein.store import migrations, tensor_files
from longrein.store.differences import text
from longrein.store.directory import RunDirectory

_STATE_VALUES = ("critic", "baseline", "value")  # what different agents call the same network
_STARTS_FROM = {"log_temperature": "initial_temperature", "policy.distribution.log_std": "initial_log_std"}


class WarmStart:
    """A layer is taken whole or not at all. `notes` says what was taken, and what was not."""

    def __init__(self, experiment: Experiment, config: Mapping[str, Any]) -> None:
        self._experiment, self._agent, self._config = experiment, experiment.agent, config
        self._read(config["init"])
        self.notes: list[str] = []
        self._ours = self._agent_state()
        self._match_names()
        self._match_policy_output()
        self._match_normalisation()
        self._take_layers()
        self._take_other_statistics()

    def _read(self, path: str) -> None:
        if not RunDirectory(path).exists():
            raise ConfigError(f"init={path} is not a run's directory: it has no run.json.")
        run = RunDirectory.open(path)
        if not run.policy_file.exists():
            raise ConfigError(f"init={path} has saved no policy yet.")
        self._source, self._saved = config_of(run), tensor_files.load_policy(run.policy_file)
        self._state: dict[str, Any] = {"agent": {"policy": self._saved["policy"]}, "signals": {"by_name": {}}}
        if run.checkpoint_file.exists():
            checkpoint = tensor_files.load(run.checkpoint_file, mapped=True)
            self._state = migrations.upgrade_checkpoint(checkpoint, self._source)["experiment"]
        self._theirs = {
            f"{name}.{key}".rstrip("."): value
            for name, entry in self._state["agent"].items()
            for key, value in (entry.items() if isinstance(entry, dict) else [("", entry)])
        }

    def _agent_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, part in vars(self._agent).items():
            if isinstance(part, nn.Module) and not isinstance(part, Target):
                state |= part.state_dict(prefix=f"{name}.")
            elif isinstance(part, nn.Parameter):
                state[name] = part.detach()
        state.pop("policy.best_return", None)  # It belongs to the dataset.
        return state

    def _match_names(self) -> None:
        """Also leaves out what has the right shape but another meaning."""
        theirs, ours, source = self._theirs, self._config, self._source
        own_name = next((name for name in _STATE_VALUES if hasattr(self._agent, name)), None)
        for name in [name for name in theirs if name.partition(".")[0] in _STATE_VALUES]:
            theirs.setdefault(f"{own_name}.{name.partition('.')[2]}", theirs[name])
        for name, option in _STARTS_FROM.items():  # A setting that was changed wins over the weight that it starts.
            if source["agent"].get(option, ours["agent"].get(option)) != ours["agent"].get(option):
                theirs.pop(name, None)
        if Spaces.from_description(self._saved["spaces"]).actions.kind != self._agent.context.spaces.actions.kind:
            self._drop_output("policy.head")
        if list(self._state["signals"]["by_name"]) != list(self._experiment.signals.by_name):
            for network in ("critics", "policy.head.mlp", str(own_name)):
                self._drop_output(network)
        _add_other_forms(theirs)
        before, now = (config["agent"].get("activation") for config in (source, ours))
        if before and now and before != now:
            self.notes.append(f"Its layers learned under {before}, and here get {now}. Set agent.activation={before}.")

    def _output_layers(self, state: Mapping[str, Any], network: str) -> list[str]:
        """The last layer of a network, or of each of its members."""
        last: dict[str, str] = {}
        for layer in _layers(name for name in state if name.startswith(f"{network}.")):
            if found := re.fullmatch(r"(.*)\.(layers\.\d+|output)", layer):
                last[found[1]] = layer
        return list(last.values())

    def _drop_output(self, network: str) -> None:
        layers = _layers(self._theirs)
        for layer in self._output_layers(self._theirs, network):
            for name in layers[layer]:
                del self._theirs[name]

    def _match_policy_output(self) -> None:
        """SAC's last layer gives means and then log-spreads, and the other continuous actors' only means."""
        actions, theirs = self._agent.context.spaces.actions, self._theirs
        if actions.kind != "continuous" or Spaces.from_description(self._saved["spaces"]).actions.size != actions.size:
            if actions.kind == "continuous":
                self._drop_output("policy.head")
            return
        for layer in self._output_layers(self._ours, "policy.head"):
            pairs = [(self._ours.get(f"{layer}.{kind}"), theirs.get(f"{layer}.{kind}")) for kind in ("weight", "bias")]
            if any(own is None or other is None or own.shape[1:] != other.shape[1:] for own, other in pairs):
                continue
            if {len(tensor) for tensor in pairs[0] if tensor is not None} == {actions.size, 2 * actions.size}:
                for kind in ("weight", "bias"):
                    name = f"{layer}.{kind}"
                    merged = self._ours[name].cpu().clone()
                    merged[: actions.size] = theirs[name][: actions.size]
                    if (
                        len(merged) > actions.size
                        and (log_std := theirs.get("policy.distribution.log_std")) is not None
                    ):
                        merged[actions.size :] = log_std if kind == "bias" else 0
                    theirs[name] = merged

    def _match_normalisation(self) -> None:
        """Where only the other run normalised observations, its statistics are folded into the first layers."""
        before, now = (
            [name for name in state if name.endswith(".normalizer.mean")] for state in (self._theirs, self._ours)
        )
        if now and not before:
            self.notes.append(
                "It learned from raw observations. Set agent.normalize_observations=false to keep its actions."
            )
        if now or not before:
            return
        encoder: Any = self._agent.policy.encoder
        folded = False
        mean, scale, start = torch.zeros(encoder.size), torch.ones(encoder.size), 0
        for index, part in enumerate(encoder.parts if not hasattr(encoder, "cell") and encoder.own is None else ()):
            found = [self._theirs.get(f"policy.encoder.parts.{index}.normalizer.{name}") for name in ("mean", "scale")]
            if found[0] is not None and found[1] is not None and len(found[0]) == part.size:
                unit = getattr(part, "unit", 1)
                mean[start : start + part.size], scale[start : start + part.size] = found[0] * unit, found[1] / unit
                folded = True
            start += part.size
        first = re.compile(
            r"(?!policy\.(encoder|embeddings)).*(layers\.0(\.0)?\.weight|weights\.0|torso\.module\.0\.weight)"
        )
        names = [name for name in self._theirs if folded and name in self._ours and first.fullmatch(name)]
        for name in [name for name in names if self._theirs[name].shape == self._ours[name].shape]:
            self._fold(name, mean, scale)
        if any(name.startswith("policy.") for name in names):
            self.notes.append("This run does not normalise observations, so its statistics went into the first layers.")
        else:
            self.notes.append("It learned from normalised observations. Set agent.normalize_observations=true.")

    def _fold(self, name: str, mean: Tensor, scale: Tensor) -> None:
        stacked = name.endswith("weights.0")  # [critics, inputs, outputs]
        bias = name.replace("weights.0", "biases.0") if stacked else name.removesuffix("weight") + "bias"
        weight = self._theirs[name].clone()
        rows = (weight.mT if stacked else weight)[..., : len(mean)]  # A critic's further inputs are the action.
        rows *= scale
        self._theirs[name], self._theirs[bias] = weight, self._theirs[bias] - (rows @ mean).view_as(self._theirs[bias])

    def _take_layers(self) -> None:
        taken: dict[str, Any] = {}
        left = []
        for layer, names in _layers(self._ours).items():
            shared = {name: self._theirs[name] for name in names if name in self._theirs}
            whole = all(name in shared for name in names if name.endswith(".weight"))
            if (
                shared
                and whole
                and all(
                    getattr(value, "shape", None) == getattr(self._ours[name], "shape", None)
                    for name, value in shared.items()
                )
            ):
                taken |= shared
            else:
                left.append(layer)
        source = f"init={self._config['init']} ({self._source['groups']['agent']} on {self._source['env']['id']})"
        if not any(getattr(value, "ndim", 0) > 1 for value in taken.values()):
            widths = [config["agent"].get("hidden") for config in (self._source, self._config)]
            advice = f" Set agent.hidden={text(widths[0])}." * (widths[0] != widths[1] and None not in widths)
            raise ConfigError(f"No layer of {source} fits this agent on this env.{advice}")
        for name, part in vars(self._agent).items():
            own = {key.removeprefix(f"{name}."): value for key, value in taken.items() if key.startswith(f"{name}.")}
            if own:
                part.load_state_dict(own, strict=False)
            elif name in taken:
                part.detach().copy_(taken[name])
        for target in (part for part in vars(self._agent).values() if isinstance(part, Target)):
            target.follow(1.0)
        lines = [f"From {source}, step {self._saved['step']:,}: {_brief(list(_layers(taken)), left)}."]
        self.notes[:0] = lines + [f"Left as new: {_brief(left, list(_layers(taken)))}."] * bool(left)

    def _take_other_statistics(self) -> None:
        for name, signal in self._experiment.signals.by_name.items():
            ours, theirs = getattr(signal, "scale", None), self._state["signals"]["by_name"].get(name, {}).get("scale")
            if isinstance(ours, ReturnScale) and isinstance(theirs, dict):
                ours.moments.load_state_dict(theirs["moments"])
                self.notes.append(f"Also the scale of reward_signal.{name}.")
            elif name == "extrinsic" and name in self._state["signals"]["by_name"] and bool(ours) != bool(theirs):
                self.notes.append(
                    f"Its values are on another scale: it had reward_signal.extrinsic.normalize={text(bool(theirs))}."
                )
        observers, saved = self._experiment.hooks.observers().by_name, self._saved["hooks"]["by_name"]
        for name in dict.fromkeys([*observers, *saved]):
            if self._config["hook"].get(name) == self._source["hook"].get(name):
                observers[name].load_state_dict(saved[name])
                self.notes.append(f"Also the state of hook {name}.")
            else:
                self.notes.append(f"Hook {name} differs between the two runs, so the weights get other observations.")


def _add_other_forms(state: dict[str, Any]) -> None:
    """A norm or dropout nests a layer one deeper, and makes the critics separate networks."""
    members: dict[str, list[Tensor]] = defaultdict(list)
    for name, value in list(state.items()):
        if found := re.fullmatch(r"critics\.(weights|biases)\.(\d+)", name):
            for member, part in enumerate(value):
                kind, own = ("weight", part.T) if found[1] == "weights" else ("bias", part[0])
                state[f"critics.members.{member}.layers.{found[2]}.{kind}"] = own
        elif found := re.fullmatch(r"critics\.members\.\d+\.layers\.(\d+)(?:\.0)?\.(weight|bias)", name):
            is_weight = found[2] == "weight"
            members[f"critics.{'weights' if is_weight else 'biases'}.{found[1]}"].append(
                value.T if is_weight else value[None]
            )
    state |= {name: torch.stack(parts) for name, parts in members.items()}
    for name, value in list(state.items()):
        if found := re.fullmatch(r"(.*\.layers\.\d+)(\.0)?\.(weight|bias)", name):
            state.setdefault(f"{found[1]}{'' if found[2] else '.0'}.{found[3]}", value)


def _layers(names: Iterable[str]) -> dict[str, list[str]]:
    """Tensors' names by their layer's. The batched critics list their weights apart from their biases."""
    layers = defaultdict(list)
    for name in names:
        stacked = re.fullmatch(r"(.*)\.(?:weights|biases)\.(\d+)", name)
        layers[f"{stacked[1]}.layers.{stacked[2]}" if stacked else name.rpartition(".")[0] or name].append(name)
    return layers


def _brief(layers: list[str], others: list[str]) -> str:
    """Each layer by the shortest part of its name that none of the `others` shares. The policy is listed by part."""

    def shortest(layer: str) -> str:
        parts = layer.split(".")
        prefixes = (".".join(parts[:count]) for count in range(1 + (parts[0] == "policy"), len(parts) + 1))
        return next((p for p in prefixes if not any(f"{other}.".startswith(f"{p}.") for other in others)), layer)

    return ", ".join(dict.fromkeys(map(shortest, layers)))
