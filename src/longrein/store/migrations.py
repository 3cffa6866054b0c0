"""Migrations from what earlier releases stored to the current format. All of them are here, and work on plain data.

Renaming or reshaping anything that is stored takes a new `files.FORMAT_VERSION`, a step in the tables below, and a new
folder of fixtures. A new option takes only an entry in `ADDED_OPTIONS`.
"""

import copy
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from longrein.store.files import FORMAT_VERSION

Data: TypeAlias = dict[str, Any]

NOTES = "__notes__"  # the entry in which an object's state describes itself

# Classes and modules that have moved, for stored configs and pickled policies. A class that is gone has None.
RENAMED: dict[str, str | None] = {
    "longrein.assembly.restored_policy.RestoredPolicy": "longrein.assembly.saved_policy.SavedPolicy",
    "longrein.runs.saved_policy.SavedPolicy": "longrein.assembly.saved_policy.SavedPolicy",
    "longrein.core.nested_actions": "longrein.core.actions",
    "longrein.exploration.epsilon": "longrein.exploration.sampling",
    "longrein.networks.actors": "longrein.networks.policy",
    "longrein.networks.cells": "longrein.networks.recurrent",
    "longrein.networks.normalized": "longrein.networks.torsos",
    "longrein.networks.residual": "longrein.networks.torsos",
    "longrein.reward_signals.extrinsic": "longrein.reward_signals.base",
    **{f"longrein.core.component._no_{name}": "longrein.core.component._unavailable" for name in ("goals", "loader")},
    "longrein.evaluation.Player": None,
    "longrein.networks.policy.Memory": None,
    "longrein.networks.policy.RecurrentMemory": None,
}

# For each option that the first release lacked, the value under which a run behaves as it did without it. That
# need not be today's default. A component's options stand under its class, and the other keys under "".
_ACTOR: Data = {"optimizer": None}
_CRITIC = _ACTOR | {"critic_hidden": None, "critic_lr": None}
_DEMONSTRATIONS = {"demonstrations": [], "demonstration_share": 0.5}
_BONUS = {"scaling": "mean", "whiten_images": False}
_NO_MEMORY = {"memory": "none", "memory_size": 64, "memory_inputs": ["action"], "memory_span": 16, "burn_in": 8}
_NETWORK = _NO_MEMORY | {"norm_momentum": 0.1, "weight_norm": False, "regularize": "all", "encoder_norm": False}
_NETWORK |= {"actor_inputs": "all", "critic_inputs": None, "central_critic": "none"}
_SCALAR = {"value_head": "scalar", "atoms": 51, "support": None}
_TWINS = {
    "critics": 2,
    "critic_subset": None,
    "dropped_quantiles": None,
    "actor_value": "min",
    "bootstrap_mode": "eval",
}
ADDED_OPTIONS: dict[str, Data] = {
    "": {
        "groups": {"network": "mlp"},
        "init": None,
        "processes": 1,
        "processes_timeout": 600.0,
        "deterministic": True,
        "network": {"_target_": "longrein.networks.Network", "norm": "none", "dropout": 0.0, "encoder": "auto"},
        "eval": {
            **{"epsilon": 0.0, "stochastic": False, "at_start": False, "stop_at": None, "envs": {}, "num_envs": None},
            **{"opponents": [], "best_by": "eval/return", "best_is": "highest", "patience": None, "min_change": 0.0},
            "video_every": 0,
        },
        "checkpoint": {"snapshot_every": 0, "pause_at": None},
    },
    **{f"longrein.agents.{name}": _ACTOR for name in ("BC", "DecisionTransformer", "Reinforce")},
    **{f"longrein.agents.{name}": _CRITIC for name in ("A2C", "IQL", "TD3", "VPG")},
    "longrein.agents.PPO": _CRITIC | {"target_kl": None, "desired_kl": None},
    "longrein.agents.DQN": _ACTOR | _SCALAR,
    "longrein.agents.SAC": _CRITIC | _SCALAR | _TWINS | {"beta1": 0.9, "target_entropy_scale": 1.0, "policy_delay": 1},
    **{f"longrein.buffers.{name}": _DEMONSTRATIONS for name in ("Prioritized", "Replay")},
    **{f"longrein.reward_signals.{name}": _BONUS for name in ("Curiosity", "GAIL", "RND")},
    "longrein.loggers.Wandb": {"notes": None, "job_type": None},
    "longrein.networks.Network": _NETWORK,
    "longrein.networks.Normalized": _NETWORK,
    "longrein.networks.Residual": _NETWORK,
    "longrein.envs.GymEnv": {
        "batched": False,
        "exclusive": False,
        "action_mask": False,
        "images": "by_shape",
        "info": None,
        "action_limit": None,
        "final_observation": "info",
        "history": 1,
    },
    "longrein.exploration.ParameterNoise": {"epsilon": None},
}


