"""The `network` group: what an agent's encoder, actor and critics are made of."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.component import Component, Context, LayerFactory, plain_layer
from longrein.core.experience import Sequences
from longrein.core.ranges import Count, EncoderRecipe, Fraction, Natural, from_recipe
from longrein.core.traits import Trait
from longrein.errors import ConfigError
from longrein.networks.critic_encoder import CriticEncoder
from longrein.networks.critics import Critics, Ensemble
from longrein.networks.encoder import Encoder, width_of
from longrein.networks.mlp import ACTIVATIONS, MLP, orthogonal
from longrein.networks.modes import WhileLearning
from longrein.networks.norms import BatchRenorm, cancels_biases, freeze_bias, give_unit_rows
from longrein.networks.recurrent import Recurrent

Inputs = str | tuple[str, ...] | None
_MEMORY: dict[str, Any] = {"memory_size": 64, "memory_inputs": ("action",), "memory_span": 16, "burn_in": 8}
_MOMENTUM, BATCH_NORMS = 0.1, {"batch": nn.BatchNorm1d, "renorm": BatchRenorm}
_LONGEST = 1024  # steps; each is a call of the cell


class Network(Component):
    """Builds an agent's encoder, actor and critics. These are multilayer perceptrons unless a subclass writes `torso`.

    Args:
        norm: The norm after each hidden layer, or before each residual block. `renorm` is batch renormalisation.
        dropout: The chance of dropping a unit after each hidden layer.
        encoder: What turns an observation into features. `auto` gives images DQN's convolutions, and flattens the rest.
            `cnn` insists on an image, `impala` gives it the residual stack of Espeholt et al. (2018), and `flat`
            flattens it too. An import path, or a mapping with `_target_`, names a module of your own.
        memory: The recurrent cell after the encoder, which actor and critics share.
        memory_size: The size of the cell's output.
        memory_inputs: Which of the previous `action` and `reward` the cell also sees.
        memory_span: The number of steps that gradients flow back through. A batch size must be a multiple of it.
        burn_in: The number of replayed steps before each sequence, which only warm the memory up.
        norm_momentum: The momentum of a batch norm's running statistics.
        weight_norm: Keep each hidden unit's incoming weights at length 1.
        regularize: Where the norm and the dropout go. `critics` keeps them out of the actor.
        encoder_norm: Put layer norms into the stock encoders of images.
        actor_inputs: The keys of a Dict observation that the actor reads, or `all`. With null it reads all but `critic`
            and `privileged_state`.
        critic_inputs: The keys that the critic reads. With null it reads all. If they are not the actor's, it has an
            encoder of its own.
        central_critic: With several agents, what a critic reads beside its agent's observation. `state` is the env's
            state, or all agents' observations if it has none. `state_and_actions` adds the other agents' actions.
    """

    group = "network"
    transient: ClassVar[tuple[str, ...]] = ("unused",)
    options_about_the_env = ("critic_inputs", "central_critic")

    def __init__(
        self,
        context: Context,
        *,
        norm: Literal["none", "layer", "batch", "renorm"] = "none",
        dropout: Annotated[Fraction, Field(lt=1)] = 0.0,
        encoder: EncoderRecipe = "auto",
        memory: Literal["none", "gru", "lstm"] = "none",
        memory_size: Count = _MEMORY["memory_size"],
        memory_inputs: tuple[Literal["action", "reward"], ...] = _MEMORY["memory_inputs"],
        memory_span: Annotated[Count, Field(le=_LONGEST)] = _MEMORY["memory_span"],
        burn_in: Annotated[Natural, Field(le=_LONGEST)] = _MEMORY["burn_in"],
        norm_momentum: Annotated[Fraction, Field(gt=0)] = _MOMENTUM,
        weight_norm: bool = False,
        regularize: Literal["all", "critics"] = "all",
        encoder_norm: bool = False,
        actor_inputs: Inputs = None,
        critic_inputs: Inputs = None,
        central_critic: Literal["none", "state", "state_and_actions"] = "none",
    ) -> None:
        super().__init__(context)
        self.norm, self.dropout, self._encoder, self._encoder_norm = norm, dropout, encoder, encoder_norm
        self._memory = memory, memory_size, memory_inputs, Sequences(memory_span, burn_in)
        self.on_policy = False  # An on-policy actor gets no dropout, since it must learn as the function that acted.
        self._momentum, self._weight_norm, self._regularize = norm_momentum, weight_norm, regularize
        self._dropping = self._norming = True
        self._has_own_torso = type(self).torso is not Network.torso
        given = {
            "norm": norm != "none",
            "dropout": dropout,
            "weight_norm": weight_norm,
            "encoder": encoder != "auto",
            "_target_": self._has_own_torso,
        }
        self.unused = {
            name for name, is_given in given.items() if is_given
        }  # the settings that no network has used yet
        self.is_plain = self.unused <= {"encoder"}
        self.unused |= {"memory"} if memory != "none" else set()
        self.unused |= set() if critic_inputs is None else {"critic_inputs"}
        self.unused |= set() if central_critic == "none" else {"central_critic"}

    @staticmethod
    def of(context: Context) -> "Network":
        return context.network or Network(context)

    @staticmethod
    def sequences(options: Mapping[str, Any]) -> Sequences | None:
        """The sequences that a network with these options learns from, or None if it has no memory."""
        if options["memory"] == "none":
            return None
        return Sequences(*(options[name] for name in ("memory_span", "burn_in")))

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Trait | tuple[Trait, ...]]:
        needs: dict[str, Any] = {"norm": Trait.OFF_POLICY} if options["norm"] in BATCH_NORMS else {}
        if cls.sequences(options):
            needs["memory"] = Trait.MEMORY, Trait.HISTORIES
            needs |= {"burn_in": Trait.TRANSITIONS} if "burn_in" in _changed(options) else {}
        if options["central_critic"] == "state_and_actions":
            needs["central_critic"] = Trait.JOINT_ACTIONS
        return needs

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if not cls.sequences(options) and (changed := _changed(options)):
            return [(f"{changed[0]} has no effect without memory", {"memory": "gru"})]
        if cls.sequences(options) and options["central_critic"] == "state_and_actions":
            return [("a critic of the other agents' actions does not work with memory", {"memory": "none"})]
        if options["norm"] not in BATCH_NORMS and options["norm_momentum"] != _MOMENTUM:
            return [("norm_momentum is a batch norm's", {"norm_momentum": _MOMENTUM})]
        if options["encoder"] in ("cnn", "impala") and not any(
            map(context.spaces.image, tree.leaves(context.spaces.layout))
        ):
            cause = f"encoder={options['encoder']} needs an image, and under this env.images there is none"
            return [(cause, {"encoder": "auto"})]
        return []

    def torso(self, inputs: int, hidden: Sequence[int], activation: Callable[[Tensor], Tensor]) -> nn.Module:
        """Write this to return a module from `[B, inputs]` to `[B, features]`.

        It can put `regularizer` after its layers.
        """
        raise NotImplementedError

    def regularizer(self, width: int, dropout: bool = True) -> nn.Sequential:
        """The dropout and the norm that the config asks for, if any."""
        layers: list[nn.Module] = []
        if self.dropout and self._dropping and dropout:
            layers.append(WhileLearning(nn.Dropout(self.dropout)))
            self.unused.discard("dropout")
        if self.norm != "none" and self._norming:
            batch_norm = BATCH_NORMS.get(self.norm)
            norm = WhileLearning(batch_norm(width, momentum=self._momentum)) if batch_norm else nn.LayerNorm(width)
            layers.append(norm)
            self.unused.discard("norm")
        return nn.Sequential(*layers)

    def encoder(self, normalize: bool = False) -> Encoder:
        """Make the encoder that the config asks for, with memory if it has any."""
        self.unused -= {"encoder", "memory"}
        kind = self._encoder_kind()
        if self._memory[0] == "none":
            return Encoder(self.context.spaces, normalize, kind, layer_norm=self._encoder_norm).to(self.context.device)
        recurrent = Recurrent(self.context.spaces, normalize, kind, *self._memory, self._encoder_norm)
        return recurrent.to(self.context.device)

    def critic_encoder(self, normalize: bool = False) -> CriticEncoder | None:
        """Make the critic's own encoder, or return None if the critic reads what the actor does."""
        self.unused.discard("critic_inputs")
        if (spaces := self.context.critic_spaces) is None:
            return None
        self.unused.discard("central_critic")
        encoder = Encoder(spaces.plain, normalize, self._encoder_kind(), layer_norm=self._encoder_norm)
        memory_size = 0 if self._memory[0] == "none" else self._memory[1]
        other_actions = self.context.team.joint_action_size if self.context.team else 0
        return CriticEncoder(encoder, spaces.masked, memory_size, other_actions).to(self.context.device)

    def actor(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        layer: LayerFactory,
        gain: float | None = None,
    ) -> nn.Module:
        """Make the part of a policy that follows its encoder. `layer` is the exploration's, from the context."""
        self._norming = self._regularize == "all"
        self._dropping = self._norming and not self.on_policy
        try:
            return self._head(inputs, hidden, outputs, activation, layer, gain)
        finally:
            self._dropping = self._norming = True

    def critic(self, inputs: int, hidden: Sequence[int], activation: str, gain: float | None = None) -> nn.Module:
        """Make a network from features to a value for each reward signal."""
        return self._head(inputs, hidden, self.context.heads.count, activation, plain_layer, gain)

    def critics(
        self, count: int, inputs: int, hidden: Sequence[int], activation: str, atoms: int = 1
    ) -> Critics | Ensemble:
        """Make `count` networks from features and an action, `inputs` numbers in all, to `[count, B, S * atoms]`."""
        outputs = self.context.heads.count * atoms
        if self.is_plain:
            return Critics(count, inputs, hidden, outputs, activation).to(self.context.device)
        return Ensemble(self._head(inputs, hidden, outputs, activation, plain_layer, None) for _ in range(count))

    def _head(
        self, inputs: int, hidden: Sequence[int], outputs: int, activation: str, layer: LayerFactory, gain: float | None
    ) -> nn.Module:
        made = self._layers(inputs, hidden, outputs, activation, layer, gain).to(self.context.device)
        hidden_layers = [layer for layer in made.modules() if isinstance(layer, nn.Linear)][:-1]
        if self._weight_norm and hidden_layers:
            give_unit_rows(hidden_layers)
            self.unused.discard("weight_norm")
        return made

    def _layers(
        self, inputs: int, hidden: Sequence[int], outputs: int, activation: str, layer: LayerFactory, gain: float | None
    ) -> nn.Module:
        def regularized(rows: int, columns: int, is_hidden: bool) -> nn.Module:
            after = self.regularizer(columns) if is_hidden else nn.Sequential()
            # A layer that gets our norm does not count as hidden, so that the exploration adds no second norm.
            made = layer(rows, columns, is_hidden and not (self.norm != "none" and self._norming))
            if cancels_biases(after):
                freeze_bias(made)
            return nn.Sequential(made, *after) if after else made

        if not self._has_own_torso:
            return MLP(inputs, hidden, outputs, activation, regularized, gain)
        self.unused.discard("_target_")
        torso = WhileLearning(_with_layers(self.torso(inputs, hidden, ACTIVATIONS[activation]), layer))
        output = layer(width_of(torso, torch.zeros(2, inputs), "The network's torso"), outputs, False)
        return _Headed(torso, output, gain)

    def _encoder_kind(self) -> Any:
        return self._encoder if self._encoder in ("auto", "flat", "cnn", "impala") else self._own_encoder

    def _own_encoder(self, space: Any) -> nn.Module:
        try:
            module = from_recipe(self._encoder)(space)
        except Exception as error:
            raise ConfigError(f"network.encoder cannot be built on {space}: {type(error).__name__}: {error}") from error
        if not isinstance(module, nn.Module):
            raise ConfigError(f"network.encoder must give an nn.Module, not a {type(module).__name__}.")
        return module


