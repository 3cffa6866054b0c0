import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import advance, cli, crowd, outcome, sabotage, small, train, trained, weights

import longrein
from longrein.team_evaluation import rating

GAMES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/games.py"))
HIGHER = [*small("ppo", steps=400), *crowd("Higher"), "agent.lr=0.03", "eval.every=0", "log.every=100"]


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    return train(tmp_path_factory.mktemp("champion"), *HIGHER, "env.opponent=self", "eval.episodes=150")


def test_progress_is_measured_against_random_play_from_both_sides(champion):
    last = champion.rows()[-1]
    assert last["episode/return"] == 0  # as it always is in self-play
    assert last["eval/loss_rate"] == 0 and last["eval/win_rate"] == pytest.approx(2 / 3, abs=0.08)
    assert last["eval/win_rate"] + last["eval/draw_rate"] == pytest.approx(1)
    assert last["eval/return"] == pytest.approx(last["eval/win_rate"])
    assert last["eval/rating"] == pytest.approx(400 * np.log10(5), abs=60)


def test_the_rating_is_elos():
    assert rating(5, 3, 5) == 0 and rating(4, 0, 0) == -rating(0, 0, 4) == pytest.approx(400 * np.log10(9))
    assert rating(76_000, 0, 24_000) == pytest.approx(200, abs=0.3)  # In Elo's table, 200 points are a score of 0.76.


def test_two_runs_play_each_other(champion):
    contrary = train("weak", *HIGHER, "env.opponent=self", "env.kwargs.sign=-1")
    for first, second, line in (
        (champion, contrary, "win"),
        (contrary, champion, "loss"),
        (champion, champion, "draw"),
    ):
        assert (
            f"{line}_rate 1\n"
            in cli("eval", first.path, "env.kwargs.sign=1", "--opponent", second.path, "--episodes", 3).out
        )
    other = train("other", *small("ppo"), *crowd("Turns", names="players"))
    assert "has other spaces for player_0" in cli("eval", champion.path, "--opponent", other.path).err


def test_a_run_as_the_opponent_is_part_of_the_checkpoint(champion):
    shutil.copytree(champion.path, "rival")
    overrides = [*HIGHER, "env.opponent=rival", "eval.episodes=5"]
    whole = train("whole", *overrides)
    assert whole.rows()[-1]["eval/vs_rival/draw_rate"] == 1 and whole.rows()[-1]["eval/vs_random/win_rate"] > 0
    assert cli("train", *overrides, *sabotage(150), "hydra.run.dir=run").code == 143
    shutil.rmtree("rival")
    train("rival", *HIGHER, "env.opponent=self", "env.kwargs.sign=-1")
    assert outcome(train("run", *overrides)) == outcome(whole)


@pytest.mark.parametrize("opponent", ["random", "pool"])
def test_an_opponent_keeps_its_side_for_an_episode_and_is_never_learned_from(opponent):
    pool = ["env.pool_every=7", "env.pool_size=2", "env.pool_latest=0"] * (opponent == "pool")
    idle = ["agent=dqn", "buffer.warmup=1e6", "buffer.capacity=1000", "env.num_envs=1", "steps=100"]
    storage = trained(*idle, *crowd(names="sides"), f"env.opponent={opponent}", *pool).buffer.storage
    present = storage.columns["present"][:400].reshape(20, 5, 2, 2)  # episodes, steps, sides, teammates
    assert (present == present[:, :1, :, :1]).all() and (present.sum(2) == 1).all()
    assert 4 < present[:, 0, 0, 0].sum() < 16


def test_the_pool_holds_past_policies_that_do_not_change_in_mid_episode():
    pool = ["env.opponent=pool", "env.pool_every=22", "env.pool_size=2", "env.pool_latest=0"]
    experiment = longrein.build([*small("a2c", steps=200), *crowd(names="sides", noisy=True), *pool])
    opponents, past, met = experiment.source.opponents, [], []
    for step in range(2, 201, 2):
        past.append(tuple(weights(experiment.agent.policy).tolist()))
        playing = opponents.playing[0]
        advance(experiment, step)
        met.append(tuple(weights(opponents.weights[playing][0]).tolist()))
    assert all(len(set(met[start : start + 5])) == 1 for start in range(0, 100, 5))
    assert len(set(met)) > 4 and set(met) <= set(past) and met[0] not in met[-25:]
    assert not torch.equal(weights(experiment.agent.policy), torch.tensor(met[0]))


def test_exploitability_is_exact():
    bets = {(): [1 / 3, 0, 1], (0,): [1 / 3, 0, 1], (1,): [0, 1 / 3, 1], (0, 1): [0, 2 / 3, 1]}  # Kuhn's equilibrium
    assert GAMES["exploitability"](lambda card, moves: (1 - bets[moves][card], bets[moves][card])) == pytest.approx(0)
    assert GAMES["exploitability"](lambda card, moves: (0.5, 0.5)) == pytest.approx(11 / 24)  # as OpenSpiel has it


def test_lost_games_of_tic_tac_toe_are_counted_over_all_replies():
    after, free, worth, games_lost = (GAMES[name] for name in ("after", "free", "worth", "games_lost"))
    empty = (0,) * 9

    def perfect(board):
        return min(free(board), key=lambda cell: worth(after(board, cell)))

    assert worth(empty) == 0
    for begins in (True, False):
        assert games_lost(perfect, empty, begins, False)[0] == 0
        assert games_lost(lambda board: free(board)[0], empty, begins, True)[0] > 0