def renamed(path: str) -> str | None:
    """The import path that a class has today, or None if it is gone."""
    module, _, name = path.rpartition(".")
    return f"{RENAMED[module]}.{name}" if module in RENAMED else RENAMED.get(path, path)


def upgrade_config(stored: Data, record: Data | None = None) -> Data:
    """Return a copy of a stored config with current class names and all added options. `record` is its `run.json`."""
    config = copy.deepcopy(stored)
    is_older = record is not None and record["format_version"] < 3
    typed = [item.lstrip("+").partition("=")[0] for item in record["overrides"]] if record else []
    if is_older and "eval.max_steps" not in typed and config.get("eval", {}).get("max_steps") == 30_000:
        config["eval"]["max_steps"] = None  # That was the default, and cut episodes short of the env's own limit.
    agent = config.get("agent", {})
    if agent.get("value_head") in ("scalar", "quantile") and agent.get("support") == [-10, 10]:
        agent["support"] = None  # That was the default, which these heads did not read.
    _fill_in(config, ADDED_OPTIONS[""])
    for _, section in components(config):
        section["_target_"] = renamed(section["_target_"]) or section["_target_"]
        _fill_in(section, ADDED_OPTIONS.get(section["_target_"], {}))
    return config


def upgrade_checkpoint(checkpoint: Data, config: Data) -> Data:
    for version in range(checkpoint["format_version"], FORMAT_VERSION):
        _CHECKPOINT_STEPS[version](checkpoint, config)
    return checkpoint | {"format_version": FORMAT_VERSION}


def upgrade_policy(policy: Data) -> Data:
    for version in range(policy["format_version"], FORMAT_VERSION):
        _POLICY_STEPS[version](policy)
    return policy | {"format_version": FORMAT_VERSION}


def upgrade_study_overrides(overrides: list[str]) -> list[str]:
    """Replace the names that Hydra's Optuna plugin had for the TPE sampler, and drop the keys that Optuna ignores."""
    upgraded = []
    for item in overrides:
        if not re.match(r"\+*hydra\.sweeper\.sampler\.(consider_prior|restart_strategy)=", item):
            item = item.replace("hydra/sweeper/sampler=motpe", "hydra/sweeper/sampler=tpe")
            upgraded.append(item.replace("sampler.n_ehvi_candidates=", "sampler.n_ei_candidates="))
    return upgraded


def stock_options_added(key: str) -> Data:
    """The options that any stock class of a section's group has gained. A user's subclass has some of them."""
    group = key.partition(".")[0]
    packages = (f"longrein.{group}.", f"longrein.{group}s.")
    return {
        name: old for cls, added in ADDED_OPTIONS.items() if cls.startswith(packages) for name, old in added.items()
    }


def unrecorded_files(run: Path, config: Data) -> list[str]:
    """Return the snapshots and media of a run from before format 3, which kept no ledger of them."""
    every = config["checkpoint"]["snapshot_every"]
    names = [
        path.relative_to(run).as_posix() for pattern in ("snapshots/*", "media/**/*") for path in run.glob(pattern)
    ]
    snapshots = [found for name in names if (found := re.fullmatch(r"snapshots/([1-9]\d*)\.pt", name))]
    logged = r"media/(agent|buffer|exploration|hook|reward_signal)/.+/(0|[1-9]\d*)\.(json|png)"
    media = [name for name in names if re.fullmatch(logged, name)]
    return media + [found[0] for found in snapshots if every and not int(found[1]) % every]


def components(config: Mapping[str, Any]) -> Iterator[tuple[str, Data]]:
    """The key and the section of each component."""
    for group, section in config.items():
        if group in config.get("groups", {}).get("own_keys", ()):
            continue
        listed = group in ("reward_signal", "hook") or (group == "logger" and "_target_" not in section)
        for key, values in (
            {f"{group}.{name}": section[name] for name in section}.items() if listed else [(group, section)]
        ):
            if isinstance(values, dict) and "_target_" in values:
                yield key, values


def loggers(config: Mapping[str, Any]) -> dict[str, Data]:
    """Return the config's logger sections by name, whether it has one logger or several."""
    section = config["logger"]
    return {config["groups"]["logger"]: section} if "_target_" in section else section


