"""A compiled step gives what its eager form gives, or is not used."""

import pytest
import torch
from torch.nn import functional

from longrein.compiler import cuda_graph, inductor, self_check
from longrein.compiler.compiled import CompiledStep


class Tally:
    def __init__(self):
        self.total = torch.zeros(())

    def stacked(self, x):
        old = self.total.clone()
        self.total.copy_(old + x)
        return torch.stack([old])

    def viewed(self, x):
        old = self.total.clone().view(1).clone().unsqueeze(0)
        self.total.add_(x)
        return old


def totals(step):
    return [result.item() for result in [step(torch.tensor(float(number))) for number in (1, 2, 3)]]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["stacked", "viewed"])
def test_a_copy_of_the_state_keeps_its_old_value(method, notices):
    assert totals(CompiledStep(getattr(Tally(), method))) == [0, 1, 3] and not notices


@pytest.mark.slow
def test_a_step_that_is_compiled_wrongly_runs_eagerly(notices, monkeypatch):
    monkeypatch.setattr(inductor, "separate", torch.clone)  # which Inductor leaves out here
    assert totals(CompiledStep(Tally().stacked)) == [0, 1, 3] and "gives other values" in notices[0]


@pytest.mark.parametrize(("rate", "agrees"), [(0.1 + 1e-8, True), (0.11, False), (0, False)])
def test_the_comparison_sees_the_state_and_leaves_it_alone(rate, agrees):
    weights = torch.full((5,), 100.0)

    def step(rate):
        return lambda inputs: weights.add_(rate * inputs[0]).sum() * 0

    assert self_check.agrees(step(rate), step(0.1), [weights], [torch.ones(5)]) is agrees
    assert weights.tolist() == [100] * 5


@pytest.mark.parametrize("offset", [0, 1])
def test_other_random_numbers_are_no_difference_and_hide_none_elsewhere(offset):
    def step(inputs, skipped=0, offset=0):
        torch.rand(skipped)
        return functional.dropout(inputs[0], 0.5).mean(), inputs[0].sum() + offset

    before = torch.get_rng_state()
    assert self_check.agrees(lambda inputs: step(inputs, 7, offset), step, [], [torch.ones(20)]) is (offset == 0)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_step_with_state_on_another_device_gets_no_cuda_graph(notices, monkeypatch):
    monkeypatch.setattr(cuda_graph, "CudaGraph", None)
    scale, inputs = torch.tensor(2.0), torch.ones(3, device="meta")
    run = cuda_graph.checked_graph(lambda x: [scale.clone(), x * scale], [scale], [inputs])
    scale.fill_(5)
    assert run([inputs], 0)[0] == 5 and "on the CPU" in notices[0]
