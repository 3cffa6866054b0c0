"""The recipes for robot simulators, on stand-ins that have the interfaces and the habits of their packages."""

import atexit
import contextlib
import dataclasses
import functools
import math
import sys
from types import ModuleType, SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from helpers import checked, cli, sabotage, small, train
from simulators import Rover

from longrein import processes
from longrein.assembly.components import make_env
from longrein.envs import instances
from longrein.store import tensor_files

STEP_SECONDS = 0.005 * 4


def task_config():
    sim = SimpleNamespace(dt=0.005, mujoco=SimpleNamespace(timestep=0.005))
    rewards = {"track": SimpleNamespace(weight=1.0, limits=(0, 1))}
    switches = {"compute_final_obs": False, "auto_reset": True, "is_finite_horizon": False, "seed": None}
    return SimpleNamespace(
        sim=sim, scene=SimpleNamespace(num_envs=1), decimation=4, episode_length_s=0.1, rewards=rewards, **switches
    )


class IsaacEnv(Rover, gymnasium.Env):
    def __init__(self, cfg):
        assert sys.modules["isaaclab.app"].running
        length = math.ceil(cfg.episode_length_s / STEP_SECONDS)
        super().__init__(cfg.scene.num_envs, "one_open", cfg.compute_final_obs, length=length)
        self.cfg = cfg


@dataclasses.dataclass
class MjBox:
    shape: tuple
    dtype: str = "float32"
    low: float = -math.inf
    high: float = math.inf


class MjlabEnv(Rover):
    single_observation_space = SimpleNamespace(spaces={"policy": MjBox((4,)), "critic": MjBox((7,))})
    single_action_space = MjBox((2,))

    def __init__(self, cfg, device):
        super().__init__(cfg.scene.num_envs, gives_last=False, length=math.ceil(cfg.episode_length_s / STEP_SECONDS))
        self.cfg, self.is_stepping = cfg, False

    def reset(self, *, seed=None, env_ids=None):
        if env_ids is None:
            return super().reset(seed=seed)
        self.restart(env_ids)
        return self.show(), self.info

    def step(self, action):
        assert self.time.max() < self.length, "must be reset before the next step"
        self.info["log"], self.is_stepping = {"Metrics/speed": self.speed.abs().mean()}, True
        result, self.is_stepping = super().step(action), False
        return result

    def restart(self, rows):
        if self.cfg.auto_reset or not self.is_stepping:
            super().restart(rows)


class ManiSkillEnv(Rover, gymnasium.Env):
    backends = ()

    def __init__(self, num_envs, sim_backend="auto", obs_mode=None, reconfiguration_freq=1):
        super().__init__(num_envs)
        ManiSkillEnv.backends += (sim_backend,)
        assert obs_mode == "state" and not reconfiguration_freq


class ManiSkillVectorEnv(gymnasium.vector.VectorEnv):
    """It gives the whole batch's last observations and last info, but only at a step that ends an episode."""

    def __init__(self, env, ignore_terminations=False):
        self._env, self.metadata = env.unwrapped, {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self._env.length, self.num_envs = env.spec.max_episode_steps, self._env.num_envs
        self.single_observation_space, self.single_action_space = (
            Rover.single_observation_space["policy"],
            Rover.single_action_space,
        )

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed=seed)[0]["policy"], {}

    def step(self, actions):
        observation, reward, terminated, truncated, own = self._env.step(actions)
        info, ended = {"success": torch.zeros_like(truncated)}, terminated | truncated
        if ended.any():
            info |= {"final_observation": own["final_obs"]["policy"], "final_info": {"success": truncated.clone()}}
            info |= {"_final_observation": ended, "_final_info": ended}
        return observation["policy"], reward, terminated, truncated, info

    def close_extras(self):
        self._env.close()


@pytest.fixture
def packages(monkeypatch):
    @contextlib.contextmanager
    def launch_simulation(config):
        sys.modules["isaaclab.app"].running = True
        try:
            yield
        except SystemExit as ending:  # The real one ends the process here.
            sys.modules["isaaclab.app"].status = ending.code
        sys.modules["isaaclab.app"].running = False

    def parse_env_cfg(task, num_envs, overrides):
        config = task_config()
        config.scene.num_envs, config.overrides = num_envs, overrides
        return config

    contents = {
        **{name: {} for name in ("isaaclab", "isaaclab_tasks", "mjlab", "mjlab.tasks", "mani_skill.envs")},
        "isaaclab.app": {"launch_simulation": launch_simulation, "running": False},
        "isaaclab_tasks.utils": {"parse_env_cfg": parse_env_cfg},
        "mjlab.envs": {"ManagerBasedRlEnv": MjlabEnv},
        "mjlab.tasks.registry": {"list_tasks": lambda: ["Rover"], "load_env_cfg": lambda task: task_config()},
        "mani_skill.vector.wrappers.gymnasium": {"ManiSkillVectorEnv": ManiSkillVectorEnv},
    }
    for name, attributes in contents.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(attributes)
    for task, env in (("Isaac-Rover", IsaacEnv), ("Rover-v1", ManiSkillEnv)):
        spec = gymnasium.envs.registration.EnvSpec(task, env, max_episode_steps=5, disable_env_checker=True)
        monkeypatch.setitem(gymnasium.registry, task, spec)
    at_exit = []
    monkeypatch.setattr(atexit, "register", lambda *call: at_exit.append(functools.partial(*call)))
    monkeypatch.setattr(processes, "_exit_status", 0)
    monkeypatch.setattr(instances, "_made_here", set())
    monkeypatch.setattr(Rover, "made", [])
    monkeypatch.setattr(Rover, "open", 0)
    return at_exit


