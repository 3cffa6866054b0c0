"""Hydra's flags that only print something: `--cfg`, `--info`, `--hydra-help` and shell completion."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from longrein.config import hydra_settings
from longrein.config.compose import Composer
from longrein.config.hydra_internals import Hydra, get_args, get_args_parser
from longrein.errors import ConfigError


def show(job: dict[str, Any], composed: DictConfig | None, package: str | None, resolve: bool) -> None:
    """Print the job's checked config for `--cfg`, with the `hydra` section of `composed` if that is given."""
    section: Any = job
    if composed is not None:
        with hydra_settings.published(composed):
            hydra = _resolved(composed.hydra) if resolve else yaml.safe_load(OmegaConf.to_yaml(composed.hydra))
            section = {"hydra": hydra} | job
    names = package.split(".") if package and package != "_global_" else []
    for name in names:
        if not isinstance(section, dict) or name not in section:
            raise ConfigError(f"--package {package} is not in this config.")
        section = section[name]
    if isinstance(section, (dict, list)):
        header = f"# @package {package}\n" if names else ""
        print(header + yaml.safe_dump(section, sort_keys=False, allow_unicode=True), end="")
    else:
        print(section)


def inform(composer: Composer, topic: str | None, multirun: bool) -> None:
    """Print Hydra's `--info` on a topic, or `--hydra-help` if there is no topic."""
    hydra = Hydra("train", composer.loader)
    with composer.explained():
        if topic:
            mode = RunMode.MULTIRUN if multirun else RunMode.RUN
            hydra.show_info(topic, composer.config_name, composer.overrides, mode)
        else:
            hydra.hydra_help(composer.config_name, get_args_parser(), get_args(composer.overrides))


def complete(words: Sequence[str]) -> None:
    """Handle shell completion.

    `install=SHELL` and `uninstall=SHELL` print a script. The installed one calls `query=SHELL` with the line in
    COMP_LINE.
    """
    composer = Composer([])
    if not any(word.startswith("query=") for word in words):
        try:
            Hydra("train", composer.loader).shell_completion(composer.config_name, list(words))
        except ValueError as error:
            raise ConfigError('Write: eval "$(longrein -sc install=bash)", or the same with zsh or fish.') from error
        return
    line = os.environ.get("COMP_LINE", "")
    with suppress(ConfigError, HydraException, ValueError):  # A line that is half typed may not compose.
        typed = shlex.split(line)
        program = 2 if typed[0].startswith("python") else 1
        if program == 1 and typed[1:2] != ["train"]:
            return
        rest = [word for word in typed[2:] if word not in ("--dry-run", "-m", "--multirun")]
        unfinished = "" if line.endswith(" ") or not rest else rest.pop()
        composer = Composer.from_arguments(rest)
        simple = [item for item in composer.overrides if not {" ", ",", "("} & set(item)]
        os.environ["COMP_LINE"] = " ".join(["longrein", *simple, unfinished])
        if not unfinished.startswith("-"):
            Hydra("train", composer.loader).shell_completion(composer.config_name, list(words))


def _resolved(node: Any) -> Any:
    """Resolve a node to plain data. A value that is not known yet, such as a job's number, stays as written."""
    if not isinstance(node, DictConfig):
        return yaml.safe_load(OmegaConf.to_yaml({"value": node}, resolve=True))["value"]
    written = yaml.safe_load(OmegaConf.to_yaml(node))
    for key in written:
        with suppress(OmegaConfBaseException):
            written[key] = _resolved(node[key])
    return written
