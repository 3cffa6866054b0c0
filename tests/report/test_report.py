import csv
import functools
from pathlib import Path

import numpy as np
import pytest
from helpers import checked, cli

from longrein.report import curves
from longrein.store.directory import BLANK_SUMMARY, Origin, RunDirectory


@functools.cache
def config(*overrides):
    return checked(overrides)


def store(finals, *overrides, status="finished", first_seed=0):
    """Runs on disk, one for each final return."""
    for seed, final in enumerate(finals, first_seed):
        run = RunDirectory(f"runs/{len(list(Path('runs').glob('*')))}")
        run.path.mkdir(parents=True)
        run.create(config(*overrides) | {"seed": seed}, Origin([*overrides, f"seed={seed}"], []))
        for step in (1, 2):
            run.append_row({"step": 100 * step, "eval/return": final * (step - 1), "agent/loss": 1.0})
        error = "it <b>broke</b>" if status == "failed" else None
        run.write_summary(BLANK_SUMMARY | {"status": status, "steps": 200, "eval_return": final, "error": error})


def report(name="results", *options):
    result = cli("report", "runs", "--out", "out", *options)
    assert result.code == 0, result.err
    return list(csv.DictReader(Path(f"out/{name}.csv").read_text().splitlines()))


def test_groups_their_numbers_and_what_is_left_out():
    store([1, 2], "agent=td3")
    store([6], "agent=td3", "device=cpu", first_seed=2)
    store([500], "agent=td3", status="failed", first_seed=3)
    store([500], "agent=td3", status="running", first_seed=4)
    store([5], "agent=td3", "exploration=ou")
    store([5], "agent=td3", "exploration=ou")
    usual, other = report()
    assert [usual[key] for key in ("group", "seeds", "unfinished", "mean")] == ["exploration=gaussian", "3", "2", "3.0"]
    assert float(usual["ci_high"]) == pytest.approx(9.5724, abs=1e-4)
    assert [other[key] for key in ("group", "seeds", "ci_low")] == ["exploration=ou", "1", ""]
    page, text = Path("out/report.html").read_text(), Path("out/results.md").read_text()
    assert all(words in text for words in ("3 of 5", "| failed |", "| died |", "It repeats 5"))
    assert "&lt;b&gt;broke" in page and "data:image/png;base64" in page and "http" not in page.split("base64")[0]
    assert Path("out/curves.pdf").read_bytes().startswith(b"%PDF")


def test_a_method_has_one_name_across_envs_whatever_its_presets():
    for env, scale in (("cartpole", 100), ("acrobot", 2)):
        store([scale] * 3, "agent=ppo", f"env={env}")
        store([0.25 * scale] * 3, "agent=dqn", f"env={env}")
    store([1], "agent=a2c", "env=acrobot")
    assert {row["group"]: float(row["iqm"]) for row in report("aggregate")} == pytest.approx(
        {"agent=ppo": 1, "agent=dqn": 0.25}
    )
    assert "on some env: agent=a2c." in Path("out/results.md").read_text()


def test_a_baseline_is_one_method_although_its_presets_differ():
    for env in ("cartpole", "acrobot"):
        store([1, 2], "agent=dqn", f"env={env}")
        store([3, 4], "agent=dqn", f"env={env}", "agent.lr=0.01")
    assert [row["group"] for row in report("aggregate")] == ["agent.lr=preset", "agent.lr=0.01"]


def test_what_was_typed_on_one_env_alone_makes_another_method():
    store([1, 2], "agent=dqn", "env=cartpole", "agent.dueling=true", "steps=5")
    store([1, 2], "agent=dqn", "env=acrobot")
    assert [row["group"] for row in report()] == ["agent.dueling=true", "agent.dueling=false"]
    assert not Path("out/aggregate.csv").exists()


def test_a_failed_arm_keeps_its_row_and_a_damaged_run_is_named():
    store([1], "threads=1")
    store([1], "threads=2", status="failed")
    store([1], first_seed=1)
    RunDirectory("runs/2").config_file.write_text("")
    assert [(row["group"], row["seeds"]) for row in report()] == [("threads=1", "1"), ("threads=2", "0")]
    assert [row["cause"] for row in report("runs")] == ["", "it <b>broke</b>", "Its config.yaml is missing or damaged."]


def test_a_difference_that_nobody_typed_still_splits_a_group():
    store([1, 2], "agent=dqn")
    edited = RunDirectory("runs/1")
    edited.write_config(edited.config() | {"agent": edited.config()["agent"] | {"double": True}})
    assert [row["group"] for row in report()] == ["agent.double=false", "agent.double=true"]


def test_an_envs_arguments_make_it_another_env():
    store([1], "env=pendulum")
    store([2], "env=pendulum", "env.kwargs.g=1.6")
    assert [row["env"] for row in report()] == ["Pendulum-v1", "Pendulum-v1 g=1.6"]


def test_a_users_text_stays_text():
    store([1], "agent=dqn")
    store([2], "agent=dqn", status="failed", first_seed=1)
    Path("runs/1").rename("runs/=cmd|x")
    odd = RunDirectory("runs/0")
    odd.write_config(odd.config() | {"env": odd.config()["env"] | {"id": "<script>$\\nope$"}})
    assert report("runs")[1]["run"] == "'=cmd|x"
    assert "<script>" not in Path("out/report.html").read_text()
    assert "=cmd\\|x" in Path("out/results.md").read_text()


def test_curves_are_averaged_where_all_runs_have_data():
    curve = curves.average(None, [np.array([[0, 10, 20.0], [0, 10, 20]]), np.array([[5, 15.0], [1, 3]])])
    assert (curve.steps.tolist(), curve.mean.value.tolist()) == ([5, 10, 15], [3, 6, 9])


def test_an_unknown_metric_and_someone_elses_files_are_refused():
    store([1])
    assert "agent/loss" in cli("report", "runs", "--metric", "loss").err
    Path("results.csv").write_text("mine")
    assert cli("report", "runs", "--out", ".").code == 2 and Path("results.csv").read_text() == "mine"
