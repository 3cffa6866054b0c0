"""The stopped runs of every format act and go on as they did. tests/fixtures/README.md says how they were made."""

import copy
import csv
import functools
import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FOR_TEAMS, cli, contents, leaves, outcome, train

import longrein
from longrein import LongreinError, datasets
from longrein.assembly.building import build
from longrein.assembly.configs import amend
from longrein.assembly.stored import config_of
from longrein.config import catalog
from longrein.core.clock import Clock
from longrein.runs.resuming import Checkpoint
from longrein.store import files, migrations, tensor_files
from longrein.store.directory import RunDirectory

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {
    (str(path.parent.relative_to(FIXTURES)), name): expected
    for path in sorted(FIXTURES.glob("format_*/stopped*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}
RESUMABLE = [run for run, expected in EXPECTED.items() if "next_rows" in expected]
# The releases that stored these runs let rounding error move a bias that a batch norm cancels. Now it is frozen.
BATCH_NORMED = [run for run in RESUMABLE if run[1] in ("sac_networks", "crossq", "xqc")]
CORRECTED_ROWS = json.loads((FIXTURES / "corrected_rules.json").read_text())
# Those releases logged these for the last batch of a log entry alone.
ONCE_OF_ONE_BATCH = re.compile(r"reward_signal/\w+/(scaled_)?reward|agent/value")
STOCK = [run for run in RESUMABLE if not run[1].startswith("own")]


@pytest.fixture
def stored(monkeypatch):
    """Copies a format's runs here. They name each other by the paths at which they were made."""
    monkeypatch.syspath_prepend(FIXTURES / "lab")

    def copied(folder, name):
        shutil.copytree(FIXTURES / folder, ".", dirs_exist_ok=True)
        for path in Path().glob("*/config.yaml"):
            path.write_text(path.read_text().replace("/tmp/stopped", str(Path.cwd())))
        return RunDirectory.open(name)

    return copied


# These get their fixtures when the present format is released.
SINCE_THE_LAST_RELEASED_FORMAT = {"count", "e3b", "noveld", "info", "cost", *FOR_TEAMS}


def test_the_fixtures_cover_every_released_format_and_component():
    assert {Path(folder).parent.name for folder, _ in EXPECTED} == {
        f"format_{number}" for number in range(1, files.FORMAT_VERSION)
    }
    configs = [RunDirectory(FIXTURES / folder / name).config() for folder, name in RESUMABLE]
    assert set(catalog.options("agent")) - SINCE_THE_LAST_RELEASED_FORMAT <= {
        config["groups"]["agent"] for config in configs
    }
    for group in ("exploration", "buffer", "reward_signal", "hook"):
        used = {
            name
            for config in configs
            for name in ([config["groups"][group]] if group in config["groups"] else config[group])
        }
        assert set(catalog.options(group)) - SINCE_THE_LAST_RELEASED_FORMAT <= used


@pytest.mark.parametrize(("folder", "name"), EXPECTED)
def test_a_policy_acts_as_it_did(folder, name, stored):
    policy, rng = longrein.load(stored(folder, name).path), np.random.default_rng(0)
    from fixture_parts import answers

    np.testing.assert_allclose(answers(policy, rng), EXPECTED[folder, name]["actions"], atol=1e-5)


@pytest.mark.parametrize(("folder", "name"), RESUMABLE)
def test_a_run_goes_on_to_the_same_losses(folder, name, stored, monkeypatch):
    # The stored rows come from releases that read schedules at a rollout's last step. That way they test all the rest.
    monkeypatch.setattr(Clock, "_step_for_updates", lambda clock: clock.step)
    run = stored(folder, name)
    before = run.rows()
    result = cli("resume", name)
    assert result.code == 0 and "could not be restored" not in result.err, result.err
    assert run.rows()[: len(before)] == before
    has_frozen_biases = (folder, name) in BATCH_NORMED or run.config()["groups"]["agent"] == "dt"
    next_rows = CORRECTED_ROWS.get(f"{folder}/{name}", EXPECTED[folder, name]["next_rows"])
    for row, expected in zip(outcome(run)[1][len(before) :], next_rows, strict=True):
        expected = {key: value for key, value in expected.items() if not ONCE_OF_ONE_BATCH.fullmatch(key)}
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert not (f"{folder}/{name}" in CORRECTED_ROWS and run.summary()["exact"])
    assert ("no longer trained" in str(run.summary()["inexact_because"])) == has_frozen_biases
    assert longrein.load(name, best=True).evaluate().returns.mean() == pytest.approx(
        run.summary()["best_eval_return"], abs=1e-4
    )


def test_a_stored_run_with_schedules_on_rollouts_is_no_longer_exact(stored):
    run = stored("format_1/stopped", "a2c")
    assert cli("resume", "a2c").code == 0
    assert "the rollout's first step" in str(run.summary()["inexact_because"])


@pytest.mark.parametrize(("folder", "name"), BATCH_NORMED)
def test_freezing_the_biases_of_a_stored_run_changes_nothing_else_in_an_update(folder, name, stored):
    run = stored(folder, name)

    def updated(frozen):
        config = amend(config_of(run), [])
        with closing((experiment := build(config, resuming=True)).source):
            Checkpoint.find(run).restore(experiment)
            critics = experiment.agent.critics
            biases = {key: weight.clone() for key, weight in critics.named_parameters() if not weight.requires_grad}
            if not frozen:
                critics.requires_grad_(True)
            result = experiment.agent.update(experiment.signals.label(experiment.buffer.sample()))
        return result.metrics["critic_loss"], critics.state_dict(), biases

    (loss, state, biases), (old_loss, old_state, _) = updated(frozen=True), updated(frozen=False)
    assert biases and loss == old_loss
    torch.testing.assert_close(state, old_state | biases, atol=0, rtol=0)


@pytest.mark.parametrize(("folder", "name"), RESUMABLE)
def test_loading_and_saving_again_loses_no_entry(folder, name, stored):
    run = stored(folder, name)
    checkpoint, config = Checkpoint.find(run), amend(config_of(run), [])
    before = leaves(copy.deepcopy(checkpoint.content["experiment"]))
    with closing((experiment := build(config)).source):
        checkpoint.restore(experiment)
        tensor_files.save(Path("again.pt"), experiment.state_dict())
    after = leaves(tensor_files.load(Path("again.pt")))
    for place in [place for place in after if place[-3:-1] == (migrations.NOTES, "configured")]:
        part, name = place[:-3], after[place]  # A setting that has not changed is no longer saved.
        owner = functools.reduce(
            lambda at, key: at[key] if isinstance(at, dict) else getattr(at, key), part, experiment
        )
        after[*part, name] = getattr(owner, name)
    for place, value in before.items():
        if migrations.NOTES not in place and not (value is None or (isinstance(value, dict) and not value)):
            np.testing.assert_array_equal(after[place], value, str(place), strict=True)


@pytest.mark.parametrize(("folder", "name"), STOCK)
def test_every_option_that_is_newer_than_a_run_has_a_migration(folder, name, stored):
    config = stored(folder, name).config()
    assert amend(config, []) == config


def entries(state, place=()):
    """The mappings that the constructors lay out, each with its place."""
    if isinstance(state, dict) and not {migrations.NOTES, "sums", "rng", "carried", "values"} & set(place) and state:
        yield place, state
    parts = state.items() if isinstance(state, dict) else enumerate(state) if isinstance(state, list) else ()
    for key, part in parts:
        yield from entries(part, (*place, key))


@pytest.mark.parametrize(("folder", "name"), STOCK)
def test_any_missing_extra_or_misshapen_entry_is_named(folder, name, stored):
    run = stored(folder, name)
    config = amend(config_of(run), ["env.workers=0"])
    checkpoint, count = Checkpoint.find(run), 0
    state = checkpoint.content["experiment"]
    options = {(group,): config[group] for group in ("agent", "exploration", "buffer")}
    options["buffer", "demonstration_buffer"] = config["buffer"]
    for part, group in (("signals", "reward_signal"), ("hooks", "hook")):
        options |= {(part, "by_name", name): section for name, section in config[group].items()}

    def assert_refused(place, key):
        with pytest.raises(LongreinError) as caught:
            experiment.load_state_dict(state)
        assert str(key) in str(caught.value) and str((*place, key)[0]) in str(caught.value), (place, key)

    with closing((experiment := build(config)).source):
        checkpoint.restore(experiment)
        for place, mapping in list(entries(state)):
            if (
                place[:2] in (("source", "observation"), ("source", "alignment"))
                or "state" in place
                or "param_groups" in place
            ):  # made anew at each step, or PyTorch's
                continue
            mapping["stowaway"] = 1
            assert_refused(place, "stowaway")
            del mapping["stowaway"]
            for key, value in list(mapping.items()):
                if key == migrations.NOTES or (key == "generators" and place):
                    continue
                del mapping[key]
                if str(key).lstrip("_") not in options.get(place, ()) or isinstance(value, dict):
                    assert_refused(place, key)  # A setting comes from the config instead.
                if isinstance(value, torch.Tensor) and value.ndim:
                    mapping[key] = value[:1] if len(value) > 1 else value[0]
                    assert_refused(place, key)
                mapping[key], count = value, count + 1
        experiment.load_state_dict(state)
    assert count > 50


@pytest.mark.parametrize("entry", ["source.time", "buffer.storage.columns.reward", "buffer.storage.observations.0.now"])
def test_an_array_is_not_broadcast(entry, stored):
    run = stored("format_1/stopped", "td3")
    checkpoint = tensor_files.load(run.checkpoint_file)
    *parents, last = entry.split(".")
    state = checkpoint["experiment"]
    for key in parents:
        state = state[int(key) if key.isdigit() else key]
    state[last] = state[last][:1]
    tensor_files.save(run.checkpoint_file, checkpoint)
    before, result = contents("td3"), cli("resume", "td3")
    assert result.code == 1 and f"experiment.{entry} is " in result.err and contents("td3") == before


def renamed(agent):
    agent.adam = vars(agent).pop("optimizer")


def reordered(agent):
    """Each layer's bias before its weight. Nothing changes in name or in size."""
    weights = agent.optimizer.param_groups[0]["params"]
    agent.optimizer = longrein.networks.Optimizer(agent.context, [weights[1], weights[0], *weights[2:]], 1e-3)


@pytest.mark.parametrize("folder", [folder for folder, name in EXPECTED if name == "ppo"])
@pytest.mark.parametrize(
    ("change", "message"),
    [(renamed, "agent.adam is missing; experiment.agent.optimizer is stored"), (reordered, "in another order")],
)
def test_a_change_to_an_agent_is_an_error_until_it_has_a_migration(folder, change, message, stored, monkeypatch):
    stored(folder, "ppo")
    constructor = longrein.agents.PPO.__init__

    @functools.wraps(constructor)
    def changed(self, *arguments, **options):
        constructor(self, *arguments, **options)
        change(self)

    monkeypatch.setattr(longrein.agents.PPO, "__init__", changed)
    before, result = contents("ppo"), cli("resume", "ppo")
    assert result.code == 1 and message in result.err and contents("ppo") == before


def test_an_old_run_is_a_dataset_and_groups_with_a_new_seed(stored):
    run = stored("format_1/stopped", "td3")
    assert len(datasets.load(["td3"], longrein.load("td3").spaces)) == 32
    raw = ["agent.normalize_observations=false", "reward_signal.extrinsic.normalize=false"]
    longrein.train([*raw, *run.record()["overrides"], "logger.step=-1", "seed=1", "hydra.run.dir=new"])
    assert cli("resume", "td3").code == cli("report", "td3", "new", "--out", "report").code == 0
    (row,) = csv.DictReader(Path("report/results.csv").read_text().splitlines())
    assert row["seeds"] == "2"


def test_an_added_option_takes_its_old_behaviour_and_not_the_default(stored, monkeypatch):
    run = stored("format_1/stopped", "own_subclass")
    run.config_file.write_text(run.config_file.read_text().replace("  epochs: 2\n", ""))
    monkeypatch.setitem(migrations.ADDED_OPTIONS, "longrein.agents.PPO", {"epochs": 2})
    assert cli("resume", "own_subclass").code == 0 and run.config()["agent"]["epochs"] == 2


def test_an_older_transformer_keeps_its_batch_norm_along_time(setting):
    run = train("run", *setting("dt"), "buffer.length=8", "network.norm=batch")
    tensor_files.save(run.best_policy_file, tensor_files.load(run.policy_file))
    torch.save(torch.load(run.best_policy_file) | {"format_version": 2}, run.best_policy_file)
    windows = torch.randn(1, 1, 3).expand(1, 8, 3)  # Only a norm along time tells equal steps apart.
    new, old = (longrein.load("run", best=best).network.embeddings[1](windows)[0] for best in (False, True))
    assert torch.allclose(new, new[0].expand(8, 8)) and not torch.allclose(old, old[0].expand(8, 8))


@pytest.mark.parametrize("folder", ["format_1/stopped", "format_2/stopped"])
def test_a_fork_takes_its_changed_settings(folder, stored):
    stored(folder, "td3")
    changes = ["agent.tau=0.9", "reward_signal.extrinsic.gamma=0.5", "buffer.batch_size=3"]
    assert (result := cli("fork", "td3", "--out", "fork", *changes)).code == 0, result.err
    run = longrein.open("fork")
    assert (run.agent.tau, run.agent.context.heads.gamma[0], len(run.buffer.sample().reward)) == (0.9, 0.5, 3)
