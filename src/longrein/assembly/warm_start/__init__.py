"""The warm start of `init=RUN`, which copies another run's weights and normalisation where they still apply.

Layers are first matched by name and shape. The old and the new networks then run on the same observations, and a layer
whose inputs or outputs mean something else is adapted, or keeps its fresh weights.
"""

import copy
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn

from longrein.assembly.warm_start import by_meaning, by_name
from longrein.assembly.warm_start.old_run import OldRun, Probes
from longrein.assembly.warm_start.watching import Call, Watched
from longrein.core import randomness
from longrein.core.settings import Config
from longrein.errors import ConfigError
from longrein.loop import Experiment
from longrein.networks import Target, norms
from longrein.networks.critics import Critics, Ensemble
from longrein.sources import EnvSource
from longrein.store.config_values import text


class WarmStart:
    """Loads an old run's weights into an experiment. `notes` says what was taken, adapted, or left as new."""

    def __init__(self, experiment: Experiment, config: Config) -> None:
        self._experiment, self._agent, self._config = experiment, experiment.agent, config
        self.notes: list[str] = []
        with randomness.isolated(0, "warm start"):
            self._old = OldRun(str(config["init"]))
            self._state = self._agent_state()
            self._fresh, self._names = copy.deepcopy(self._values()), {id(v): k for k, v in self._state.items()}
            taken = by_name.proposal(self._old, experiment, config, self._fresh)
            self._taken, self._adapted = set(by_name.layers(taken)), set[str]()
            self._load(taken)
            self._take_other_statistics()
            # The two networks' outputs are compared under the same strengths, whatever the new ones are.
            strengths = {"strength": self._old.saved["heads"]["strength"]}
            with self._agent.context.heads.as_described(strengths) if self._has_the_same_signals() else nullcontext():
                self._compare()
            self._rescale_spread()
            self._rescale_units()
        for target in (part for part in vars(self._agent).values() if isinstance(part, Target)):
            target.follow(1.0)
        self._summarize()

    def is_taken(self, call: Call) -> bool:
        return self._layers_of([call]) <= self._taken

    def adapt(self, call: Call) -> None:
        self._taken |= self._layers_of([call])
        self._adapted |= self._layers_of([call])

    def leave_new(self, calls: Iterable[Call]) -> None:
        left, names = self._layers_of(calls), by_name.layers(self._fresh)
        self._load({name: self._fresh[name] for layer in left for name in names[layer]})
        self._taken -= left
        self._adapted -= left

    def _layers_of(self, calls: Iterable[Call]) -> set[str]:
        tensors = [id(tensor) for call in calls for tensor in call.tensors]
        return set(by_name.layers(self._names[each] for each in tensors if each in self._names))

    def _networks(self) -> dict[str, nn.Module]:
        parts = vars(self._agent).items()
        return {name: part for name, part in parts if isinstance(part, nn.Module) and not isinstance(part, Target)}

    def _agent_state(self) -> dict[str, Any]:
        state = {name: part for name, part in vars(self._agent).items() if isinstance(part, nn.Parameter)}
        for name, network in self._networks().items():
            state |= network.state_dict(prefix=f"{name}.", keep_vars=True)
        state = {name: value for name, value in state.items() if name not in self._agent.roles.of_the_data}
        return dict(sorted(state.items(), key=lambda item: "." not in item[0]))

    def _values(self) -> dict[str, Any]:
        return {name: each.detach().clone() if torch.is_tensor(each) else each for name, each in self._state.items()}

    def _load(self, values: Mapping[str, Any]) -> None:
        for name, network in self._networks().items():
            prefix = f"{name}."
            weights = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            network.load_state_dict(weights, strict=False)
            norms.constrain(network.parameters())
        for name in (name for name in values if "." not in name):
            self._state[name].detach().copy_(values[name])

    def _compare(self) -> None:
        agent, old, source = self._agent, self._old, self._experiment.source
        hooks, spaces = self._experiment.hooks.detached(), self._experiment.env_spaces or agent.context.spaces
        examples = source.observation if isinstance(source, EnvSource) and not hooks.by_name else None
        probes = Probes(old, spaces, None if examples is None else spaces.without_mask(examples))
        heads = [each and getattr(each, each.roles.value_head, None) for each in (old.agent, agent)]
        theirs = Watched(old.networks, old.restored.context, old.restored.hooks, probes.old, heads[0])
        ours = Watched(self._networks(), agent.context, hooks, probes.new, heads[1])
        self._start_normalisation(ours, probes.are_real)
        for name, network in ours.networks.items():
            before = old.roles.state_values if name == agent.roles.state_values else name
            is_known = name in ("policy", agent.roles.state_values) or isinstance(network, (Critics, Ensemble))
            if name == "critic_encoder" or before not in theirs.networks or not [*network.parameters()]:
                continue
            if name == "policy" or (is_known and theirs.can_run(before) and ours.can_run(name)):
                by_meaning.carry_over(theirs, ours, (before, name), self, probes.has_moved)
            else:
                self.notes.append(f"The network {name} has inputs of its own, so its layers were matched by name.")

    def _start_normalisation(self, ours: Watched, on_real_observations: bool) -> None:
        """Initialise empty observation statistics, or the first update would shift the policy's inputs."""
        agent = self._agent
        encoders = {"policy": (agent.policy.encoder, ours.observation)}
        if agent.critic_encoder:
            encoders["critic_encoder"] = (
                agent.critic_encoder.encoder,
                agent.context.spaces.without_mask(ours.observation),
            )
        for network, (encoder, observation) in encoders.items():
            names = [name for name in self._state if name.startswith(f"{network}.") and ".normalizer." in name]
            if not names or encoder.statistics():
                continue
            if not on_real_observations:
                self.notes.append("It learned from raw observations. Set agent.normalize_observations=false.")
                return
            encoder.accumulate(observation)
            encoder.publish()
            self._taken |= set(by_name.layers(names))

    def _rescale_spread(self) -> None:
        """Convert a Gaussian policy's log standard deviation to the new action range, since it is relative to that."""
        before, now = self._old.spaces.actions, self._agent.context.spaces.actions
        if "policy.distribution" in self._taken and before.kind == now.kind == "continuous":
            log_std = self._state["policy.distribution.log_std"].detach()
            log_std += torch.from_numpy(np.log(before.scale / now.scale)).to(log_std)

    def _rescale_units(self) -> None:
        """Convert what is measured in values, such as SAC's temperature, to their new unit."""
        before = float(self._old.restored.context.heads.combined_unit)
        now = float(self._agent.context.heads.combined_unit)
        for name in self._taken.intersection(self._agent.roles.log_units):
            if before and now:
                self._state[name].detach().add_(np.log(before / now))

    def _summarize(self) -> None:
        old, layers = self._old, by_name.layers(self._state)
        source = f"init={self._config['init']} ({old.config['groups']['agent']} on {old.config['env']['id']})"
        taken, left = ([layer for layer in layers if (layer in self._taken) is wanted] for wanted in (True, False))
        if not any(getattr(self._state[name], "ndim", 0) > 1 for layer in taken for name in layers[layer]):
            widths = [config["agent"].get("hidden") for config in (old.config, self._config)]
            advice = f" Set agent.hidden={text(widths[0])}." if widths[0] != widths[1] and None not in widths else ""
            raise ConfigError(f"No layer of {source} fits this agent on this env.{advice}")
        lines = [f"From {source}, step {old.saved['step']:,}: {_brief(taken, left)}."]
        if adapted := [layer for layer in taken if layer in self._adapted]:
            lines.append(f"Adapted, so that they mean the same: {_brief(adapted, [*layers.keys() - adapted])}.")
        if left:
            lines.append(f"Left as new: {_brief(left, taken)}.")
        before, now = (config["agent"].get("activation") for config in (old.config, self._config))
        if before and now and before != now:
            lines.append(f"Its layers learned under {before}, and here get {now}. Set agent.activation={before}.")
        self.notes[:0] = lines

    def _has_the_same_signals(self) -> bool:
        return list(self._old.state["signals"]["by_name"]) == list(self._experiment.signals.by_name)

    def _take_other_statistics(self) -> None:
        signals = self._experiment.signals
        # With different signals the value layers are new, so the old scale of the rewards does not apply.
        if signals.normalizer and self._has_the_same_signals():
            low, high, is_known = self._old.range_of_returns(signals.heads().gamma.cpu())
            holds = is_known and _source_of_rewards(self._old.config) == _source_of_rewards(self._config)
            signals.normalizer.start_from(low, high, settled=holds)
            note = "Also the scale of the rewards." if holds else "The scale of the rewards is estimated anew."
            self.notes.append(note)
        for name, cost in signals.costs.items():
            before = self._old.state["signals"]["by_name"].get(name, {})
            if "integral" in before and self._old.saved["sums"][name] == cost.key:
                cost.start_from(before)
                self.notes.append(f"Also the multiplier of {name}.")
        observers, saved = self._experiment.hooks.observers().by_name, self._old.saved["hooks"]["by_name"]
        for name in dict.fromkeys([*observers, *saved]):
            if self._config["hook"].get(name) == self._old.config["hook"].get(name):
                observers[name].load_state_dict(saved[name])
                self.notes.append(f"Also the state of hook {name}.")
            else:
                self.notes.append(f"Hook {name} differs between the two runs, so the weights get other observations.")


def _source_of_rewards(config: Config) -> list[Any]:
    env, extrinsic = config["env"], config["reward_signal"].get("extrinsic", {})
    of_the_signals = [extrinsic.get("gamma"), extrinsic.get("clip")]
    of_the_signals += [(each["key"], each.get("penalty")) for each in config["reward_signal"].values() if "key" in each]
    return [env["id"], env["kwargs"], env["wrappers"], config["hook"], of_the_signals]


def _brief(layers: list[str], others: list[str]) -> str:
    """List layers by their shortest prefixes that none of the `others` share. The policy is listed by its parts."""

    def shortest(layer: str) -> str:
        parts = layer.split(".")
        prefixes = (".".join(parts[:count]) for count in range(1 + (parts[0] == "policy"), len(parts) + 1))
        return next((p for p in prefixes if not any(f"{other}.".startswith(f"{p}.") for other in others)), layer)

    return ", ".join(dict.fromkeys(map(shortest, layers)))
