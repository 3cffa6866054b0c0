"""Experience from envs that a policy plays under an exploration."""

from typing import Any

import numpy as np

from longrein.buffers import Buffer
from longrein.core import randomness, tree
from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.state.strictly import entry, require_entries, require_like
from longrein.envs import GymEnv
from longrein.envs.vector import require_finite
from longrein.exploration import Exploration
from longrein.hooks import Hooks
from longrein.networks import Policy
from longrein.sources.base import Source


class EnvSource(Source):
    """Steps `context.num_envs` envs. A reset is never a step of its own."""

    transient = ("envs", "exploration")

    def __init__(
        self,
        context: Context,
        env: GymEnv,
        policy: Policy,
        exploration: Exploration,
        hooks: Hooks | None = None,
        buffer: Buffer | None = None,
    ) -> None:
        super().__init__(context, policy, hooks, buffer)
        self.exploration = exploration
        self.envs = env.vector(randomness.seeds(context.seed, "envs", context.num_envs))
        self.memory = policy.memory(context, context.num_envs)
        self.observation = self._seen(self.envs.reset())
        self.time = np.zeros(context.num_envs, np.int32)
        self.returns = np.zeros(context.num_envs)
        self.episodes = 0

    def collect(self) -> tuple[Step]:
        return (self.step(),)

    def step(self, deterministic: bool = False) -> Step:
        """Step every env once."""
        actions = self.context.spaces.actions
        chosen = self.exploration.act(self.policy, self.memory.inputs(self.observation), deterministic)
        require_finite(chosen, "action")
        action = actions.to_stored(chosen)
        env_action = actions.to_env(action)
        after, reward, terminated, truncated, info, upcoming = self.envs.step(env_action)
        require_finite(reward, "reward")
        after = self._seen(after)
        self.memory.record(env_action, reward)
        self.context.clock.advance(len(reward))

        step = Step(
            observation=self.observation,
            action=action,
            reward=reward,
            next_observation=after,
            terminated=terminated,
            truncated=truncated,
            time=self.time,
            env_action=env_action,
            env_reward=reward,
            env_return=self.returns + reward,
            env_terminated=terminated,
            env_truncated=truncated,
            upcoming=after if upcoming is None else self._seen(upcoming),
            info=info,
        )
        self.observation, self.time, self.returns = step.upcoming, step.time + 1, step.env_return
        if upcoming is not None:
            for env in np.flatnonzero(step.done):
                self.logged.add({"return": self.returns[env], "length": self.time[env]})
                self.episodes += 1
            self._begin_episodes(step.done)
        return self.hooks.apply(step, self.buffer)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"count": self.episodes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"envs": self.envs.state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load the exploration and the hooks first: an env that starts afresh involves both."""
        super().load_state_dict({name: value for name, value in state.items() if name != "envs"})
        require_entries(state, ["envs"], optional=state)
        require_like(state["envs"], [None] * self.context.num_envs, "envs")
        for row, saved in enumerate(state["envs"]):
            with entry(f"envs.{row}"):
                require_entries(saved, ["seedings", "actions", "reward_sum", "shown"], optional=["generators"])
        observation, lost = self.envs.restore(state["envs"])
        if lost.any():
            tree.put(self.observation, lost, tree.take(self._seen(observation), lost))
            self._begin_episodes(lost)
            self.losses = [
                f"{lost.sum()} of {len(lost)} envs could not be restored, and began a new episode "
                "(the same seed and actions did not lead to the same state)"
            ]

    def close(self) -> None:
        self.envs.close()

    def _seen(self, observation: tree.Tree) -> tree.Tree:
        require_finite(observation, "observation")
        return self.hooks.observation(observation)

    def _begin_episodes(self, ended: np.ndarray) -> None:
        self.time, self.returns = self.time * ~ended, np.where(ended, 0.0, self.returns)
        self.memory.reset(ended)
        self.exploration.reset(ended)