def _fill_in(section: Data, added: Data) -> None:
    for key, value in added.items():
        if key not in section:
            section[key] = copy.deepcopy(value)
        elif isinstance(value, dict) and "_target_" not in section[key]:
            _fill_in(section[key], value)


# The attributes whose parameters each optimiser of format 1 held, in their order.
_ACTOR_CRITIC = {
    "actor_optimizer": ["policy.head", "log_temperature"],
    "critic_optimizer": ["critics", "policy.encoder"],
}
_OPTIMIZED_IN_FORMAT_1 = {
    "longrein.agents.A2C": {"optimizer": ["policy", "critic"]},
    "longrein.agents.BC": {"optimizer": ["policy"]},
    "longrein.agents.DQN": {"optimizer": ["policy"]},
    "longrein.agents.DecisionTransformer": {"optimizer": ["policy"]},
    "longrein.agents.IQL": {"optimizer": ["policy", "critics", "value"]},
    "longrein.agents.PPO": {"optimizer": ["policy", "critic"]},
    "longrein.agents.Reinforce": {"optimizer": ["policy"]},
    "longrein.agents.SAC": _ACTOR_CRITIC,
    "longrein.agents.TD3": _ACTOR_CRITIC,
    "longrein.agents.VPG": {"policy_optimizer": ["policy"], "baseline_optimizer": ["baseline"]},
    "longrein.reward_signals.Curiosity": {"optimizer": ["features", "forward_model", "inverse_model"]},
    "longrein.reward_signals.GAIL": {"optimizer": ["encoder", "body", "head"]},
    "longrein.reward_signals.RND": {"optimizer": ["predictor"]},
}


def _checkpoint_1_to_2(checkpoint: Data, config: Data) -> None:
    """Format 2 has digests of the user's code, more about each env, and the names of each optimiser's parameters."""
    checkpoint["code"] = {}
    experiment = checkpoint["experiment"]
    checkpoint["scoreboard"]["train_measures"] = {}
    if best := checkpoint["scoreboard"]["best"]:
        _policy_1_to_2(best)
    if envs := experiment["source"].get("envs"):
        experiment["source"]["tally"] = {"values": {}}
        for env in envs:
            env["carried"] = {"value": {"at_seeding": {}, "earlier": None, "own": None}}
    learners = [(experiment["agent"], config["agent"])]
    learners += [(state, config["reward_signal"][name]) for name, state in experiment["signals"]["by_name"].items()]
    for state, section in learners:
        names = [
            name
            for key, entry in state.items()
            for name in ([f"{key}.{inner}" for inner in entry] if isinstance(entry, dict) else [key])
        ]
        orders = {
            optimizer: [name for part in parts for name in names if f"{name}.".startswith(f"{part}.")]
            for optimizer, parts in _OPTIMIZED_IN_FORMAT_1.get(section["_target_"], {}).items()
        }
        state[NOTES] = {"optimizers": orders}


def _policy_1_to_2(policy: Data) -> None:
    policy["spaces"] |= {"images": "by_shape", "masked": False}


def _policy_2_to_3(policy: Data) -> None:
    """Mark a policy to keep two behaviours of format 2, and convert its observation means to float64.

    In format 2, a Decision Transformer's batch norm ran along time, and observations were rounded to float32 before
    they were centred.
    """
    policy["flattens_windows"] = policy["centres_in_float64"] = False
    _widen_means(policy)


def _widen_means(state: Any) -> None:
    """Convert the mean of each observation normaliser in a nested state to float64."""
    if isinstance(state, dict):
        for key, value in state.items():
            if (
                str(key).endswith("_extra_state")
                and isinstance(value, dict)
                and value.keys() == {"moments", "published"}
            ):
                name = key.removesuffix("_extra_state") + "mean"
                state[name] = state[name].double()
    for part in state.values() if isinstance(state, dict) else state if isinstance(state, (list, tuple)) else ():
        _widen_means(part)


def _range_of_returns(signals: Data, config: Data) -> None:
    """Convert format 2's reward scaling into the state of the signals' normaliser. Each signal keeps its unit.

    Format 2 normalised only the env's reward, by the standard deviation of its return.
    """
    import torch  # Commands that only read configs do without it.

    scales = [state.pop("scale", None) if "clip" in state else None for state in signals["by_name"].values()]
    lacks_a_switch = not any("clip" in state for state in signals["by_name"].values())
    if any(scales) or (lacks_a_switch and not (config["dataset"] or config["agent"].get("support"))):
        moments = [scale["moments"] if scale else {"count": 0} for scale in scales]
        spreads = [math.sqrt(max(each["_squares"], 0) / each["count"]) if each["count"] else 0 for each in moments]
        high = torch.tensor([4.0 * (spread or 1) for spread in spreads])
        signals["normalizer"] = {"low": -high, "high": high, "settled": True, "window": [], "seen": 0, "unseen": 0}


