"""The reference is current, and has an entry for every key, command, metric and public name."""

import ast
import pkgutil
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from helpers import AGENTS, COMBINED, FOR_TEAMS, cli, probe, small, train
from manual import PAGES, ROOT, blocks

import longrein
from longrein.config import catalog
from longrein.store.config_values import flatten

REFERENCE = {page.stem: page.read_text() for page in ROOT.glob("docs/reference/*.md")}
ALL = "".join(REFERENCE.values())


def test_the_generated_parts_are_current():
    result = subprocess.run([sys.executable, ROOT / "docs/generate", "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_option_and_every_key_in_a_stock_file_has_its_entry():
    for group in set(catalog.GROUPS) - {"sweep", "env"}:
        for name in catalog.options(group):
            assert (f"\n## {name}\n" if group == "agent" else f"### `{group}={name}`") in ALL
            values = catalog.read(group, name)
            inner = values.get("agent" if group == "agent" else name)
            for key in (inner if isinstance(inner, dict) else values).keys() - {"_target_", "defaults"}:
                assert re.search(rf"\*\*`{group}\.(\w+\.)?{key}`\*\*", ALL), (group, name, key)
    root = {key: value for key, value in catalog.root().items() if key not in ("defaults", "preset")}
    env = yaml.safe_load((catalog.CONF / "env/_base.yaml").read_text())
    for key in [*flatten(root), *(f"env.{key}" for key in env if key != "_target_")]:
        assert f"**`{key}`**" in ALL, key


def test_every_command_and_flag_has_its_entry():
    sections = dict(re.findall(r"## (\w+)\n(.*?)(?=\n## |\Z)", REFERENCE["commands"], re.DOTALL))
    names = re.findall(r"^    (\w+) ", cli("--help").out, re.MULTILINE)
    assert len(names) > 5 and names == list(sections)
    for name in names:
        for flag in set(re.findall(r"^  (--[\w-]+)", cli(name, "--help").out, re.MULTILINE)):
            assert flag in sections[name], (name, flag)


def experiments(setting, experience):
    """Between them, these log nearly every metric."""
    env, doors = probe("Noise", action="continuous"), ["env=cartpole", "tuned=null", "env.max_episode_steps=5"]
    yield from (setting(agent) for agent in (*AGENTS, *COMBINED, *FOR_TEAMS))
    for name in catalog.options("exploration"):
        acting = [*small("dqn"), *probe("Noise")] if name == "soft_q" else [*small("sac"), *env]
        yield [*acting, f"exploration={name}"]
    signals = ["reward_signal=[extrinsic,rnd,curiosity,gail]", "reward_signal.gail.bottleneck=true"]
    yield [*small("ppo"), *env, *signals, f"reward_signal.gail.dataset={experience(*env)}", "hook=[reward_baseline]"]
    recording = ["reward_signal=[extrinsic,count,e3b,noveld]", "reward_signal.count.strength=linear(0,1)"]
    yield [*small("ppo"), *env, *recording]
    yield [*small("ppo"), "env=hills", "reward_signal=[extrinsic,cost]", "reward_signal.cost.limit=8"]
    yield [*small("bc"), *env, "hook=[teacher]", f"hook.teacher.run={experience(*env)}"]
    yield [*small("ppo"), *doors, "env.batched=true", "eval.max_steps=3", "eval.envs.other.max_episode_steps=4"]


def test_every_logged_metric_has_its_entry(setting, experience):
    entries = re.findall(r"^- \*\*`(.*?)`\*\*(?: \((.*?)\))?", REFERENCE["metrics"], re.MULTILINE)
    for number, overrides in enumerate(experiments(setting, experience)):
        run = train(str(number), *overrides)
        config = run.config()
        chosen = {*map(str, config["groups"].values()), *config["reward_signal"], *config["hook"]}
        fitting = [
            name for name, options in entries if "KEY" not in name and (not options or chosen & {*options.split(", ")})
        ]
        known = re.compile("|".join(re.sub("NAME|METRIC|GROUP", r"\\w+", name) for name in fitting))
        assert not {key for row in run.rows() for key in row if not known.fullmatch(key)}, overrides


def test_every_name_that_the_examples_use_or_the_package_exports_has_its_entry():
    used = {f"longrein.{name}" for name in longrein.__all__}
    for block in (block for page in PAGES for block in blocks(page, "python")):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("longrein"):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
    for path in used:
        pkgutil.resolve_name(path)
        is_a_type = path.startswith("longrein.core.ranges.")
        assert (f"**`{path.rpartition('.')[2]}`**" if is_a_type else f"`{path}") in REFERENCE["python"], path


def test_list_prints_a_keys_default_type_and_meaning():
    printed = " ".join(cli("list", "ppo").out.split())
    assert "agent.gae_lambda=0.95 (number ≥ 0 and ≤ 1) Lambda of generalised advantage estimation." in printed
    assert "exploration=stochastic buffer=rollout" in printed and "env.num_envs=8" in printed
    assert "eval.episodes=20" in cli("list", "eval").out
    assert cli("list", "none").out.count("=none:") == 2 and cli("list", "logger=none").out.count("=none:") == 1
    assert "rollout" in cli("list", "buffer").out and "ppo" not in cli("list", "buffer").out


def test_list_reads_the_docstring_of_a_users_class():
    Path("lab/hook").mkdir(parents=True)
    Path("lab/hook/mine.yaml").write_text("mine: {_target_: documented.Mine, size: 3}")
    Path("lab/documented.py").write_text(
        "from longrein.hooks import Hook\n"
        "class Mine(Hook):\n"
        '    """Does nothing.\n\n    Args:\n        size (int): How large.\n    """\n'
        "    def __init__(self, context, *, size: int, unexplained=None): ...\n"
    )
    printed = " ".join(cli("list", "mine", "--config-dir", "lab").out.split())
    assert "hook.mine.size=3 (integer) How large. hook.mine.unexplained=null (any)" in printed


def test_list_refuses_an_unknown_name():
    result = cli("list", "rainbo")
    assert result.code == 2 and "Did you mean rainbow?" in result.err


def test_the_version_is_the_same_everywhere():
    number = version("longrein")
    assert cli("--version").out.startswith(f"Longrein {number},")
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == number
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == number
