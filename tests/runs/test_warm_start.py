import re
import shutil
import sys

import pytest
import torch
from helpers import AGENTS, cli, outcome, probe, sabotage, train, weights

import longrein

CONTINUOUS = probe("Noise", action="continuous")
SHOWN = torch.linspace(-1, 1, 12).view(4, 3)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_takes_its_own_weights_and_nothing_else(agent, setting):
    overrides = [*setting(agent), "agent.normalize_observations=true"]
    overrides += ["reward_signal.extrinsic.normalize=true"] if (reads_rewards := agent not in ("bc", "dt")) else []
    train("old", *overrides)
    old = longrein.store.tensor_files.load(longrein.store.directory.RunDirectory("old").checkpoint_file)["experiment"]
    run, fresh = (longrein.build([*overrides, "seed=5", *own]) for own in (["init=old"], []))
    for name, value in run.agent.learned_tensors().items():
        attribute, _, key = name.partition(".")
        if not attribute.startswith("target") and key != "best_return":
            assert torch.equal(value, old["agent"][attribute][key] if key else old["agent"][attribute]), name
    if hasattr(run.agent, "target_critics"):
        assert torch.equal(weights(run.agent.target_critics), weights(run.agent.critics))
    assert not reads_rewards or torch.equal(run.signals.normalizer.high, old["signals"]["normalizer"]["high"])
    assert (run.clock.step, run.agent.updates, run.agent.rng.random()) == (0, 0, fresh.agent.rng.random())
    assert not any(part.count for part in vars(run.agent).values() if isinstance(part, longrein.networks.Optimizer))


@pytest.mark.parametrize(
    ("old", "new", "listed"),
    [
        ("bc", "ppo", "policy.head.\n  Left as new: policy.distribution, critic."),
        ("bc", "sac", "policy.head.\n  Left as new: critics, log_temperature."),
        ("td3_bc", "td3", "policy.head, critics.\n"),
        ("iql", "sac", "policy.head, critics.\n  Left as new: log_temperature."),
        ("sac", "td3", "policy.head, critics."),
    ],
)
def test_between_agents_it_takes_what_fits_and_acts_the_same(old, new, listed, setting):
    train("old", *setting(old, CONTINUOUS), "agent.lr=1e-2")
    overrides = [*setting(new, CONTINUOUS), "init=old", "agent.activation=relu"]
    assert listed in re.sub(r"  Adapted.*\n", "", cli("train", *overrides, "steps=20").err)
    teacher, student = longrein.load("old").network, longrein.build(overrides).agent
    with torch.no_grad():
        taught, learned = (policy(SHOWN).clamp(-1, 1) for policy in (teacher, student.policy))
    if {old, new} <= {"td3_bc", "td3", "sac"}:
        torch.testing.assert_close(learned, taught)
    else:  # Only one of the two squashes its actions, so the last layer is fitted.
        assert (learned - taught).norm() <= 0.05 * taught.norm()
    if old in ("td3_bc", "iql"):  # Its normalisation is folded into the critics too.
        same = longrein.build([*overrides, "agent.normalize_observations=true"]).agent
        torch.testing.assert_close(
            *(each.critics(each.policy.encoder(SHOWN), SHOWN[:, :1]) for each in (student, same))
        )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("env.kwargs.observation=double", "policy.head.layers.1, critic.layers.1, policy.distribution"),
        ("env.kwargs.action=matrix", "Left as new: policy.head.layers.1, policy.distribution."),
        ("reward_signal=[rnd]", "Left as new: critic.layers.1."),
        ("agent.initial_log_std=-2", "Left as new: policy.distribution."),
        ("agent.activation=relu", "Set agent.activation=tanh"),
        ("agent.normalize_observations=false", "Adapted, so that they mean the same: policy.head.layers.0"),
    ],
)
def test_this_runs_env_and_settings_hold(change, said, setting):
    train("old", *setting("ppo", CONTINUOUS), "steps=20")
    result = cli("train", *setting("ppo", CONTINUOUS), "steps=20", "init=old", change)
    assert result.code == 0 and all(part in result.err for part in said.split(", "))


@pytest.mark.parametrize("sweep", [[], ["-m"], ["--dry-run"]])
@pytest.mark.parametrize(
    ("change", "message"), [("agent.hidden=[9]", "Set agent.hidden=[8]"), ("init=absent", "no run.json")]
)
def test_nothing_fitting_is_a_refusal(sweep, change, message, setting, tmp_path):
    train("old", *setting("sac"), "steps=20")
    result = cli("train", *sweep, *setting("sac"), "init=old", change, "hydra.run.dir=new")
    assert result.code == 2 and message in result.err and not (tmp_path / "new").exists()


def test_the_new_run_never_needs_the_old_one_again(setting):
    train("old", *setting("td3_bc"))
    overrides = [*setting("td3"), "init=old"]
    whole = train("whole", *overrides)
    assert cli("train", *overrides, *sabotage(49), "hydra.run.dir=run").code == 143
    shutil.rmtree("old")
    assert outcome(train("run", *overrides)) == outcome(whole)
    assert cli("eval", "run").code == cli("resume", "run", "steps=140").code == 0


@pytest.mark.parametrize(("old", "new"), [(0, 0.1), (0.1, 0)])
def test_dropout_does_not_hide_the_layers(old, new, setting):
    overrides = [*setting("sac"), "steps=40"]
    train("old", *overrides, f"network.dropout={old}")
    first, second = (
        longrein.build([*overrides, "init=old", f"network.dropout={p}", "seed=1"]).agent for p in (old, new)
    )
    with torch.no_grad():
        torch.testing.assert_close(
            *((each.policy(SHOWN), each.critics(SHOWN, SHOWN[:, :1])) for each in (first, second))
        )


def test_an_old_run_whose_agent_class_is_gone_still_gives_its_weights(setting, tmp_path, monkeypatch):
    file = tmp_path / "soon_gone.py"
    file.write_text("from longrein.agents import PPO\nclass Mine(PPO): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    old = train("old", *setting("ppo"), "agent._target_=soon_gone.Mine")
    file.unlink()
    del sys.modules["soon_gone"]
    new = longrein.build([*setting("ppo"), "seed=5", "init=old"]).agent
    saved = longrein.store.tensor_files.load(old.checkpoint_file)["experiment"]["agent"]
    assert all(torch.equal(value, saved["critic"][key]) for key, value in new.critic.state_dict().items())


def test_iql_keeps_the_spread_that_ppo_learned(setting):
    train("old", *setting("ppo", CONTINUOUS), "agent.initial_log_std=-2")
    new = longrein.build([*setting("iql", CONTINUOUS), "init=old"]).agent
    assert torch.equal(new.policy.distribution.log_std, longrein.load("old").network.distribution.log_std)
