"""Experience from envs that a policy plays under an exploration."""

import functools
from typing import Any

import numpy as np
import torch

from longrein.actor import Actor
from longrein.buffers.storage import Storage
from longrein.core import randomness, tree
from longrein.core.component import Context
from longrein.core.experience import Step, StepBlock
from longrein.core.traits import Trait
from longrein.envs import GymEnv
from longrein.envs.checking import Inspector, require_finite
from longrein.envs.infos import BatchInfos, logged_numbers
from longrein.envs.vector import NeedsArraysError
from longrein.errors import LongreinError
from longrein.hooks import Hooks
from longrein.learner import Learner
from longrein.sources import saved_envs
from longrein.sources._alignment import Alignment
from longrein.sources.base import Source
from longrein.sources.on_device import DeviceCollector, Position
from longrein.sources.tally import Tally

_ONE = np.ones((), np.int32)  # Adding a Python int to an array takes twice as long.


class EnvSource(Source):
    """Steps the run's envs under its exploration. A reset is never a step of its own.

    Metrics:
        return: The mean return of the training episodes that ended, in the env's own rewards.
        length: Their mean length.
        success: Their mean last value of `is_success` or `success`, if the info has one.
        KEY: Their mean of an entry that `env.info` names.
        NAME: Their mean sum of the entry that the `info` or `cost` signal of this name reads.
        log/KEY: The mean of an entry of a batched env's `info["log"]`, over the steps at which it changed or an env
            was reset.
        count: The number of episodes that have ended in the whole run.
        steps_left_out: The steps that a batched env has taken beyond `steps`, which were not stored.
    """

    transient = ("envs", "actor", "exploration", "_inspect", "_rules", "_released", "_collector")

    _collector: DeviceCollector | None = None  # replaces `_play` if experience stays on the device
    alignment: Alignment | None = None  # A batched env has one, in case it spends a step on each reset.
    last_log: dict[str, float] | None = None  # a batched env's `info["log"]`, once it has given one

    def __init__(self, context: Context, env: GymEnv, learner: Learner, hooks: Hooks) -> None:
        super().__init__(context, learner, hooks)
        self.exploration, self._rules = learner.exploration, env.info
        sums = learner.signals.sums if learner.signals else {}
        self.actor, self.tally = Actor(context, self.policy), Tally(env.info, context.num_envs, sums)
        self.carry = self.actor.memory.start(context.num_envs)
        self.time = np.zeros(context.num_envs, np.int32)
        self.returns = np.zeros(context.num_envs)
        self.episodes = 0
        self._released: list[dict[str, Any]] | None = None
        if env.batched:
            self.alignment = Alignment(context.num_envs)
        self.envs = env.vector(randomness.seeds(context.world.own_seed(context.seed), "envs", context.num_envs))
        try:
            self._inspect = Inspector(self.envs.spaces(), context.outbox.warn_once)
            self.observation = self._seen(self.envs.reset(), self.time)
            if not env.action_mask and context.spaces.actions.mask_size and self.envs.offers_a_mask():
                advice = "To use it: env.action_mask=true"
                context.outbox.warn_once(f"The env offers an action mask, which is not used. {advice}")
        except BaseException:
            self.envs.close()
            raise

    def use_device_path(self) -> str | None:
        context, size = self.context, Storage.bytes_per_step(self.context.spaces)
        if not self.envs.episode_facts().gives_tensors:
            return None
        try:
            self._require_parts_for_tensors(size * self.buffer.storage.capacity)
            envs = self.envs.on_device(context.device)
        except NeedsArraysError as cause:
            return (
                f"Experience goes through NumPy, because {cause}. The env is then never compiled, and each step of all "
                f"envs waits for the device and copies about {size * context.num_envs / 1e3:,.1f} kB."
            )
        position = Position(self.observation, self.time, self.returns, () if self.carry is None else self.carry)
        parts = self.policy, self.actor, self.exploration
        self._collector = DeviceCollector(context, envs, *parts, position, self.tally.keys)
        self.buffer.storage.move_to_the_device()
        return "Experience stays on the device, as tensors."

    def collect(self) -> tuple[Step]:
        buffer = self.buffer
        if self._collector:
            step = self._collector.collect(buffer.steps_to_go())
            if self._collector.is_to_be_read():
                self.settle()
            return (step,)
        if self.alignment and Trait.ONE_POLICY in buffer.offers and not self.context.clock.step % buffer.granularity:
            self.alignment.clear()  # The waiting transitions come from the policy before the update.
        if self.may_go_on is None:
            return (self.step(),)
        end, played = self.context.clock.step + buffer.steps_to_go(), [self._advance()]
        while self.context.clock.step < end and self.may_go_on():
            played.append(self._advance())
        return (self._joined(played),)

    def step(self, deterministic: bool = False) -> Step:
        """Play one transition of every env, pass it through the hooks, and let the reward signals record it."""
        if self._collector:
            raise LongreinError("This run keeps its experience on the device, so only its own loop can step its envs.")
        return self.learner.record(self.hooks.apply(self._joined([self._advance(deterministic)]), self.buffer))

    def settle(self) -> None:
        if self._collector:
            for done, returns, lengths, info in self._collector.reports(self._inspect):
                if info:
                    self.tally.add(infos := BatchInfos(info, len(done), done))
                    if log := logged_numbers(infos):
                        self._log_what_is_new(log, bool(done.any()))
                self._end_episodes(done, returns, lengths)

    def metrics(self) -> dict[str, float]:
        self.settle()
        own = self.episodes, self.alignment.left_out if self.alignment else 0, set(self.tally.unseen())
        episodes, left_out, unseen_by_each = zip(*self.context.world.gather(own), strict=True)
        metrics, unseen = super().metrics(), set.intersection(*unseen_by_each)
        if self.episodes:
            for key in self._rules.keys() & unseen:
                self.context.outbox.warn_once(f"env.info.{key} is not logged so far: no step's info has had that key.")
        read = self.learner.signals.entries_that_have_come() if self.learner.signals else ()
        if name := next((name for name in read if name in unseen), None):
            raise LongreinError(
                f"reward_signal.{name} reads an entry of the info that the env does not give, so episodes and "
                "evaluations cannot be measured by it. Add the entry in a wrapper of the env, and not in a hook."
            )
        counts = {"count": sum(episodes)} | ({"steps_left_out": sum(left_out)} if any(left_out) else {})
        return {key: value for key, value in metrics.items() if key not in unseen} | counts

    def state_dict(self) -> dict[str, Any]:
        self._read_the_position()
        return super().state_dict() | {"envs": saved_envs.packed(self._released or self.envs.state())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the envs. Load the exploration and the hooks first, since an env that starts afresh calls both."""
        super().load_state_dict({name: value for name, value in state.items() if name != "envs"})
        restored = self.envs.restore(saved_envs.unpacked(state, 1 if self.alignment else self.context.num_envs))
        (observation, lost, _), self.losses = restored, saved_envs.losses(restored)
        if lost.any():
            tree.put(self.observation, lost, tree.take(self._seen(observation, self.time * 0), lost))
            self._begin_episodes(lost)
            self.tally.take(np.flatnonzero(lost))
            if self.alignment:
                self.alignment.clear()
                self.last_log = None

    def release(self) -> None:
        if self._released is None:
            self._read_the_position()
            self._released = self.envs.state()
            self.envs.close()

    def close(self) -> None:
        if self._released is None:
            self.envs.close()

    def _require_parts_for_tensors(self, buffer_bytes: float) -> None:
        spaces, device = self.context.spaces, self.context.device
        for name, hook in self.hooks.by_name.items():
            if hook.sees_steps() or hook.transforms_observations():
                raise NeedsArraysError(f"the hook {name} takes arrays")
        if part := self.learner.part_that_needs_arrays():
            raise NeedsArraysError(f"the {part.group.replace('_', ' ')} {type(part).__name__} takes arrays")
        if any(map(spaces.image, tree.leaves(spaces.layout))):
            raise NeedsArraysError("images are stored on the host")
        if device.type == "cuda" and buffer_bytes > torch.cuda.get_device_properties(device).total_memory / 2:
            raise NeedsArraysError("the buffer would take more than half of the GPU's memory")

    def _read_the_position(self) -> None:
        if self._collector:
            self.settle()
            self.observation, self.time, self.returns, carry = self._collector.read_position()
            self.carry = None if self.carry is None else carry

    def _advance(self, deterministic: bool = False) -> Any:
        """Play until every env has one more transition, and return that step, or None if the alignment holds it."""
        alignment, step = self.alignment, None
        while step is None and not (alignment and alignment.is_ready):
            step = self._play(deterministic)
        if alignment and step is None:
            alignment.advance()
        self.context.clock.advance(self.context.total_envs)
        return step

    def _joined(self, steps: list[Any]) -> Step:
        if self.alignment and steps[0] is None:
            return self.alignment.take(len(steps))
        if len(steps) == 1:
            return steps[0]
        return StepBlock.of(tree.join([step.arrays for step in steps]), self.context.num_envs)

    def _play(self, deterministic: bool) -> Step | None:
        """Step every env once, and return the step, or None if it went to the alignment."""
        choose = functools.partial(self._explore, deterministic)
        action, env_action, carry, columns, _ = self.actor.act(self.carry, self.observation, choose)
        after, reward, terminated, truncated, info, upcoming, resetting = self.envs.step(env_action)
        require_finite(reward, "reward")
        time = self.time + _ONE
        after = self._seen(after, time)
        if carry is not None:
            self.carry = self.actor.remember(carry, env_action, reward)
        self.tally.add(info, None if resetting is None else ~resetting)
        if self.alignment and (log := logged_numbers(info)):
            self._log_what_is_new(log, upcoming is not None if resetting is None else bool(resetting.any()))

        shown = after if upcoming is None else self._seen(upcoming, time * 0)
        for_the_agent = self.observation, action, reward, after, terminated, truncated, self.time
        of_the_env = env_action, reward, self.returns + reward, terminated, truncated
        step = Step._make((*for_the_agent, *of_the_env, shown, columns, info))
        self.observation, self.time, self.returns = step.upcoming, time, step.env_return
        if upcoming is not None:
            self._end_episodes(done := step.done, self.returns, self.time)
            self._begin_episodes(done)
        if self.alignment is None or resetting is None:
            return step
        self._end_episodes(done := step.done, self.returns, self.time)
        if np.count_nonzero(resetting):
            self._begin_episodes(resetting)
        self.alignment.add(step, resetting, done)
        return None

    def _explore(self, deterministic: bool, inputs: tree.Tree) -> np.ndarray:
        chosen, spaces = self.exploration.act(self.policy, inputs, deterministic), self.context.spaces
        if spaces.masked and not spaces.actions.are_legal(chosen, spaces.legal(self.observation)).all():
            raise LongreinError(f"{type(self.exploration).__name__} chose an action that the env's mask rules out.")
        return chosen

    def _log_what_is_new(self, log: dict[str, float], has_a_reset: bool) -> None:
        """Log the entries of `info["log"]` at a reset, and otherwise only those that have changed.

        Simulators write their log when they reset envs, and leave it in the info until the next reset.
        """
        if has_a_reset:
            self.logged.add({f"log/{key}": value for key, value in log.items()})
        elif self.last_log is not None:
            self.logged.add({f"log/{key}": value for key, value in log.items() if value != self.last_log.get(key)})
        self.last_log = log

    def _end_episodes(self, done: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        if len(rows := done.nonzero()[0]):
            totals: dict[str, np.ndarray] = {"return": returns[rows], "length": lengths[rows]}
            totals |= self.tally.take(rows)
            self.logged.extend(totals)
            if self.learner.signals:
                self.learner.signals.see_episodes(totals)
            self.episodes += len(rows)

    def _seen(self, observation: tree.Tree, time: np.ndarray) -> tree.Tree:
        self._inspect(observation, time)
        return self.hooks.observation(observation)

    def _begin_episodes(self, ended: np.ndarray) -> None:
        self.time, self.returns = self.time * ~ended, np.where(ended, 0.0, self.returns)
        self.carry = self.actor.forget(self.carry, ended)
        self.exploration.reset(ended)
