import json
from pathlib import Path

import pytest
from helpers import OFFLINE, agent_of, checked, cli, env_of

from longrein.assembly import schema
from longrein.assembly.configs import resolve
from longrein.config import catalog
from longrein.config.compose import Composer
from longrein.store.user_code import locate


def write(name, text):
    Path("lab", name).parent.mkdir(parents=True, exist_ok=True)
    Path("lab", f"{name}.yaml").write_text(text)


def agent_file(base, body="agent: {}", name="mine"):
    write(f"agent/{name}", f"# @package _global_\ndefaults: [{base}, _self_]\n{body}")


def own(*overrides):
    return resolve(Composer(overrides, [Path("lab")]).compose())


@pytest.mark.parametrize("preset", {agent_of(preset): preset for preset in catalog.options("tuned")}.values())
def test_an_empty_subclass_is_the_stock_agent(preset, experience):
    agent = agent_of(preset)
    env = env_of(preset)
    stock_class = catalog.read("agent", agent)["agent"]["_target_"]
    agent_file(agent, f"agent: {{_target_: {stock_class.replace('longrein.agents.', 'methods.Empty')}}}")
    shared = [*env, "compile=false", *([f"dataset={experience(*env, steps=220)}"] if agent in OFFLINE else [])]
    stock, mine = (own(f"agent={name}", *shared) for name in (agent, "mine"))
    assert mine["groups"]["tuned"] == stock["groups"]["tuned"] == preset
    assert mine | {"groups": 0, "agent": mine["agent"] | {"_target_": stock_class}} == stock | {"groups": 0}


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_and_ends_on_the_same_weights(agent):
    agent_file(agent, f"agent: {{_target_: methods.Empty{agent.upper()}}}")
    shared = ["-cd", "lab", "steps=1040", "eval.episodes=1", "hydra.sweep.dir=both"]
    assert cli("train", "-m", f"agent={agent},mine", *shared).code == 0
    first, second = (json.loads(Path(f"both/{n}/summary.json").read_text()) for n in (0, 1))
    assert first["weights_sha256"] == second["weights_sha256"] and first["updates"] > 0


def test_own_values_win_over_the_preset_and_typed_ones_over_those():
    agent_file("ppo", "steps: 77\nagent: {lr: 0.5}\npreset: {rollout: {length: 3}}")
    agent_file("mine", "agent: {epochs: 1}", name="yours")
    write("env/long", "defaults: [cartpole, _self_]\nmax_episode_steps: 900")
    for env in ("cartpole", "long"):
        config = own("agent=yours", f"env={env}", "agent.epochs=4")
        assert (config["steps"], config["buffer"]["length"], config["groups"]["tuned"]) == (77, 3, "ppo_cartpole")
        assert [config["agent"][key] for key in ("lr", "clip", "epochs")] == [0.5, "linear(0.2, 0)", 4]
    write("tuned/mine_cartpole", "# @package _global_\nagent: {lr: 0.25, epochs: 7}")
    assert [own("agent=yours")["agent"][key] for key in ("lr", "clip", "epochs")] == [0.25, 0.2, 1]
    write("tuned/mine_cartpole", "# @package _global_\ndefaults: [ppo_cartpole, _self_]\nagent: {gae_lambda: 0.1}")
    assert [own("agent=mine")["agent"][key] for key in ("lr", "clip", "gae_lambda")] == [0.5, "linear(0.2, 0)", 0.1]


def test_no_preset_and_a_wrong_one():
    agent_file("ppo")
    for config in (checked(["tuned=null"]), own("agent=mine", "tuned=null")):
        assert (config["agent"]["lr"], config["groups"]["tuned"]) == ("linear(1.0e-3, 0)", None)
    assert "Did you mean tuned=ppo_cartpole" in cli("train", "tuned=ppo_cartpol").err
    assert "2 checked runs" in cli("train", "-m", "tuned=null,ppo_cartpole", "--dry-run").out


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("agent=mine", "Preset: ppo_cartpole"),
        ("tuned=null", "Preset: none.\n"),
        ("agent=mine env=gym env.id=CartPole-v1", "CartPole-v1 has the preset ppo_cartpole: write env=cartpole"),
    ],
)
def test_a_run_says_which_preset_it_took(overrides, said):
    agent_file("ppo")
    assert said in cli("train", "-cd", "lab", *overrides.split(), "steps=8", "buffer.length=1", "eval.episodes=1").err


@pytest.mark.parametrize("group", [group for group in catalog.GROUPS if group not in ("tuned", "sweep")])
def test_every_key_of_a_stock_option_stands_in_its_file(group):
    is_a_list = group in ("hook", "reward_signal")
    for name in catalog.options(group):
        section = Composer([f"{group}=[{name}]" if is_a_list else f"{group}={name}", "tuned=null"]).compose()[group]
        section = section[name] if is_a_list else section
        assert set(section) == {"_target_", *schema.options_of(locate(section._target_))}, name
