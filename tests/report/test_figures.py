from pathlib import Path

import pytest
from helpers import cli
from made_up_runs import report, store
from matplotlib.figure import Figure


@pytest.fixture
def figures(monkeypatch):
    """The figures that a report has saved. The curves are the first."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (saved.append(figure), save(figure, *a, **k)))
    return saved


def band(figure):
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_names_of_ones_own_with_mathematics_where_it_is_asked_for(figures):
    store([1, 2], "agent=ppo")
    names = ["--env-label", "CartPole-v1", "Pole $x^2$", "--x-label", r"Cost in \$", "--y-label", r"$\sum r_t$"]
    assert report("results", *names, "--math")[0]["env"] == "Pole $x^2$"
    axes = figures[0].axes[0]
    assert (axes.get_title(), axes.get_xlabel(), axes.get_ylabel()) == ("Pole $x^2$", r"Cost in \$", r"$\sum r_t$")
    assert "Pole $x^2$" in Path("out/results.tex").read_text()
    figures.clear()
    report("results", *names[:3])
    assert figures[0].axes[0].get_title() == r"Pole \$x^2\$" and "$x^2$" not in Path("out/results.tex").read_text()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--math", "--x-label", r"$\nosuch$"], "cannot set"),
        (["--math", "--x-label", "5$"], "without its partner"),
        (["--math"], "no effect"),
        (["--env-label", "Pole", "x"], "The envs: CartPole-v1"),
        (["--bounds", "0", "1.5"], "outside --bounds"),
    ],
)
def test_a_label_or_a_bound_that_does_not_fit_is_refused(options, said):
    store([1, 2], "agent=ppo")
    assert said in cli("report", "runs", *options).err and not Path("runs/report").exists()


@pytest.mark.parametrize(
    ("finals", "options", "limits"),
    [
        ([500, 500, 200], [], (0, 500)),
        ([480, 490, 200], ["--bounds", "0", "500"], (0, 500)),
        ([480, 490, 200], [], (0, 798.9)),
    ],
)
def test_a_band_stays_within_what_is_possible(finals, options, limits, figures):
    store(finals, "agent=ppo")
    last = report("curves", "--band", "interval", *options)[-1]
    assert band(figures[0]) == pytest.approx(limits, abs=0.1) and float(last["ci_high"]) > 790


def test_a_legend_fits_a_column(figures):
    for epochs in range(1, 4):
        store([epochs, 5], "agent=ppo", f"agent.epochs={epochs}")
    labels = [word for n in range(1, 4) for word in ("--label", f"agent.epochs={n}", f"WWW MMM {n} " * 7)]
    report("results", "--size", "column", *labels)
    box = figures[0].legends[0].get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figures[0].bbox.width


def test_unfinished_runs_are_marked_and_in_no_mean(figures):
    store([1, 3], "agent=ppo")
    store([50], "agent=ppo", status="interrupted", first_seed=2)
    assert report("curves", "--unfinished")[-1]["mean"] == "2.0"
    (marked,) = [line for line in figures[0].axes[0].lines if line.get_marker() == "o"]
    assert marked.get_ydata()[-1] == 50 and "1\N{NO-BREAK SPACE}unfinished" in figures[0].legends[0].texts[0].get_text()
