from pathlib import Path

from longrein.report import drawing, studies
from longrein.store.study_record import StudyRecord, Trial


def test_each_trial_lies_at_its_value_on_the_scale_that_was_searched(monkeypatch):
    space = {"lr": "tag(log,interval(1e-4,1e-2))", "clip": "interval(0.1,0.3)", "width": "choice(8,16,512)"}
    points = [(1e-4, 0.3, 512), (1e-3, 0.1, 8), (1e-2, 0.2, 16)]
    record = StudyRecord({}, "eval/return", "maximize", [0], space, {"rungs": [], "quotas": []})
    for number, (point, value) in enumerate(zip(points, [5.0, 9.0, 7.0], strict=True)):
        record.trials.append(Trial(number, number, dict(zip(space, point, strict=True)), [], "finished", [value]))
    drawn, render = [], drawing.rendered
    monkeypatch.setattr(drawing, "rendered", lambda figure, name: drawn.extend(figure.axes) or render(figure, name))

    studies.describe("study", Path("study"), record, "screen")

    assert [axes.get_xscale() for axes in drawn] == ["log", "linear", "linear"]
    assert [axes.lines[0].get_xydata().tolist() for axes in drawn] == [
        [[1e-3, 9], [1e-2, 7], [1e-4, 5]],
        [[0.1, 9], [0.2, 7], [0.3, 5]],
        [[0, 9], [1, 7], [2, 5]],
    ]
    assert [label.get_text() for label in drawn[2].get_xticklabels()] == ["8", "16", "512"]
    assert [axes.lines[1].get_xydata().tolist() for axes in drawn] == [[[1e-3, 9]], [[0.1, 9]], [[0, 9]]]