class _Headed(nn.Module):
    def __init__(self, torso: nn.Module, output: nn.Module, gain: float | None) -> None:
        super().__init__()
        self.torso, self.output, self._gain = torso, output, gain
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        features = self.torso(x.flatten(0, -2)).unflatten(0, x.shape[:-1]) if x.ndim > 2 else self.torso(x)
        return self.output(features)

    def reset_parameters(self) -> None:
        if self._gain is not None:
            orthogonal(self.output, self._gain)


def _changed(options: Mapping[str, Any]) -> list[str]:
    """The names of the memory's options that are not at their defaults."""
    return [name for name, default in _MEMORY.items() if not np.array_equal(options[name], default)]


def _with_layers(module: nn.Module, layer: LayerFactory) -> nn.Module:
    """Replace a module's linear layers with the exploration's kind, if it has one, and keep their weights."""
    if type(module) is nn.Linear and module.bias is not None:
        with torch.random.fork_rng(devices=[]):
            special = layer(module.in_features, module.out_features, False)
        special.load_state_dict(module.state_dict(), strict=False)
        if not module.bias.requires_grad:
            freeze_bias(special)
        return module if type(special) is nn.Linear else special
    for name, child in module.named_children():
        setattr(module, name, _with_layers(child, layer))
    return module
