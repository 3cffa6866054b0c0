"""Reading the manual's pages, and running their examples with few steps."""

import re
import shlex
from pathlib import Path

from helpers import apart, cli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NEED_WANDB = ("sweeps", "wandb")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands_in(text):
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("longrein ")]


def commands(page):
    return commands_in("".join(blocks(ROOT / "docs" / page, "sh")))


def write_files(page):
    """Write each block that begins with a comment such as `# lab/parts.py`."""
    for block in blocks(ROOT / "docs" / page, "(?:python|yaml)"):
        if name := re.match(r"# (lab/.*)\n", block):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(block[name.end() :])


def run_examples(page):
    """Run a page's commands and Python blocks in their order. Return the names that the blocks define."""
    write_files(page)
    names = {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python" and not block.startswith("# lab/"):
            exec(block, names)
        for command in commands_in(block) if language == "sh" else ():
            for arguments in shortened(command):
                if page.stem in NEED_WANDB:  # Its client keeps its settings for life, so it gets a process.
                    assert apart(*arguments, log="output") == 0, (arguments, Path("output").read_text())
                else:
                    assert not (result := cli(*arguments)).code, (arguments, result.err)
    return names


def shortened(command):
    """What stands in for a command. Launchers have tests of their own, so one is only checked, and then left out."""
    name, given = command[0], {item.partition("=")[0]: item.partition("=")[2] for item in command}
    plain = [item for item in command if not re.match(r"(hydra[./])?launcher[.=]", item)]
    if name == "collect":
        return [[*command, "--episodes", "3"]]
    if name == "resume":
        return [[*plain, *(["steps=272"] if "steps" in given else [])]]
    if name != "train" or {"--cfg", "--dry-run"} & set(command):
        return [command]
    if "eval.patience" in given:  # A brief run would have too few evaluations.
        return [[*command, "--dry-run"]]
    if given.get("sweep") not in (None, "smoke", "tune"):  # These are the hours of training behind the results.
        return [[*command, "--dry-run", "seed=0"]]
    checked = [] if plain == command else [[*command, "--dry-run"]]
    return [*checked, [*plain, *_brief(given)]]


def _brief(given):
    if given.get("sweep") == "smoke" or "checkpoint.snapshot_every" in given:
        return []
    brief = ["eval.episodes=1"] if "compile" in given else ["eval.episodes=1", "compile=false"]
    if "-cn" in given:  # A stored config has no presets.
        return [*brief, "steps=256"]
    brief += [f"steps={4 if 'dataset' in given else 256}", "preset.replay.warmup=252", "preset.rollout.length=16"]
    if "," in given.get("seed", "") or "range" in given.get("seed", ""):
        brief.append(f"seed={given['seed'].removeprefix('range(')[0]}")
    if given.get("sweep") == "tune":
        brief += ["steps=1152", "log.every=128", "hydra.sweeper.n_trials=9", "hydra.sweeper.test_seeds=1"]
    return brief
