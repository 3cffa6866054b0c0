"""Placement is checked with fake tensors everywhere. The rest needs a GPU."""

import warnings
from dataclasses import replace

import pytest
import torch
from helpers import AGENTS, COMBINED, checked, cli, kind_for, outcome, probe, sabotage, train, trained
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import longrein
from longrein.assembly import components
from longrein.reward_signals import Signals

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
    context = replace(source.agent.context, device=meta, heads=source.signals.heads(meta))
    signals = Signals(
        {name: components.instantiate(values, context) for name, values in config["reward_signal"].items()}
    )
    learner = components.make_agent(config, context)[0]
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


@needs_gpu
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("agent", [*ONLINE, "dt"])
def test_a_gpu_run_resumes_exactly(agent, compile, setting):
    overrides = [*setting(agent), "device=cuda", f"compile={compile}"]
    assert cli("train", *overrides, *sabotage(21), "hydra.run.dir=run").code == 143
    assert outcome(train("run", *overrides)) == outcome(train("whole", *overrides))


@needs_gpu
@pytest.mark.parametrize("agent", ONLINE)
def test_cuda_graphs_learn_what_the_cpu_does(agent, setting):
    found = [trained(*setting(agent), *own).agent.learned_tensors() for own in (["device=cuda", "compile=true"], [])]
    torch.testing.assert_close(*found, check_device=False, atol=1e-3, rtol=1e-2)


@needs_gpu
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_devices(first, second, setting):
    cli("train", *setting("sac"), f"device={first}", *sabotage(49), "hydra.run.dir=run")
    summary = train("run", *setting("sac"), f"device={second}").summary()
    assert summary["status"] == "finished" and "device changed" in summary["inexact_because"][0]


@needs_gpu
def test_an_update_does_not_wait_for_the_gpu(setting):
    run = trained(*setting("sac"), "device=cuda", "compile=true")
    run.agent.metrics()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert run.agent.update(run.signals.label(run.buffer.sample())).metrics
    finally:
        torch.cuda.set_sync_debug_mode("default")
