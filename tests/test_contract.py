"""Any two features that can go together train, evaluate and resume bit for bit. `contract.py` has the table."""

import functools
import itertools

import pytest
from contract import CONTINUOUS, DESIGN, DISCRETE, FEATURES, ROWS, RULES, name_of, overrides_of
from helpers import FOR_TEAMS, assert_resumes_in_memory, probe, small, train, trained

from longrein import LongreinError
from longrein.config import catalog
from longrein.exploration import OrnsteinUhlenbeck


@pytest.fixture(autouse=True)
def _any_setting_is_taken(monkeypatch):
    """A row sets each feature, even one that another makes idle. `config/test_effects.py` tests that refusal."""
    monkeypatch.setattr("longrein.assembly.effects.idle_settings", lambda *arguments: ())


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    @functools.cache
    def record(*env):
        def run(*overrides):
            brief = ["steps=40", "log.every=40", "eval.every=0", "eval.episodes=0", "agent.hidden=[4]", "device=cpu"]
            return train(tmp_path_factory.mktemp("recording"), *overrides, *env, *brief).path

        idle = ["exploration=random", "buffer.warmup=1e6", "buffer.capacity=40"]
        for agent, actions in (("dqn", DISCRETE), ("td3", CONTINUOUS)):
            if any(f"env.kwargs.action='{action}'" in env for action in actions):
                return run(f"agent={agent}", *idle)
        teacher = run("agent=a2c", "env.num_envs=1")  # Of the agents that take any action, only bc keeps its steps.
        return run("agent=bc", "hook=[teacher]", f"hook.teacher.run={teacher}", *idle)

    return record


@pytest.mark.parametrize("row", ROWS, ids=name_of)
def test_a_row_resumes_exactly(row, recording, traces, notices):
    overrides = overrides_of(row, recording)
    notices.clear()
    experiment = assert_resumes_in_memory(*overrides, stop=4 if row["data"] == "dataset" else 46)
    assert experiment.agent.updates > 1 and bool(traces) == row["compile"]
    expected = ["RMSprop keeps its state in Python", "was made on another env"]
    assert not [notice for notice in notices if not any(text in notice for text in expected)]


def test_every_pair_that_the_rules_allow_is_in_a_row():
    covered = {pair for row in ROWS for pair in itertools.combinations(row.items(), 2)}
    assert not [pair for pair in DESIGN.pairs() if pair not in covered and DESIGN.completed(dict(pair))]
    assert {setting for pair in covered for setting in pair} == {setting for pair in DESIGN.pairs() for setting in pair}
    assert DESIGN.rows(seed=0) == ROWS


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_rule_leaves_out_only_what_is_refused(rule, recording):
    accepted, violations = [], list(DESIGN.violations(rule))
    for row in violations:
        overrides = overrides_of(row, recording)
        try:
            trained(*overrides)
        except LongreinError:
            continue
        accepted.append(name_of(row))
    assert violations and not accepted


def test_the_table_has_every_stock_option():
    overrides = {item for row in ROWS for item in overrides_of(row, lambda *env: "recording")}
    for group in ("agent", "exploration", "buffer"):
        assert set(FEATURES[group]) == set(catalog.options(group)) - set(FOR_TEAMS)  # `teams/` has a table for those.
    for group in ("network", "reward_signal", "hook"):
        choices = [item.partition("=")[2].strip("[]") for item in overrides if item.startswith(f"{group}=")]
        assert set(catalog.options(group)) <= {name for choice in choices for name in choice.split(",")}


@pytest.mark.slow
def test_state_that_a_checkpoint_leaves_out_is_noticed(monkeypatch):
    overrides = [*small("td3"), *probe("Noise", action="continuous"), "exploration=ou"]
    assert_resumes_in_memory(*overrides)
    monkeypatch.setattr(OrnsteinUhlenbeck, "transient", ("rng",))
    with pytest.raises(AssertionError, match="differs"):
        assert_resumes_in_memory(*overrides)
