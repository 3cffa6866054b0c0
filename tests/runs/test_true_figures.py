"""Numbers that are easy to get wrong, each against its known value."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, probe, sabotage, small, train
from riddles import PPO, SMALL, riddle
from torch.utils.data import DataLoader

import longrein
from longrein import evaluation, sources
from longrein.core import randomness
from longrein.runs.health import digest
from longrein.store.directory import RunDirectory


def table(name):
    return list(csv.DictReader(Path("report", name).read_text().splitlines()))


@pytest.mark.parametrize(("days", "expected"), [(5, 20), (3, 10), (2, 5)])
def test_evaluation_walks_through_an_envs_list(days, expected):
    assert train("run", *PPO, *riddle("Days", days=days), "eval.episodes=30").summary()["eval_return"] == expected


def test_evaluation_and_collect_play_whole_episodes_of_a_simulator_that_staggers_its_clocks():
    run = train("run", *PPO, *riddle("Staggered"), "env.batched=true", "eval.episodes=40")
    assert run.rows()[-1]["eval/length"] == 50
    assert "4 episodes (200 steps)" in cli("collect", "run", "--episodes", 4, "--out", "data").out


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        (["env.max_episode_steps=40"], 40),
        (["env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:35}]"], 35),
        (["env.max_episode_steps=40", "eval.max_steps=7"], 7),
        ([], 30),
    ],
)
def test_an_envs_own_time_limit_holds_in_evaluation(settings, length, monkeypatch):
    monkeypatch.setattr(evaluation, "_MOST_STEPS", 30)
    summary = train("run", *PPO, *riddle("Steady"), *settings).summary()
    assert summary["eval_return"] == length and ("eval_unfinished" in summary) == (length <= 30)


def lottery(stream):
    return np.mean([np.random.default_rng(seed).normal() for seed in randomness.seeds(0, stream, 2)])


def test_the_best_policy_is_measured_on_other_seeds_than_chose_it():
    summary = train("run", *PPO, *riddle("Lottery"), "steps=96", "eval.every=32").summary()
    assert (summary["eval_return"], summary["best_eval_return"]) == (
        lottery("evaluation"),
        lottery("held-out evaluation"),
    )
    assert f"Return  {summary['best_eval_return']:.2f}" in cli("eval", "run", "--best").out


def test_a_run_that_waited_for_a_return_is_measured_again():
    summary = train("run", *PPO, *riddle("Lottery"), "steps=96", "eval.every=32", "eval.stop_at=-9").summary()
    assert (summary["steps"], summary["eval_return"]) == (32, lottery("held-out evaluation"))


@pytest.mark.parametrize("where", ["list", "object", "array", "cycle", "generator", "class", "nowhere"])
def test_state_that_a_replay_does_not_bring_back_makes_a_resume_inexact(where):
    overrides = [*PPO, *riddle("Curriculum", where=where), "env.reseed_every=4", "steps=64", "log.every=32"]
    assert cli("train", *overrides, *sabotage(32), "hydra.run.dir=run").code == 143
    summary = train("run", *overrides).summary()
    assert summary["exact"] is (where == "nowhere")
    assert all("Curriculum." in cause for cause in summary["inexact_because"])


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_signals_reward_is_the_mean_over_all_batches_of_a_log_entry(agent):
    signal = ["reward_signal.count._target_=riddles.Counting", "reward_signal.count.strength=0.5"]
    (row,) = train("run", *small(agent, steps=200), *signal, "log.every=200", "eval.every=0").rows()
    mean = (1 + {"ppo": 10, "dqn": 46}[agent]) / 2
    assert (row["reward_signal/count/reward"], row["reward_signal/count/scaled_reward"]) == (mean, mean / 2)


def assert_marked(run, note):
    assert cli("report", run, "--out", "report").code == 0
    assert note in table("results.csv")[0]["notes"] and note in table("runs.csv")[0]["notes"]
    assert note in cli("status", run).out and note in cli("eval", run).out and note in cli("resume", run).out
    assert note in longrein.results(run)["notes"][0] and note in Path("report/results.tex").read_text()


def test_an_agent_that_was_never_updated_is_marked():
    train("run", *small("dqn", steps=10))
    assert_marked("run", "never updated")


@pytest.mark.parametrize(
    "use",
    [
        [*small("bc"), "dataset=data"],
        [*small("dqn"), "buffer.demonstrations=data"],
        [*small("ppo"), "reward_signal=[gail]", "reward_signal.gail.dataset=data"],
    ],
)
def test_a_dataset_of_another_env_is_marked(use):
    train("data", *small("dqn", steps=30), *riddle("Lottery", pay=2))
    train("run", *use, *riddle("Lottery", pay=3))
    assert_marked("run", "dataset of another env")


@pytest.mark.parametrize("dead", [[*riddle("Steady"), "env.max_episode_steps=3"], riddle("Lottery")])
def test_an_env_on_which_nobody_learns_raises_no_score(dead):
    for seed in range(3):
        train(f"runs/dead{seed}", *PPO, *dead, f"seed={seed}", "eval.episodes=10")
        live = train(f"runs/live{seed}", *PPO, *riddle("Days", days=1), f"seed={seed}", "eval.at_start=true")
        live.write_summary(live.summary() | {"eval_return": 9.0})
        live.append_row({"step": 33, "eval/return": 9.0, "eval/return_std": 0.0})
    assert "Every run scores 0 on" in " ".join(cli("report", "runs", "--out", "report").out.split())
    assert float(table("aggregate.csv")[0]["iqm"]) == pytest.approx(0.5)


@pytest.mark.parametrize("given", [["init=pre/${seed}"], ["+stage=pre/${seed}", "init=${stage}"]])
def test_a_value_that_follows_the_seed_does_not_split_a_group(given):
    overrides = ["-m", *PPO, *riddle("Lottery"), "seed=0,1"]
    assert cli("train", *overrides, "hydra.sweep.dir=pre").code == 0
    assert cli("train", *overrides, *given, "env.kwargs.pay=${seed}", "hydra.sweep.dir=runs").code == 0
    assert cli("report", "runs", "--out", "report").code == 0
    assert [row["seeds"] for row in table("results.csv")] == ["2"]


@pytest.mark.parametrize("reads", ["[action]", "[action,reward]"])
def test_a_loaded_policy_that_reads_the_reward_must_be_given_it(reads):
    train("run", *PPO, "network.memory=gru", f"network.memory_inputs={reads}")
    policy, shown = longrein.load("run"), np.zeros(4, np.float32)
    assert policy.act(shown) in (0, 1) and policy.act(shown, 1.0) in (0, 1)
    if "reward" in reads:
        with pytest.raises(longrein.LongreinError, match="reads the last reward"):
            policy.act(shown)
    else:
        assert policy.act(shown) in (0, 1)


def test_a_refused_observation_leaves_a_loaded_policys_memory_as_it_was():
    train("run", *PPO, *probe("Noise", action="continuous"), "network.memory=gru")
    plain, upset = longrein.load("run"), longrein.load("run")
    for shown in np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3):
        with pytest.raises(longrein.LongreinError, match="not finite"):
            upset.act(shown * np.nan, 1.0)
        assert np.array_equal(upset.act(shown, 1.0), plain.act(shown, 1.0))


OWN_LOOP = [*small("dqn", "prioritized"), "reward_signal=[extrinsic,rnd]", "agent.normalize_observations=true"]


@pytest.mark.parametrize("exploration", ["epsilon_greedy", "noisy_net"])
def test_the_manuals_own_loop_ends_on_the_weights_of_a_run(exploration):
    parts = longrein.build([*OWN_LOOP, f"exploration={exploration}"])
    for batch in DataLoader(sources.ExperienceDataset(parts.source, parts.buffer, parts.signals), batch_size=None):
        parts.agent.update(batch)
    run = train("run", *OWN_LOOP, f"exploration={exploration}")
    assert digest(parts.agent.learned_tensors()) == run.summary()["weights_sha256"]


def test_priorities_that_nobody_sets_are_an_error():
    parts = longrein.build([*OWN_LOOP, "steps=600"])
    with pytest.raises(longrein.LongreinError, match="gets no TD errors"):
        list(sources.ExperienceDataset(parts.source, parts.buffer, parts.signals))


def test_a_wrapper_can_read_the_time_limit():
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.TimeAwareObservation,normalize_time:true}]"
    source = longrein.build([*SMALL, "agent=td3", "env=pendulum", "env.max_episode_steps=4", wrapper]).source
    assert sources.run_episode(source).next_observation[:, -1].tolist() == [0.25, 0.5, 0.75, 1]


def cancel_now():
    RunDirectory("run").cancel_file.touch()


def test_a_cancellation_during_the_last_evaluation_stops_the_run_and_not_its_resume(monkeypatch):
    play = evaluation.Evaluation.on
    with monkeypatch.context() as patch:
        patch.setattr("longrein.runs.agreement._SECONDS", 0)
        patch.setattr(evaluation.Evaluation, "on", lambda *arguments: cancel_now() or play(*arguments))
        assert cli("train", *PPO, "hydra.run.dir=run").code == 143
    RunDirectory("run").cancel_file.touch()  # as when the run is killed first
    assert cli("resume", "run").code == 0 and RunDirectory("run").is_finished()


def test_several_ranks_are_refused_for_a_run_of_one_process(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    result = cli("train", *PPO, "hydra.run.dir=run")
    assert result.code == 2 and "torchrun" in result.err and not Path("run").exists()
    with pytest.raises(longrein.ConfigError, match="torchrun"):
        longrein.train(PPO)


@pytest.mark.parametrize("more", [[], ["env.action_mask=true"]])
def test_a_reset_without_a_seed_is_explained(more):
    result = cli("train", *PPO, *riddle("Seedless"), *more)
    assert result.code and "def reset(self, *, seed=None, options=None)" in result.err
