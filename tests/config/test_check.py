import shlex
import sys
from pathlib import Path

import pytest
import yaml
from helpers import checked, cli, probe, small, train

from longrein.config import catalog


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("+agent.lrr=1", "Did you mean agent.lr?"),
        ("stpes=5", "Did you mean steps?"),
        ("agent.gamma=0.9", "reward_signal.extrinsic.gamma=0.9"),
        ("gamma=0.9", "reward_signal.extrinsic.gamma=0.9"),
        ("agent.lr=fast", "a number or a schedule"),
        ("agent.hidden=64", "such as [64,64]"),
        ("steps=1.5", "steps=1.5"),
        ("agent=ppoo", "Did you mean agent=ppo?"),
        ("env=frozen_lake env.kwargs.map_name=8x8", "env.kwargs.desc=null"),
        ("env=gym", "env.id has no default"),
        ("env=gym env.id=CartPol-v1", "Did you mean: `CartPole`?"),
        ("env=gym env.id=nowhere:Thing-v0", "No module named 'nowhere'"),
        ("env.kwargs.gravty=1", "gravty"),
        ("reward_signal=[gail]", "reward_signal.gail.dataset=PATH"),
        ("agent=dt", "dataset=PATH"),
        ("agent=dqn dataset=nowhere", "does not exist"),
        ("agent._target_=nowhere.Agent", "cannot be imported"),
        ("seed=0,1", "--multirun"),
        ("seed", "key=value"),
        ("device=cuda:99", "device=auto"),
        ("launcher.wait=false", "launcher=local"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(command, message):
    result = cli("train", *shlex.split(command))
    assert result.code == 2 and message in result.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "agent=ppo buffer=replay exploration=gaussian agent.epochs=0 reward_signal.extrinsic.gamma=1.5",
        "agent=dqn env=pendulum",
        "reward_signal=[]",
        "reward_signal.extrinsic.strength=0",
        "reward_signal.rnd.strength=1",
        "agent=dqn reward_signal=[extrinsic,rnd] reward_signal.rnd.episodic=false",
        "agent=dqn env=atari buffer.capacity=1e10",
        "exploration.random_steps=100",
        "agent=td3 exploration=ou exploration.dt=100",
    ],
)
def test_adding_the_fixes_to_the_command_makes_it_valid(command):
    result = cli("train", *command.split(), "--cfg")
    problems = result.err.splitlines()[1:]
    assert result.code == 2 and problems
    fixes = [fix for line in problems for fix in shlex.split(line.split("Fix: ")[1])]
    assert cli("train", *command.split(), *fixes, "--cfg").code == 0


@pytest.mark.parametrize("agent", ["bc", "dt"])
def test_agents_that_ignore_reward_refuse_a_bonus(agent, setting):
    assert "Fix: 'reward_signal=[extrinsic]'" in cli("train", *setting(agent), "reward_signal=[extrinsic,rnd]").err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    assert "pip install '.[minigrid]'" in cli("train", "env=minigrid").err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("steps=1e6", "steps=1000000"),
        ("steps=1_000_000", "steps=1000000"),
        ("reward_signal=rnd", "reward_signal=[rnd]"),
        ("env=Acrobot-v1", "env=acrobot"),
        ("env=Taxi-v4", "env=gym env.id=Taxi-v4"),
        ("agent.lr=linear(1e-3,0,fraction=0.5)", "agent.lr='linear(1e-3,0,fraction=0.5)'"),
    ],
)
def test_input_as_people_type_it(typed, meant):
    assert checked([typed]) == checked(meant.split())


def test_the_command_line_beats_a_preset_which_beats_the_agent():
    config = checked(["agent=td3", "buffer.batch_size=7", "buffer=prioritized"])
    assert (config["buffer"]["batch_size"], config["reward_signal"]["extrinsic"]["gamma"]) == (7, 0.98)
    assert [config["groups"][name] for name in ("agent", "exploration", "buffer", "env", "logger")] == [
        "td3",
        "gaussian",
        "prioritized",
        "pendulum",
        "none",
    ]


def test_yaml_from_a_windows_editor(tmp_path):
    (tmp_path / "agent").mkdir()
    text = "---\n# Für später\n" + (catalog.CONF / "agent/dqn.yaml").read_text().replace(
        "double: false", "double: true"
    )
    (tmp_path / "agent/mine.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert yaml.safe_load(cli("train", "agent=mine", "--config-dir", ".", "--cfg").out)["agent"]["double"] is True
    assert "  mine " in cli("list", "--config-dir", ".").out


@pytest.mark.parametrize("content", [b"lr: [1", b"- 1", b"\xff\xfe\x00", b"", b"a: 1\na: 2", b"lr: ${nowhere}"])
def test_a_broken_yaml_file_gets_a_message(tmp_path, content):
    (tmp_path / "exploration").mkdir()
    (tmp_path / "exploration/mine.yaml").write_bytes(content)
    assert cli("train", "exploration=mine", "--config-dir", ".").code == 2


def test_home_and_relative_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    train("~/first", *small("dqn"), *probe("Noise"))
    run = train("./second", *small("iql"), *probe("Noise"), "dataset=[~/first,first]")
    assert run.path == tmp_path / "second" and run.config()["dataset"] == [str(tmp_path / "first")] * 2
