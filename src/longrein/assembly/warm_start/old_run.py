"""The parts of the run named by `init` that a warm start needs."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longrein.assembly.components import make_agent
from longrein.assembly.saved_policy import SavedPolicy
from longrein.buffers.storage import saved_observations
from longrein.core.tree import Tree
from longrein.errors import ConfigError
from longrein.reward_signals.normalization import REACH, RewardNormalizer, plausible_returns
from longrein.store import migrations, tensor_files
from longrein.store.directory import RunDirectory


class OldRun:
    """The run to start from. `networks` are its agent's, by attribute name; without a checkpoint, only the policy."""

    def __init__(self, path: str) -> None:
        run = RunDirectory(path)
        if not run.exists():
            raise ConfigError(f"init={path} is not a run's directory: it has no run.json.")
        if not run.policy_file.exists():
            raise ConfigError(f"init={path} has saved no policy yet.")
        self.restored, self.saved = SavedPolicy(path), tensor_files.load_policy(run.policy_file)
        self.config, self.spaces = self.restored.config, self.restored.context.spaces
        self.state: dict[str, Any] = {"agent": {"policy": self.saved["policy"]}, "signals": {"by_name": {}}}
        self.agent: Any = None
        self.networks: dict[str, nn.Module] = {"policy": self.restored.network}
        if run.checkpoint_file.exists():
            checkpoint = tensor_files.load(run.checkpoint_file, mapped=True)
            self.state = migrations.upgrade_checkpoint(checkpoint, dict(self.config))["experiment"]
            if saved := self.state["signals"].get("normalizer"):  # A policy of an earlier format lacks the unit.
                self.restored.context.heads.normalized = True
                RewardNormalizer(self.restored.context.heads).start_from(saved["low"], saved["high"])
            with suppress(Exception):  # A user's constructor may read something that is no longer there.
                self.agent = make_agent(self.config, self.restored.context)[0]
                self.networks = {name: part for name, part in vars(self.agent).items() if isinstance(part, nn.Module)}
            self.networks = {name: part for name, part in self.networks.items() if name in self.state["agent"]}
            for name, network in self.networks.items():
                network.load_state_dict(self.state["agent"][name])

    def range_of_returns(self, gamma: Tensor) -> tuple[Tensor, Tensor, bool]:
        """Return each signal's lowest and highest return, and whether all are known. If the run did not normalise
        rewards, the extrinsic range is estimated from its buffer, and the other signals keep their unit."""
        if saved := self.state["signals"].get("normalizer"):
            return saved["low"], saved["high"], True
        low, high = torch.full_like(gamma, -REACH), torch.full_like(gamma, REACH)
        storage = self.state.get("buffer", {}).get("storage")
        if not (storage and storage["added"] and "extrinsic" in self.state["signals"]["by_name"]):
            return low, high, False
        reward, terminated = (
            torch.tensor(np.asarray(storage["columns"][name][: storage["added"], None]))
            for name in ("reward", "terminated")
        )
        low[:1], high[:1] = plausible_returns(reward, terminated, torch.ones_like(terminated), gamma[:1])
        return low, high, len(gamma) == 1

    def observations(self, count: int, rng: np.random.Generator) -> Tree:
        """Sample raw observations from the run's buffer. Return None if it has none, or if a hook transformed them."""
        storage = self.state.get("buffer", {}).get("storage")
        if not storage or not storage["added"] or self.restored.hooks.by_name:
            return None
        return saved_observations(
            storage, self.spaces, rng.integers(min(storage["added"], storage["capacity"]), size=count)
        )
