import math

import pytest
import torch
from agreement import WITHOUT_DROPOUT, Learning, assert_compiled_agrees, assert_same_changes
from helpers import AGENTS, COMBINED, apart, assert_resumes_exactly, checked, outcome, probe, small, train

from longrein.compiler import rewrites
from longrein.compiler.compiled import CompiledStep
from longrein.store.directory import RunDirectory

SCHEDULED = "agent.lr=linear(1e-2,1e-3)"
ALL_SIGNALS = "reward_signal=[extrinsic,curiosity,rnd,gail]"
EVERY_AGENT = (*AGENTS, *COMBINED)


@pytest.fixture
def comparable(setting):
    """The settings under which an agent's compiled and eager runs are compared."""
    return lambda agent: [*setting(agent, steps=60), SCHEDULED, *WITHOUT_DROPOUT.get(agent, ())]


@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_a_traced_agent_learns_what_an_eager_one_does(agent, comparable, traces, notices):
    overrides = comparable(agent)
    notices.clear()
    assert_compiled_agrees(*overrides)
    assert traces and not notices
    if agent not in ("reinforce", "vpg"):  # Their batches come in a few lengths.
        assert len(traces) == len(set(traces)), "a step was traced again"


@pytest.mark.slow
@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_that_comparison_notices_a_rate_that_is_one_percent_off_and_an_untrained_agent(agent, comparable, traces):
    config = checked(comparable(agent))
    eager = Learning(config)
    mistakes = [{"lr": "linear(1.01e-2, 1.01e-3)"}, {"lr": "linear(0.99e-2, 0.99e-3)"}, {"lr": 0.0}]
    if "critic_lr" in config["agent"]:
        mistakes.append({"critic_lr": 1.01 * config["agent"]["baseline_lr"] if agent == "vpg" else mistakes[0]["lr"]})
    for mistake in mistakes:
        compiled = Learning(config | {"compile": True, "agent": config["agent"] | mistake})
        with pytest.raises(AssertionError, match="the change differs"):
            assert_same_changes(compiled, eager)


@pytest.mark.parametrize("extra", ["exploration=noisy_net", "exploration=parameter_noise"])
def test_traced_steps_see_noisy_layers_and_priorities(extra, traces, notices):
    overrides = [*small("dqn", "prioritized", 60), *probe("Noise"), "buffer.n_step=3", "agent.double=true", extra]
    assert_compiled_agrees(*overrides)
    assert not notices


@pytest.mark.parametrize("network", ["network=mlp exploration=noisy_net", "network=residual", "network=normalized"])
def test_traced_batch_norms_learn_what_eager_ones_do(network, setting, traces):
    overrides = [*setting("dqn", steps=60), SCHEDULED, "agent.hidden=[8,6]", "agent.activation=tanh"]
    assert_compiled_agrees(*overrides, *network.split(), "network.norm=batch")


def test_traced_signals_learn_what_eager_ones_do(setting, experience, traces, notices):
    demonstrations = experience(*probe("Noise", action="discrete"))
    overrides = [*setting("ppo", steps=40), ALL_SIGNALS, f"reward_signal.gail.dataset={demonstrations}"]
    notices.clear()
    assert_compiled_agrees(*overrides, "reward_signal.gail.bottleneck=true")
    assert not notices


@pytest.mark.slow
def test_compiled_runs_agree_with_eager_ones_and_resume_exactly():
    overrides = [*small("ppo"), *probe("Noise"), SCHEDULED, "compile=true"]
    assert_compiled_agrees(*overrides)
    assert_resumes_exactly(*overrides, stop=50)
    assert RunDirectory("run").record()["versions"]["compile"] is True


def test_without_a_compiler_a_run_says_so_and_goes_on(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    assert apart("train", *setting("dqn"), "compile=true", "hydra.run.dir=run", log="log") == 0
    assert "Running eagerly" in (tmp_path / "log").read_text()
    assert outcome(RunDirectory("run")) == outcome(train("eager", *setting("dqn")))


@pytest.mark.slow
def test_the_quicker_forms_compute_the_same(monkeypatch):
    monkeypatch.setattr(rewrites, "processor", lambda: "AMD")
    generator = torch.Generator().manual_seed(0)
    x = torch.cat([torch.linspace(-12, 12, 20_001), torch.tensor([0, 1e-20, math.inf, -math.inf, math.nan])])
    thin, wide, batch = (torch.randn(shape, generator=generator) for shape in [(32, 4), (130, 128), (2, 128, 128)])
    tall = torch.randn(2, 600, 64, generator=generator)

    def step(x, thin, wide, batch, tall):
        fused = torch.addmm(thin[:, 0], thin, thin.T), thin.T @ thin, wide[:32].T @ thin
        biased = torch.addmm(wide[0, :32], wide[:32], wide[32:64].T)
        turned = torch.addmm(thin[0], tall[0], wide[:4, :64].T), tall.mT @ tall[..., -5:].flip(1)
        return x.tanh(), *fused, biased, *turned, wide @ wide.T, batch @ batch.mT

    tanh, *products = CompiledStep(step)(x, thin, wide, batch, tall)
    exact, *expected = step(*(each.double() for each in (x, thin, wide, batch, tall)))
    torch.testing.assert_close(tanh.double(), exact, atol=0, rtol=6e-7, equal_nan=True)
    assert tanh[:-1].abs().max() == 1
    torch.testing.assert_close(products, expected, atol=1e-4, rtol=1e-5, check_dtype=False)


@pytest.mark.slow
def test_compiled_batch_norm_is_pytorchs_in_both_modes():
    generator = torch.Generator().manual_seed(0)
    x, slope = (torch.randn(24, 20, generator=generator) for _ in range(2))
    x = x * torch.linspace(0, 3, 20) + 5  # The first column is constant.
    weight, bias, mean, variance = torch.rand(4, 20, generator=generator) + 0.5

    def step(x, slope, weight, bias, mean, variance):
        inputs, usual, found = (
            [each.clone().requires_grad_() for each in (x, weight, bias)],
            [mean.clone(), variance.clone()],
            [],
        )
        for training in (True, False):
            output = torch.nn.functional.batch_norm(inputs[0], *usual, *inputs[1:], training, momentum=0.3, eps=1e-3)
            found += [output.detach(), *torch.autograd.grad((output * slope).sum(), inputs)]
        return *found, *usual

    arguments = x, slope, weight, bias, mean, variance
    expected = step(*(each.double() for each in arguments))
    torch.testing.assert_close(CompiledStep(step)(*arguments), expected, atol=1e-4, rtol=1e-4, check_dtype=False)
