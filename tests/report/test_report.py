import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_resumes_exactly, cli, outcome, probe, small, train
from made_up_runs import report, store

import longrein
from longrein.report import curves
from longrein.store.directory import RunDirectory
from longrein.tables import brief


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


def test_stray_files_and_negative_settings():
    store([1, 2], "agent=ppo", "env=pendulum", "agent.initial_log_std=-1")
    store([1, 2], "agent=ppo", "env=pendulum", "agent.initial_log_std=-2")
    Path("runs/study.json").write_text("{}")
    report()
    assert ",-1.0" in Path("out/settings.csv").read_text()
    Path("runs/0/run.json").write_text("[]")
    assert "1 unreadable" in cli("status", "runs").out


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
    for env in ("cartpole", "mountain_car"):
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
    steps, values = curves.aligned([np.array([[0, 10, 20.0], [0, 10, 20]]), np.array([[5, 15.0], [1, 3]])])
    assert (steps.tolist(), values.mean(0).tolist()) == ([5, 10, 15], [3, 6, 9])


def test_smoothing_is_centred_and_keeps_both_ends():
    series = np.array([[0, 10, 20, 30, 40.0], [0, 3, 9, 0, 6]])
    assert curves.smoothed(series, 20)[1].tolist() == [0, 4, 4, 5, 6]


def test_an_unknown_metric_and_someone_elses_files_are_refused():
    store([1])
    assert "agent/loss" in cli("report", "runs", "--metric", "loss").err
    Path("results.csv").write_text("mine")
    assert cli("report", "runs", "--out", ".").code == 2 and Path("results.csv").read_text() == "mine"


def test_the_table_follows_the_metrics_and_the_curves_say_how_they_were_made():
    store([1, 3])
    rows = report("results", "--metric", "agent/loss", "--metric", "eval/return", "--x", "seconds", "--smooth", "2")
    assert [(row["metric"], row["mean"]) for row in rows] == [("agent/loss", "4.0"), ("eval/return", "2.0")]
    points = list(csv.DictReader(Path("out/curves.csv").read_text().splitlines()))
    assert [(row["seconds"], row["mean"]) for row in points[:2]] == [("1.5", "3.25"), ("2.0", "3.75")]
    assert "centred mean over 2 seconds" in Path("out/results.md").read_text()


def test_a_seed_that_evaluated_less_often_is_not_interpolated():
    store([1, 3])
    store([8], "eval.every=0", first_seed=2)
    RunDirectory("runs/2").metrics_file.write_text('{"step": 50, "eval/return": 0}\n{"step": 200, "eval/return": 8}\n')
    assert [(row["steps"], row["mean"]) for row in report("curves")] == [("200.0", "4.0")]
    assert "logged at different intervals" in Path("out/results.md").read_text()


def two_methods():
    for env in ("cartpole", "acrobot"):
        store([0, 2], "agent=ppo", f"env={env}")
        store([1, 2, 6], "agent=dqn", f"env={env}")


def test_names_a_baseline_and_reference_scores():
    two_methods()
    Path("scores.csv").write_text("\ufeffenv, low, high\r\nCartPole-v1, 0, 2\r\nAcrobot-v1, 0, 2\r\n")
    options = [
        "--label",
        "agent=dqn",
        "Ours",
        "--baseline",
        "agent=ppo",
        "--reference",
        "scores.csv",
        "--size",
        "column",
    ]
    assert [row["group"] for row in report("results", *options)] == ["Ours", "agent=ppo"] * 2
    found = {
        name: list(csv.DictReader(Path(f"out/{name}.csv").read_text().splitlines()))
        for name in ("differences", "improvement", "aggregate", "profiles", "settings")
    }
    assert [row["difference"] for row in found["differences"]] == ["2.0"] * 2
    assert [(row["group"], float(row["probability"])) for row in found["improvement"]] == [("Ours", 0.75)]
    assert [float(row["iqm"]) for row in found["aggregate"]] == pytest.approx([1.25, 0.5])
    assert {row["share"] for row in found["profiles"] if row["group"] == "agent=ppo"} == {"1.0", "0.5", "0.0"}
    assert {"agent.lr", "buffer", "steps", "env.num_envs"} <= {row["key"] for row in found["settings"]}
    assert b"/MediaBox [ 0 0 234 " in Path("out/curves.pdf").read_bytes()
    Path("scores.csv").write_text("env,low,high\nCartPole-v1,0,2\n")
    Path("commas.csv").write_text("env,low,high\nCartPole-v1,0,3,234\n")
    for faulty, words in [
        (["--reference", "commas.csv"], "two plain numbers"),
        (["--reference", "scores.csv"], "no row for Acrobot-v1"),
        (["--baseline", "agent=sac"], "agent=ppo; agent=dqn"),
        (["--label", "network=mlp", "All"], "several groups"),
        (["--label", "agent=ppo", "A", "--label", "agent=dqn", "A"], "same name"),
    ]:
        result = cli("report", "runs", *faulty)
        assert result.code == 2 and words in result.err