def _rename(state: Data, old: str, new: str) -> None:
    """Rename an attribute that was set after the constructor, in an object's state and in its notes."""
    if old in state:
        state[new] = state.pop(old)
        state[NOTES]["later"] = [new if name == old else name for name in state[NOTES]["later"]]


def _take(state: Data, name: str) -> Any:
    """Remove an attribute from an object's state and from its notes, and return it. None if there is none."""
    if changes := state.get(NOTES, {}).get("changes"):
        state[NOTES]["changes"] = {place: note for place, note in changes.items() if place[0] != name}
    return state.pop(name, None)


def _gather_columns(buffer: Data) -> None:
    """Move the arrays that buffers kept beside their storage into it."""
    beside = {}
    if {"strategy", "goals", "first", "last"} <= buffer.keys():
        beside = {f"info/{key}": values for key, values in _take(buffer, "infos").items()}
        beside |= {f"episode_{name}": _take(buffer, name) for name in ("first", "last")}
    elif {"sampling", "index", "returns_to_go"} <= buffer.keys():
        beside = {"return_to_go": _take(buffer, "returns_to_go")}
    for name, values in beside.items():
        columns = buffer["storage"]["columns"]
        columns[name] = values[: len(columns["reward"])]


def _make_carries(experiment: Data) -> None:
    """Convert format 2's memories, which were objects that held arrays, into carries of tensors and step columns."""
    import torch

    def tensors(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: tensors(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(tensors, value))
        return None if value is None else torch.tensor(value)

    source, buffer = experiment["source"], experiment["buffer"]
    teachers = [hook["player"] for hook in experiment["hooks"]["by_name"].values() if "player" in hook]
    for owner, name in [(source, "memory"), *((player, "_memory") for player in teachers)]:
        if isinstance(owner, dict) and (memory := _take(owner, name)) is not None:
            window = {key: memory[key] for key in ("time", "to_go", "window")} if "window" in memory else None
            owner["carry"] = tensors(memory.get("held", window))
    carry = source.get("carry")
    if carry is not None and ({"upcoming"} <= buffer.keys() or {"episodes", "index", "waiting"} <= buffer.keys()):
        stored, columns = _take(buffer, "memory"), buffer["storage"]["columns"]
        columns["memory"] = carry[:0] if stored is None else tensors(stored[: len(columns["reward"])])
    if rings := (source.get("alignment") or {}).get("rings"):
        source["alignment"]["rings"] = (*rings[:13], {} if carry is None else {"memory": tensors(rings[13])})


def _checkpoint_2_to_3(checkpoint: Data, config: Data) -> None:
    """In format 3 a signal no longer counts its batches, and hindsight works out whether goals end episodes."""
    for state in checkpoint["experiment"]["signals"]["by_name"].values():
        state.pop("_labelled", None)
        if {"multiplier", "checksum", "use_actions"} <= state.keys():  # In format 3, GAIL counts terminations.
            state["recent"] = state["multiplier"].new_zeros(2)
    _range_of_returns(checkpoint["experiment"]["signals"], config)
    _widen_means(checkpoint["experiment"])
    if best := checkpoint["scoreboard"]["best"]:
        _policy_2_to_3(best)
        if "normalizer" in checkpoint["experiment"]["signals"]:  # It ranks actions as if nothing were normalised.
            count = len(best["heads"]["gamma"])
            best["heads"] |= {"offset": [0.0] * count, "unit": [1.0] * count}
    checkpoint["metrics"] = checkpoint.pop("scoreboard")
    buffer = checkpoint["experiment"]["buffer"]
    _rename(buffer, "_shown", "demonstration_buffer")
    for state in filter(None, (buffer, buffer.get("demonstration_buffer"))):
        if {"strategy", "goals", "first", "last"} <= state.keys():
            nothing_seen = {"seen": 0, "closest_going_on": -math.inf, "terminations": 0, "terminations_off_goal": 0}
            state["endings"] = nothing_seen | dict.fromkeys(("at_goals", "far_apart"), state["first"][:0].astype(float))
        _gather_columns(state)
    _make_carries(checkpoint["experiment"])


_POLICY_STEPS: dict[int, Callable[[Data], None]] = {1: _policy_1_to_2, 2: _policy_2_to_3}
_CHECKPOINT_STEPS: dict[int, Callable[[Data, Data], None]] = {1: _checkpoint_1_to_2, 2: _checkpoint_2_to_3}
