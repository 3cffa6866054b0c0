import pytest
import torch

from longrein.core import schedules
from longrein.core.clock import Clock


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.3", [0.3, 0.3, 0.3]),
        ("constant(2)", [2, 2, 2]),
        ("linear(1, 0)", [1, 0.75, 0]),
        ("linear(1, 0.2, fraction=0.5)", [1, 0.6, 0.2]),
        ("linear(0, 1, steps=250)", [0, 0.1, 0.4]),
        ("polynomial(1, 0, power=2)", [1, 0.5625, 0]),
        ("exponential(16, 1)", [16, 8, 1]),
        ("piecewise((10, 1), (40, 4), (50, 0))", [1, 2.5, 0]),
    ],
)
def test_values_by_hand(text, values):
    assert [schedules.parse(text)(step, 100) for step in (0, 25, 100)] == pytest.approx(values)


@pytest.mark.parametrize(
    "text",
    ["sine(1, 0)", "linear(1)", "linear(1, 0", "exponential(1, 0)", "piecewise((5, 1), (5, 2))", "linear(a, b)"],
)
def test_a_faulty_schedule_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as linear"):
        schedules.parse(text)


def test_a_followed_tensor_moves_with_the_clock_and_with_a_restored_one():
    clock = Clock(100)
    value = clock.follow("linear(1, 0)", torch.device("cpu"))
    clock.advance(25)
    assert value == 0.75
    clock.load_state_dict({"step": 50})
    assert value == 0.5


def test_cosine_by_hand():
    assert [schedules.parse("cosine(5, 1)")(step, 6) for step in (0, 2, 3, 6)] == pytest.approx([5, 4, 3, 1])
