"""A value that the user changed either takes effect or is refused."""

from pathlib import Path

import pytest
from helpers import checked, cli, small

import longrein
from longrein.assembly.configs import amend
from longrein.assembly.problems import Refusal
from longrein.store.directory import RunDirectory

RND, GAIL = "reward_signal=[extrinsic,rnd]", "reward_signal=[gail] reward_signal.gail.dataset=DATA"
# The experiment, a setting that is idle in it, and the change that gives that setting an effect.
CASES = [
    ("agent=dt dataset=DATA", "reward_signal.extrinsic.clip=1", "agent=iql"),
    ("agent=dt dataset=DATA", "reward_signal.extrinsic.normalize=true", "agent=iql"),
    ("agent=dt dataset=DATA", "reward_signal.extrinsic.strength=2", "agent=iql"),
    ("agent=bc dataset=DATA", "reward_signal.extrinsic.gamma=0.9", "agent=iql"),
    ("agent=bc dataset=DATA", "buffer.n_step=3", "agent=dqn"),
    (f"agent=ppo {RND}", "reward_signal.rnd.update_every=1000", "agent=dqn"),
    (f"agent=dqn {RND}", "reward_signal.rnd.epochs=2", "agent=ppo"),
    (f"agent=dqn {RND}", "reward_signal.rnd.batch_size=4096", "agent=ppo"),
    (f"agent=ppo {RND}", "reward_signal.rnd.whiten_images=false", "env=gym env.id=worlds:Depth"),
    (f"agent=ppo {GAIL}", "reward_signal.gail.kl_target=9", "reward_signal.gail.bottleneck=true"),
    ("agent=ppo", "agent.initial_log_std=-1", "env=pendulum"),
    ("agent=ppo env=frozen_lake", "agent.normalize_observations=true", "env=cartpole"),
    ("agent=ppo agent.hidden=[]", "agent.activation=relu", "agent.hidden=[4]"),
    ("agent=ppo", "env.images=channels_first", "env=gym env.id=worlds:Market"),
    ("agent=ddpg", "agent.target_noise_clip=0.1", "agent.target_noise=0.1"),
    ("agent=sac agent.critics=1", "agent.actor_value=mean", "agent.critics=2"),
    ("agent=sac", "network.regularize=critics", "network.norm=layer"),
    ("agent=dqn exploration=per_env_epsilon", "exploration.alpha=3", "env.num_envs=4"),
    ("agent=dqn buffer=hindsight env=bit_flipping buffer.goals=0", "buffer.strategy=final", "buffer.goals=1"),
]


@pytest.mark.parametrize(("experiment", "setting", "change"), CASES)
def test_an_idle_setting_is_refused_and_the_same_is_taken_where_it_acts(experiment, setting, change, experience):
    words = ["tuned=null", "env=cartpole", *experiment.replace("DATA", str(experience("env=cartpole"))).split()]
    words += ["env=pendulum"] if {"agent=ddpg", "agent=sac"} & set(words) else []
    with pytest.raises(Refusal) as caught:
        checked([*words, setting])
    key = setting.partition("=")[0]
    assert [problem.cause.split("=")[0] for problem in caught.value.problems if "no effect" in problem.cause] == [key]
    assert checked([*words, setting, *change.split()])


@pytest.mark.parametrize(
    "settings",
    [
        "agent=dqn agent.double=true agent.max_grad_norm=1e9 reward_signal.extrinsic.clip=1e9",
        "agent=dqn exploration=parameter_noise exploration.adapt_every=5000 exploration.target_distance=9",
        "agent=td3 agent.policy_delay=50 agent.tau=0.5 agent.lr=0 buffer.warmup=1e6",
        f"agent=dqn {RND} reward_signal.rnd.update_every=99 reward_signal.rnd.lr=1e-9",
        f"agent=dqn {RND} reward_signal.rnd.strength=0 reward_signal.rnd.lr=0.5",
        f"agent=ppo {RND} reward_signal.rnd.lr='piecewise((5000,0),(6000,1e-3))' reward_signal.rnd.batch_size=64",
        "env=gym env.id=worlds:Depth env.images=channels_last network.encoder=cnn",
        "agent=ppo agent.clip=5 agent.epochs=1 agent.batch_size=64",
    ],
)
def test_a_setting_that_acts_seldom_or_late_is_taken(settings):
    assert checked(["tuned=null", *settings.split()])


