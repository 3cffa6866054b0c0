"""Small games with known answers, as PettingZoo envs."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class TwoStepGame(ParallelEnv):
    """The game of Rashid et al. (2018), in which a sum of two agents' values cannot find the best play.

    The first agent's first action chooses the second step's game. One pays 7 whatever the agents do. The other pays 8
    if both take action 1, 1 if one does, and 0 otherwise. Each agent sees which of the three states the game is in.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "two_step_game"}
    possible_agents: ClassVar[list[str]] = ["agent_0", "agent_1"]

    def __init__(self) -> None:
        self.state_space, self._actions, self._stage = Box(0, 1, (3,), np.float32), Discrete(2), 0

    def observation_space(self, agent: str) -> Box:
        return self.state_space

    def action_space(self, agent: str) -> Discrete:
        return self._actions

    def state(self) -> np.ndarray:
        return np.eye(3, dtype=np.float32)[self._stage]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self._stage = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, self.state()), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> Any:
        reward, is_over = (0, 7, (0, 1, 8)[sum(actions.values())])[self._stage], self._stage > 0
        self._stage = self._stage or 1 + int(actions["agent_0"])
        self.agents = [] if is_over else self.agents
        outcome: tuple[Any, ...] = self.state(), reward, is_over, False, {}
        return tuple(dict.fromkeys(actions, value) for value in outcome)


class KuhnPoker(AECEnv):
    """Poker with three cards and one bet (Kuhn, 1950). It is worth -1/18 to the first player.

    Each player stakes 1 and gets a card. Action 0 checks or folds, and action 1 bets or calls. An observation has the
    player's card one-hot, and then the moves so far, also one-hot: none, a check, a bet, or a check and a bet.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "kuhn_poker"}
    possible_agents: ClassVar[list[str]] = ["player_0", "player_1"]
    OPEN: ClassVar[list[tuple[int, ...]]] = [(), (0,), (1,), (0, 1)]  # the moves after which the game goes on

    def __init__(self) -> None:
        self._observations, self._actions = Box(0, 1, (7,), np.float32), Discrete(2)
        self._rng, self._cards, self._moves = np.random.default_rng(), [0, 1], tuple[int, ...]()

    @classmethod
    def view(cls, card: int, moves: tuple[int, ...]) -> np.ndarray:
        """The observation of a player with this card."""
        return np.array([card == each for each in range(3)] + [moves == each for each in cls.OPEN], np.float32)

    @staticmethod
    def winnings(cards: list[int], moves: tuple[int, ...]) -> int:
        """What the first player wins in a game that is over."""
        if moves[-2:] == (1, 0):
            return 1 if len(moves) == 2 else -1
        return (1 + moves[-1]) * (1 if cards[0] > cards[1] else -1)

    def observation_space(self, agent: str) -> Box:
        return self._observations

    def action_space(self, agent: str) -> Discrete:
        return self._actions

    def observe(self, agent: str) -> np.ndarray:
        return self.view(self._cards[self.possible_agents.index(agent)], self._moves)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._cards, self._moves = self._rng.permutation(3)[:2].tolist(), ()
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._moves += (int(action),)
        self.agent_selection = self.possible_agents[len(self._moves) % 2]
        if self._moves not in self.OPEN:
            won = self.winnings(self._cards, self._moves)
            self.rewards = dict(zip(self.agents, (won, -won), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return None
