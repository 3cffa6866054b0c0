"""The manual's commands compose, its code runs, and its generated table is current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import cli, outcome, probe, sabotage

from longrein.cli import make_parser
from longrein.config import catalog
from longrein.store.directory import RunDirectory

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("python run.py", "longrein train").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("longrein ")]


@pytest.fixture
def _files(experience):
    """The example's files, and small stand-ins for the datasets."""
    for block in (block for page in PAGES for block in blocks(page, "(?:python|yaml)")):
        if name := re.match(r"# (lab/.*)\n", block):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(block[name.end() :])
    Path("data").mkdir()
    for env, run in (("pendulum", "td3_pendulum"), ("cartpole", "ppo_cartpole"), ("acrobot", "ppo_acrobot")):
        for name in (run, *(f"{env}-{kind}" for kind in ("expert", "demos", "random", "falls"))):
            Path("data", name).symlink_to(experience(f"env={env}", steps=220))


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_compose_and_links_lead_somewhere(page):
    for command in commands(page):
        options = make_parser().parse_known_args(command)[0]
        if options.module == "train" and not {"init=runs/offline", "env=envpool"} & set(command):  # See below.
            result = cli(*command, "--dry-run", "seed=0")
            assert result.code == 0, (command, result.err)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_commands_that_need_envpool_compose():
    chosen = [command for page in PAGES for command in commands(page) if "env=envpool" in command]
    results = [cli(*command, "--dry-run", "seed=0") for command in chosen]
    assert results and not [result.err for result in results if result.code]


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("name", sorted(set(catalog.options("sweep")) - {"smoke"}))
def test_every_sweep_composes(name):
    shown = any(f"sweep={name}" in command for page in PAGES for command in commands(page))
    assert shown or "checked runs" in cli("train", f"sweep={name}", "seed=0", "--dry-run").out


@pytest.mark.usefixtures("_files")
def test_the_example_of_each_component_trains_and_resumes():
    command, listing, _ = commands(ROOT / "docs/extending.md")
    command += ["log.every=50", "eval.episodes=2"]
    assert cli(*command, *sabotage(150), "hydra.run.dir=run").code == 143
    assert cli("resume", "run", "logger=none").code == cli(*command, "hydra.run.dir=whole").code == 0
    assert outcome(RunDirectory("run")) == outcome(RunDirectory("whole"))
    assert {"agent/loss", "hook/fall_penalty/falls", "reward_signal/motion/reward"} <= set(
        RunDirectory("run").rows()[-1]
    )
    assert "sticky" in cli(*listing).out


@pytest.mark.usefixtures("_files")
def test_a_method_against_the_baseline():
    *_, sweep, report, watch, offline, online = commands(ROOT / "docs/your_method.md")
    brief = ["steps=60", "eval.every=30", "eval.episodes=1"]
    sweep.remove("launcher=local")
    assert cli(*sweep, *brief, "seed=0,1", "buffer.warmup=40").code == 0
    assert (
        cli(*report).out.split("Settings on")[0].count("agent=") == 3 and Path("runs/mine/report/curves.png").exists()
    )
    assert cli(*watch, *brief, "hydra.run.dir=watched").code == cli(*offline, *brief).code == 0
    assert "hook/watch/weight_norm" in RunDirectory("watched").rows()[-1]
    assert "policy.head, critics" in cli(*online, *brief, "buffer.warmup=40").err


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("number", range(4))
def test_each_change_of_that_page_learns_compiles_or_says_why_and_resumes(number, traces):
    page = commands(ROOT / "docs/your_method.md")
    change = [*page[:2], ["train", "agent=predictive"], ["train", "agent=resets", "agent.reset_every=280"]][number]
    sac = ["steps=640", "buffer.batch_size=32", "buffer.warmup=100", "exploration.random_steps=300", "agent.tau=0.1"]
    sac += ["agent.lr=5e-3", "agent.initial_temperature=0.05", "agent.critic_lr=5e-3", "log.every=160"]
    ppo = ["steps=2048", "buffer.length=16", "agent.epochs=4", "agent.lr=linear(3e-3,0)", "agent.initial_log_std=-1"]
    command = [*change, "-cd", "lab", *probe("Cue", action="continuous"), "agent.hidden=[32,32]", "compile=true"]
    command += [*(ppo if number == 1 else sac), "eval.episodes=8"]
    first = cli(*command, *sabotage(480), "hydra.run.dir=run")
    assert first.code == 143 and ("runs eagerly" in first.err) == (number == 1)
    assert cli("resume", "run", "logger=none").code == cli(*command, "hydra.run.dir=whole").code == 0
    assert outcome(RunDirectory("run")) == outcome(RunDirectory("whole"))
    assert RunDirectory("run").summary()["eval_return"] > 0.9


@pytest.mark.usefixtures("_files")
def test_the_example_env_is_solved_and_measured():
    command, evaluation, *_ = commands(ROOT / "docs/your_env.md")
    assert "eval_success 1, eval_long_return 1, eval_long_place 12" in cli(*command).out
    assert "Length  15.0" in cli(*evaluation).out


def test_the_python_examples_run():
    names = {}
    for page in PAGES:
        for block in blocks(page, "python"):
            exec(block, names)
    assert names["action"] in (0, 1) and names["parts"].agent.updates > 0


def test_the_compatibility_table_is_current():
    table = runpy.run_path(str(ROOT / "docs/compatibility_table.py"))["table"]()
    assert table in (ROOT / "docs/components.md").read_text()
