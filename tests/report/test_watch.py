from pathlib import Path

import pytest
from helpers import cli
from made_up_runs import store

from longrein.status.dashboard import _Series
from longrein.store.directory import RunDirectory


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (200, 50), (50, 14)])
def test_a_screen_fits_its_terminal_and_puts_trouble_first(columns, lines, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", str(lines))
    store([1, 3] * 15, "agent=ppo")
    store([7], "agent=ppo", "agent.epochs=3", status="failed")
    result = cli("watch", "runs", "--metric", "agent/loss")
    shown = result.out.splitlines()
    assert len(shown) < lines and max(map(len, shown)) <= columns
    assert "30 finished, 1 failed" in shown[0] and "(30 seeds)" in result.out
    first = shown[next(index for index, line in enumerate(shown) if line.startswith("Run")) + 1]
    assert first.split()[:2] == ["30", "failed"] and any("\u2800" < sign <= "\u28ff" for sign in result.out)


def test_a_users_text_stays_text():
    store([1], "agent=ppo", status="failed")
    RunDirectory("runs/0").mark("failed", "[bold]\x1b[2Jx")
    assert "[bold]" in (out := cli("watch", "runs").out) and "\x1b" not in out


def test_a_curve_follows_new_rows_half_written_ones_and_a_rollback():
    series, rows = (
        _Series(file := Path("metrics.jsonl"), "a"),
        ['{"step": 1, "b/a": 9, "a": 2}\n', '{"step": 2, "a": -1e-05}\n'],
    )
    for content, expected in (
        (rows[0] + rows[1][:-4], [[1, 2]]),
        (rows[0] + rows[1] + '{"step": 3, "a": null}\n', [[1, 2], [2, -1e-5]]),
        (rows[0] + '{"step": 2, "a": 5.5}\n', [[1, 2], [2, 5.5]]),
    ):
        file.write_text(content)
        assert series.points().tolist() == expected