ENVS = {"isaac_lab": "Isaac-Rover", "mjlab": "Rover", "maniskill": "Rover-v1"}


def on(env, *overrides):
    return [
        *small("td3"),
        f"env={env}",
        f"env.id={ENVS[env]}",
        "tuned=null",
        "eval.episodes=0",
        "eval.every=0",
        *overrides,
    ]


def stored(run):
    storage = tensor_files.load(run.checkpoint_file)["experiment"]["buffer"]["storage"]
    return storage["columns"], storage["observations"][0]


@pytest.mark.parametrize("env", ENVS)
def test_it_is_made_once_stays_on_the_device_and_keeps_the_true_last_observations(env, packages):
    run = train("run", *on(env, "steps=56", "env.max_episode_steps=7", "env.final_observation=info"))
    assert Rover.made == [2] and "Experience stays on the device" in run.log_file.read_text()
    columns, observations = stored(run)
    assert (columns["truncated"] == (columns["time"] == 6)).all() and not columns["terminated"].any()
    before, last = observations["now"][columns["truncated"]], observations["next"]
    np.testing.assert_equal(last[:, 2:], before[:, 2:])  # The command is still that of the episode,
    assert (last[:, :2] != before[:, :2]).all()  # and the speed has moved on.
    logged = {key for row in run.rows() for key in row}
    assert ("episode/success" if env == "maniskill" else "episode/log/Episode_Reward/tracking") in logged


def test_maniskill_is_told_its_back_end_and_its_success_is_that_of_the_last_step(packages):
    summary = train("run", *on("maniskill", "eval.episodes=1")).summary()
    assert summary["eval_success"] == summary["train_success"] == 1 and "auto" not in ManiSkillEnv.backends


@pytest.mark.parametrize("env", ["isaac_lab", "mjlab"])
def test_the_previous_observation_spares_the_simulator_its_last_one(env, packages):
    columns, observations = stored(train("run", *on(env, "steps=50", "env.final_observation=previous")))
    np.testing.assert_equal(observations["next"], observations["now"][columns["truncated"]])


@pytest.mark.parametrize("env", ["isaac_lab", "mjlab"])
def test_kwargs_change_the_tasks_config_and_a_finite_horizon_is_final(env, packages):
    changes = ["env.kwargs.rewards.track.limits=[2,3]", "env.kwargs.is_finite_horizon=true"]
    batched = make_env(checked(on(env, *changes))).make_batched(3, seed=11)
    config = batched._env.cfg
    assert (config.seed, vars(config.rewards["track"])) == (11, {"weight": 1, "limits": (2, 3)})
    batched.reset(seed=0)
    assert [batched.step(torch.zeros(3, 2))[2].all() for _ in range(5)] == [False] * 4 + [True]


def test_isaac_lab_is_not_tried_a_second_time_in_one_process(packages, monkeypatch):
    made_apart = []
    monkeypatch.setattr("longrein.envs.gym_env.WorkerEnvs", lambda *arguments: made_apart.append(arguments[1]))
    recipe = make_env({"env": {"_target_": "longrein.envs.IsaacLab", "id": "Isaac-Rover"}})
    recipe.vector([0, 1]).close()
    recipe.vector([2])
    assert (Rover.made, made_apart, len(packages)) == ([2], [[2]], 1)


def test_isaac_lab_works_out_no_last_observation_by_default(packages):
    assert not make_env(checked(on("isaac_lab"))).make_batched(2, 0)._env.cfg.compute_final_obs


def test_isaac_sim_is_told_the_exit_status(packages):
    assert cli("train", *on("isaac_lab"), *sabotage(14)).code == 143
    packages[0]()
    assert sys.modules["isaaclab.app"].status == 143


def test_a_group_of_unknown_use_does_not_reach_the_actor_unasked(packages, monkeypatch):
    groups = Rover.single_observation_space.spaces
    monkeypatch.setattr(
        IsaacEnv, "single_observation_space", gymnasium.spaces.Dict(groups | {"perception": groups["critic"]})
    )
    said = cli("train", *on("isaac_lab")).err
    assert "has perception, which may be meant only for the critic" in said and "network.actor_inputs=[policy]" in said
    instances._made_here.clear()  # as in a new process
    assert checked(on("isaac_lab", "network.actor_inputs=all"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["env.kwargs.rewards.trak.weight=2"],
            "env.kwargs.rewards.trak is not in the task's config, which has: track.",
        ),
        (["env.id=Rovr"], "mjlab has no task Rovr. It has: Rover."),
        (["env.kwargs.seed=1"], "Leave env.kwargs.seed out."),
        (["env.batched=false"], "always batched"),
    ],
)
def test_a_wrong_setting_is_refused(overrides, message, packages):
    result = cli("train", *on("mjlab"), *overrides)
    assert result.code and message in result.err


@pytest.mark.parametrize("env", ENVS)
def test_a_simulator_that_is_not_installed_is_named(env, monkeypatch):
    for name in ("isaaclab_tasks", "mjlab.tasks", "mani_skill.envs"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "Install it by its own instructions" in cli("train", f"env={env}").err


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize("agent", ["ppo", "td3"])
def test_an_envs_file_picks_settings_that_follow_the_number_of_envs(env, agent, packages):
    config = checked([f"agent={agent}", f"env={env}", f"env.id={ENVS[env]}"])
    count, buffer = config["env"]["num_envs"], config["buffer"]
    if agent == "ppo":
        assert (count, buffer["length"], 24 * count / config["agent"]["batch_size"]) == (4096, 24, 4)
    else:
        assert (count, buffer["train_every"], buffer["updates"]) == (1024, 1024, 2)
