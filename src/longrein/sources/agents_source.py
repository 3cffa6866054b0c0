"""Experience from envs with several agents, split among the learners of their groups."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from longrein.core import randomness, tree
from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.groups import GOES_ON, PRESENT, Group, Roster, Status
from longrein.core.state import Stateful
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.envs.checking import Inspector, require_finite
from longrein.envs.infos import AgentInfos
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.envs.vector import Outcome
from longrein.errors import LongreinError
from longrein.hooks import Hooks
from longrein.learner import Learner
from longrein.lineup import Member, Movers, hand_over
from longrein.sources import saved_envs
from longrein.sources.agent_totals import AgentTotals
from longrein.sources.base import Source
from longrein.sources.opponents import Opponents


class _Trajectories(Stateful):
    """Turns one group's moves into steps. An agent's episode lasts from when it joins until it leaves."""

    transient = ("_group", "_learner")

    def __init__(self, group: Group, learner: Learner) -> None:
        self._group, self._learner, context = group, learner, learner.buffer.context
        self.movers = Movers(context, learner.agent.policy, context.num_envs)
        self.time, self.returns = np.zeros(context.num_envs, np.int32), np.zeros(context.num_envs)
        # The open moves that were chosen before the last rollout's update. They are off-policy, so they become gaps.
        self.is_stale = np.zeros(context.num_envs, bool)

    def act(self, joint: Tree, acting: np.ndarray, actions: Mapping[str, np.ndarray]) -> None:
        group, buffer = self._group, self._learner.buffer
        if Trait.ONE_POLICY in buffer.offers and not buffer.storage.added % buffer.storage.capacity:
            self.is_stale = self.movers.is_open.copy()
        observation, rows = group.observation(joint), group.rows(acting)
        chosen = self.movers.act(observation, rows, functools.partial(self._explore, observation, rows))
        hand_over(group, chosen, acting[:, group.columns], actions)

    def step(self, outcome: Outcome, status: Status, ours: np.ndarray) -> Step:
        group, movers = self._group, self.movers
        reward, terminated, truncated, acting = map(group.rows, status)
        ended = terminated | truncated
        completed = movers.record(reward, acting, ended)
        present, self.is_stale = completed & ~self.is_stale, self.is_stale & ~completed
        reward, terminated, truncated = np.where(present, movers.reward, 0.0), terminated & present, truncated & present
        returns, moves = self.returns + movers.reward * completed, movers.moves
        after = group.observation(outcome.next_observation)
        goes_on = (truncated & ~terminated) | (acting & group.rows(ours))
        columns = moves["columns"] | {PRESENT: present, GOES_ON: goes_on}
        for_the_agent = moves["observation"], moves["action"], reward, after, terminated, truncated, self.time
        of_the_env = moves["env_action"], reward, returns, terminated, truncated
        step = Step._make(
            (*for_the_agent, *of_the_env, after, columns, AgentInfos(outcome.info, group.agents, present))
        )
        self.time, self.returns = self.time + completed, returns
        if ended.any():
            self.begin(ended)
        return self._learner.record(step)

    def begin(self, rows: np.ndarray) -> None:
        self.time, self.returns = self.time * ~rows, np.where(rows, 0.0, self.returns)
        self.is_stale = self.is_stale & ~rows
        self.movers.forget(rows)
        self._learner.exploration.reset(rows)

    def _explore(self, observation: Tree, acting: np.ndarray, inputs: Tree) -> np.ndarray:
        exploration, spaces = self._learner.exploration, self._group.spaces
        exploration.acting = acting
        chosen = exploration.act(self._learner.agent.policy, inputs)
        if spaces.masked and not spaces.actions.are_legal(chosen, spaces.legal(observation)).all():
            raise LongreinError(f"{type(exploration).__name__} chose an action that the env's mask rules out.")
        return chosen


class AgentsSource(Source):
    """Steps envs with several agents. A step of the clock is one step of an env, or one move if its agents take turns.

    Metrics:
        return: With several agents, the mean over those that learned in an episode.
        GROUP/return: The mean return of one group's agents.
    """

    transient = ("envs", "roster", "_inspect", "_rules", "_released")

    opponents: Opponents | None = None

    def __init__(
        self,
        context: Context,
        env: MultiAgentEnv,
        roster: Roster,
        learners: Mapping[str, Learner],
        hooks: Hooks,
        other_runs: Mapping[str, Sequence[Member]],
    ) -> None:
        first = next(iter(learners.values()))
        super().__init__(context, first, hooks)
        self.learners, self.roster, self._rules = dict(learners), roster, env.info
        self.trajectories = [_Trajectories(group, learners[group.name]) for group in roster.groups]
        self.totals = AgentTotals(roster, context.num_envs, env.info, first.signals.sums if first.signals else {})
        self.episodes = 0
        if env.opponent:
            samples = Trait.STOCHASTIC_POLICY in first.agent.offers
            self.opponents = Opponents(context, env, roster, self.members(samples), other_runs)
            self.opponents.begin(np.ones(context.num_envs, bool))
        self._released: list[dict[str, Any]] | None = None
        self.envs = env.vector(randomness.seeds(context.seed, "envs", context.num_envs))
        try:
            self._inspect = Inspector(self.envs.spaces(), context.outbox.warn_once)
            self.observation = self.envs.reset()
            self._inspect(self.observation, self.totals.lengths)
        except BaseException:
            self.envs.close()
            raise

    def members(self, samples: bool, epsilon: float = 0.0) -> list[Member]:
        """Return the learners' policies, set to sample their actions or not, and to act at random with `epsilon`."""
        agents = [learner.agent for learner in self.learners.values()]
        pairs = zip(self.roster.groups, agents, strict=True)
        return [Member(group, agent.context, agent.policy, samples, epsilon) for group, agent in pairs]

    def collect(self) -> Iterable[Step]:
        raise LongreinError("With several agents, call source.experience(), which has the steps of each learner.")

    def experience(self) -> list[tuple[Learner, Iterable[Step]]]:
        count, joint = self.context.num_envs, self.observation
        acting, actions = Status.of(joint).acting, self.roster.no_actions(count)
        ours = ~self.opponents.theirs() if self.opponents else np.ones_like(acting)
        for trajectories in self.trajectories:
            trajectories.act(joint, acting & ours, actions)
        if self.opponents:
            self.opponents.act(joint, acting, actions)
        outcome = self.envs.step(self.roster.joint_action(actions))
        require_finite((status := Status.of(outcome.next_observation)).reward, "reward")
        self._inspect(outcome.next_observation, self.totals.lengths + 1)
        self.totals.add(acting, status, outcome.info, np.ones(count, bool))
        steps = [trajectories.step(outcome, status, ours) for trajectories in self.trajectories]
        if self.opponents:
            self.opponents.record(status)
        self.observation = outcome.next_observation if outcome.upcoming is None else outcome.upcoming
        if outcome.upcoming is not None:
            self._end_episodes(outcome.terminated | outcome.truncated, ours)
        self.context.clock.advance(count)
        return [(learner, (step,)) for learner, step in zip(self.learners.values(), steps, strict=True)]

    def metrics(self) -> dict[str, float]:
        metrics, unseen = super().metrics(), self.totals.tally.unseen()
        if self.episodes:
            for key in self._rules.keys() & unseen:
                self.context.outbox.warn_once(f"env.info.{key} is not logged so far: no agent's info has had that key.")
        return {key: value for key, value in metrics.items() if key not in unseen} | {"count": self.episodes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"envs": saved_envs.packed(self._released or self.envs.state())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({name: value for name, value in state.items() if name != "envs"})
        restored = self.envs.restore(saved_envs.unpacked(state, len(self.envs.state())))
        self.losses, lost = saved_envs.losses(restored), restored.lost
        if lost.any():
            self.observation = tree.where(lost, restored.observation, self.observation)
            self.totals.take(lost, np.ones_like(self.totals.took_part))
            for group, trajectories in zip(self.roster.groups, self.trajectories, strict=True):
                trajectories.begin(lost.repeat(len(group.agents)))
            if self.opponents:
                self.opponents.forget(lost)

    def release(self) -> None:
        if self._released is None:
            self._released = self.envs.state()
            self.envs.close()

    def close(self) -> None:
        if self._released is None:
            self.envs.close()

    def _end_episodes(self, done: np.ndarray, ours: np.ndarray) -> None:
        figures = self.totals.take(done, ours)
        figures.pop("lead", None)
        self.logged.extend(figures)
        if self.learner.signals:
            self.learner.signals.see_episodes(figures)
        self.episodes += len(figures["return"])
        self._inspect(self.observation, self.totals.lengths)
        if self.opponents:
            self.opponents.begin(done)
