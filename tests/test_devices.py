"""Placement is checked with fake tensors everywhere. The rest needs a GPU."""

import functools
import re
import warnings
from dataclasses import replace

import gpu_check
import pytest
import torch
from helpers import AGENTS, COMBINED, checked, kind_for, probe, train, trained
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import longrein
from longrein.assembly import components, devices
from longrein.compiler import cuda_graph, inductor
from longrein.compiler.compiled import CompiledStep, holding
from longrein.reward_signals import Signals
from longrein.runs import exactness

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ONLINE = ["ppo", "dqn", "td3", "sac"]


@pytest.mark.parametrize("agent", [*AGENTS, *COMBINED, "ppo gru", "dqn lstm"])
def test_an_update_stays_on_its_device_and_reads_no_value(agent, setting, experience, monkeypatch):
    """A tensor on the meta device has no values, and fake mode refuses to mix it with one on the CPU."""
    agent, *cell = agent.split()
    env = probe("Noise", observation="dict", action=kind_for(agent))
    bonuses = ["reward_signal=[extrinsic,curiosity,rnd,gail]", f"reward_signal.gail.dataset={experience(*env)}"]
    overrides = [*setting(agent, env), "agent.normalize_observations=true", *bonuses * (agent in ONLINE)]
    overrides += [item for kind in cell for item in (f"network.memory={kind}", "network.memory_span=4")]
    source, batch = longrein.build(overrides), None
    while batch is None:
        for step in source.source.collect():
            source.buffer.add(step)
        batch = next(source.buffer.batches(), None)

    meta, config = torch.device("meta"), checked(overrides)
    context = replace(source.agent.context, device=meta)
    signals = Signals(
        {name: components.instantiate(values, context) for name, values in config["reward_signal"].items()}
    )
    learner = components.make_agent(config, replace(context, heads=signals.heads()))[0]
    mask = batch.mask  # Minibatches are drawn on the host, once for each rollout.
    batch = tree_map_only(torch.Tensor, lambda leaf: leaf.to(meta), batch)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: mask if self is batch.mask and batch.fresh else self.item())
    with FakeTensorMode(allow_non_fake_inputs=True):
        for _ in range(2):
            result = learner.update(signals.label(batch))
            signals.update(batch)
    assert {value.device for value in result.metrics.values()} == {meta}


def test_an_operation_that_is_not_deterministic_makes_a_run_inexact(setting, monkeypatch):
    """As PyTorch reports one on a GPU."""
    said = (
        "scatter_add_cuda does not have a deterministic implementation, but you set torch.use_deterministic_algorithms"
    )
    monkeypatch.setattr("longrein.buffers.Replay.reprioritize", lambda *_: warnings.warn(said, stacklevel=1))
    summary = train("run", *setting("dqn")).summary()
    assert not summary["exact"] and "scatter_add_cuda" in summary["inexact_because"][0]


@pytest.mark.slow
def test_the_gpu_check_runs_on_the_cpu(capsys):
    assert gpu_check.main("cpu", "td3") == 0
    assert re.search(
        r"\| td3 \| 0e\+00 \| \de-0\d \| - \| exact \| ok \| \de[-+]0\d \| - \| - \| [\d.]+x \|",
        capsys.readouterr().out,
    )


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_key_deterministic_chooses_a_gpus_kernels(deterministic, monkeypatch):
    monkeypatch.setattr(devices, "_start", lambda device: None)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    backends = torch.backends
    try:
        devices.pick_device("cuda", deterministic)
        assert torch.are_deterministic_algorithms_enabled() == deterministic
        assert backends.cuda.matmul.allow_tf32 == backends.cudnn.benchmark == backends.cuda.flash_sdp_enabled()
        assert backends.cuda.matmul.allow_tf32 != deterministic
    finally:
        devices.choose_kernels(False)
        backends.cudnn.benchmark = backends.cuda.matmul.allow_tf32 = False


def test_giving_up_determinism_is_refused_without_a_gpu_and_makes_a_resume_inexact():
    with pytest.raises(longrein.ConfigError, match="deterministic=false would have no effect"):
        checked(["device=cpu", "deterministic=false"])
    config = checked([])
    context, plain = longrein.build([]).agent.context, {"code": {}, "total": 1}
    fast = plain | {"conditions": exactness.conditions(config | {"deterministic": False}, context)}
    checkpoint = fast | {"experiment": longrein.build([]).state_dict()}
    assert [*exactness.breaks(checkpoint, fast, config)] == [
        "deterministic=false lets the GPU give other bits each time"
    ]


def test_held_arguments_are_copied_into_a_graph_only_when_they_may_have_changed(monkeypatch):
    copied = []
    monkeypatch.setattr(inductor, "compile_step", lambda *_: lambda tensors, same: copied.append(len(tensors) - same))
    step, (one, two) = CompiledStep(lambda *_: None), torch.zeros(2, 3)
    first, second = holding(step, one, one), holding(step, two, two)
    for call in (first, first, second, second, first, functools.partial(step, one, two), first):
        call(one)
    assert copied == [3, 1, 3, 1, 3, 3, 3]


class Recording:
    """Stands in for a CUDA graph. Like one, it runs its program while it is made."""

    fault = None

    def __init__(self, program, inputs):
        self.program, self.inputs = program, inputs
        program(*inputs)
        if self.fault == "error":
            raise RuntimeError("operation not permitted when stream is capturing")

    def run(self, tensors, unchanged):
        results = self.program(*(self.inputs if self.fault == "stale inputs" else tensors))
        return [result + (self.fault == "other results") for result in results]


@pytest.mark.parametrize("fault", [None, "error", "stale inputs", "other results"])
def test_a_graph_is_used_only_if_it_agrees_and_trying_it_leaves_no_trace(fault, monkeypatch, notices):
    monkeypatch.setattr(cuda_graph, "CudaGraph", Recording)
    monkeypatch.setattr(Recording, "fault", fault)
    total, generator = torch.ones(2), torch.get_rng_state()
    run = cuda_graph.checked_graph(lambda x: [total.add_(x + 0 * torch.rand(2)).sum()], [total], [torch.ones(2)])
    assert total.tolist() == [1, 1] and torch.equal(torch.get_rng_state(), generator)
    assert isinstance(getattr(run, "__self__", None), Recording) == (fault is None) == (not notices)
    assert run([torch.tensor([2.0, 3])], 0) == [7]


@needs_gpu
def test_an_update_does_not_wait_for_the_gpu(setting):
    run = trained(*setting("sac"), "device=cuda", "compile=true")
    run.agent.metrics()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert run.agent.update(run.signals.label(run.buffer.sample())).metrics
    finally:
        torch.cuda.set_sync_debug_mode("default")