def test_the_users_own_file_is_judged_but_a_preset_and_a_stored_config_are_not():
    for group, name in (("agent", "mine"), ("tuned", "mine")):
        Path("lab", group).mkdir(parents=True)
        builds_on = "defaults: [ppo, _self_]\n" if group == "agent" else ""
        Path("lab", group, f"{name}.yaml").write_text(f"# @package _global_\n{builds_on}agent: {{initial_log_std: -1}}")
    assert "agent.initial_log_std=-1.0 would have no effect" in cli("train", "-cd", "lab", "agent=mine", "--cfg").err
    longrein.train(["-cd", "lab", *small("ppo", steps=20), "tuned=mine", "hydra.run.dir=run"])
    assert amend(longrein.load("run").config, [])["agent"]["initial_log_std"] == -1
    assert cli("train", "-cd", "run", "-cn", "config", "--cfg").code == 0


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("network.memory=gru network.memory_size=1000000", "network.memory_size"),
        ("agent=sac agent.critics=1000000000", "agent.critics"),
        ("agent=sac agent.critics=1000000000 network.norm=layer", "agent.critics"),
        (f"{RND} reward_signal.rnd.features=1e12", "reward_signal.rnd.features"),
        ("env.num_envs=1e9", "env.num_envs"),
        ("env.num_envs=100000", "env.num_envs"),
        ("env=gym env.id=worlds:Stack env.num_envs=16000 env.images=none agent.hidden=[1]", "env.num_envs"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_by_its_key(settings, key, monkeypatch):
    monkeypatch.setattr("longrein.assembly.check.memory_here", lambda: 8e9)
    with pytest.raises(Refusal, match=f"{key}=") as caught:
        checked(settings.split())
    assert "buffer.length=0" not in str(caught.value)


def test_a_value_that_a_sweep_shares_need_only_act_on_some_runs():
    sweep = ["train", "-m", *small("ppo", steps=20), "eval.episodes=0", "env=cartpole,pendulum"]
    assert "no effect" in cli(*sweep, "agent.initial_log_std=-1,-2").err
    assert "no effect" in cli(*sweep, "env=cartpole", "seed=0,1", "agent.initial_log_std=-1").err
    assert cli(*sweep, "agent.initial_log_std=-1", "hydra.sweep.dir=sweep").code == 0
    assert [RunDirectory(f"sweep/{run}").config()["agent"]["initial_log_std"] for run in (0, 1)] == [0, -1]


def test_a_reward_that_is_nan_is_reported_as_that_and_not_as_an_idle_setting():
    Path("lab").mkdir()
    Path("lab/broken_signal.py").write_text(
        "from longrein.reward_signals import RewardSignal\n"
        "class Broken(RewardSignal):\n"
        "    def reward(self, batch): return batch.reward * float('nan')\n"
    )
    signal = ["reward_signal.broken._target_=broken_signal.Broken", "reward_signal.broken.gamma=0.9"]
    result = cli("train", "-cd", "lab", *small("ppo"), "env=cartpole", *signal)
    assert result.code and "no effect" not in result.err
    assert "reward_signal/broken/reward became nan" in result.err


def test_a_key_of_a_signal_that_a_run_lacks_says_how_to_compare_with_and_without_it():
    with pytest.raises(Refusal, match=r"not selected.*sweep over reward_signal\.mine\.strength, and include 0"):
        checked(["reward_signal.mine.members=4"])
    with pytest.raises(Refusal, match=r"Did you mean reward_signal\.extrinsic"):
        checked(["reward_signal.extrinsc.gamma=0.9"])
