"""Exact measures of policies for two games, which the sweep `multi_agent` trains by self-play.

python benchmarks/games.py RUN...
"""

import functools
import itertools
import sys

import numpy as np

import longrein
from longrein.envs.games import KuhnPoker

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def exploitability(chances):
    """What a best response wins against a strategy for Kuhn poker, as a mean over the two sides.

    `chances(card, moves)` gives the probabilities of the two actions.
    """

    def best(side, card, moves, reach):
        """`reach` has the chance of each of the other player's cards, together with their moves so far."""
        if moves not in KuhnPoker.OPEN:
            deals = {other: [card, other][:: 1 - 2 * side] for other in reach}
            return sum(reach[other] * KuhnPoker.winnings(deals[other], moves) for other in reach) * (1 - 2 * side)
        if len(moves) % 2 == side:
            return max(best(side, card, (*moves, action), reach) for action in (0, 1))
        after = [{other: reach[other] * chances(other, moves)[action] for other in reach} for action in (0, 1)]
        return sum(best(side, card, (*moves, action), after[action]) for action in (0, 1))

    starts = itertools.product((0, 1), range(3))
    return sum(best(side, card, (), dict.fromkeys({0, 1, 2} - {card}, 1 / 6)) for side, card in starts) / 2


def has_lost(board):
    """A board has 1 for the marks of the player to move, and -1 for the other's."""
    return any(all(board[cell] == -1 for cell in line) for line in LINES)


def after(board, cell):
    return tuple(-1 if index == cell else -mark for index, mark in enumerate(board))


def free(board):
    return [] if has_lost(board) else [cell for cell, mark in enumerate(board) if not mark]


@functools.cache
def worth(board):
    return -1 if has_lost(board) else max((-worth(after(board, cell)) for cell in free(board)), default=0)


def games_lost(move, board, is_to_move, is_perfect):
    """The lost games and all games that `move(board)` plays against every perfect reply, or against every reply."""
    if not free(board):
        return np.array([has_lost(board) and is_to_move, 1])
    cells = [cell for cell in free(board) if not is_perfect or -worth(after(board, cell)) == worth(board)]
    cells = [move(board)] if is_to_move else cells
    return sum(games_lost(move, after(board, cell), not is_to_move, is_perfect) for cell in cells)


def seen(board):
    marks = np.reshape(board, (3, 3))
    planes = np.stack([marks == 1, marks == -1], -1).astype(np.int8)
    return {"observation": planes, "action_mask": (marks == 0).ravel().astype(np.int8)}


def judge(run):
    if "Kuhn" in (policy := longrein.load(run)).config["env"]["id"]:
        return f"exploitability {exploitability(lambda *known: policy.probabilities(KuhnPoker.view(*known))):.4f}"
    move = functools.cache(lambda board: policy.act(seen(board)))
    results = [
        "{} of {} as {} against {} replies".format(
            *games_lost(move, (0,) * 9, side == "X", kind == "perfect"), side, kind
        )
        for kind in ("perfect", "all")
        for side in "XO"
    ]
    return f"loses {', '.join(results)}"


if __name__ == "__main__":
    for run in sys.argv[1:]:
        print(run, judge(run))