def test_a_caveat_stands_beside_every_number_that_it_touches():
    two_methods()
    cut, inexact = RunDirectory("runs/0"), RunDirectory("runs/1")
    cut.append_row({"step": 200, "eval/return": 0, "eval/unfinished": 2})
    inexact.write_summary(inexact.summary() | {"exact": False, "inexact_because": ["step 5: threads changed"]})
    both = "evaluations cut at eval.max_steps; not bit-exact"
    assert [row["notes"] for row in report("results", "--baseline", "agent=ppo")] == [both, "", "", ""]
    assert all(both in Path(f"out/{name}.csv").read_text() for name in ("differences", "aggregate", "improvement"))
    assert Path("out/results.tex").read_text().count("dagger") == 2 and "not bit-exact" in cli("status", "runs").out


def test_tuned_values_are_rounded_as_far_as_they_stay_apart():
    for lr in (0.0012520653814999472, 0.00125409, 0.009):
        store([1], f"agent.lr={lr}", "reward_signal.extrinsic.gamma=0.99951234567")
    assert [row["group"] for row in report()] == ["agent.lr=0.001252", "agent.lr=0.001254", "agent.lr=0.009"]
    assert brief("gamma=0.99951234567 runs/0.123456789/x") == "gamma=0.999512 runs/0.123456789/x"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles_whatever_the_names():
    store([-1, -2], "agent=ppo")
    store([1], "agent=dqn")
    report("results", "--label", "agent=dqn", r"[a] \input{x} 5% & $_^~#<|>-- λé")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{out/results}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert r"\input" not in Path("out/results.tex").read_text()


def test_results_as_a_frame():
    store([1, 3], "agent=dqn", "agent.hidden=[4]")
    store([5], "agent=dqn", "agent.lr=0.5", status="failed")
    frame = longrein.results("runs")
    assert list(frame)[:6] == ["run", "state", "seed", "agent.lr", "agent.hidden", "step"] and len(frame) == 6
    final = frame.query("step == 200 and state == 'finished'")
    assert (
        final.groupby("agent.hidden")["eval/return"].mean().to_dict() == {"[4]": 2}
        and frame["agent.lr"].iloc[-1] == 0.5
    )


def test_an_evaluation_at_the_start_adds_a_row_and_changes_nothing_else():
    overrides = [*small("dqn"), *probe("Noise")]
    assert_resumes_exactly(*overrides, "eval.at_start=true", stop=0)
    (summary, (first, *rows)), plain = outcome(RunDirectory("run")), outcome(train("plain", *overrides))
    assert first["step"] == 0 and "eval/return" in first and (summary, rows) == plain


def test_a_last_value_that_was_not_finite_is_not_replaced_by_an_earlier_one():
    store([1, 3])
    RunDirectory("runs/1").append_row({"step": 300, "agent/loss": float("nan")})
    assert [(row["seeds"], row["mean"]) for row in report("results", "--metric", "agent/loss")] == [("1", "3.0")]
