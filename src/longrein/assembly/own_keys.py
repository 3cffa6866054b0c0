"""Finding the top-level keys that the user added to a config, and telling them from mistakes."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from longrein.assembly import schema
from longrein.assembly.problems import Problem, override
from longrein.config import catalog
from longrein.config.loader import STRAYS
from longrein.core import settings

KNOWN = (*schema.options_of(settings.Top), *catalog.GROUPS[:-2], *settings.SECTIONS)


def find(composed: DictConfig, config: Mapping[str, Any]) -> tuple[list[str], list[Problem]]:
    """Return the top-level keys that are not Longrein's, and the problems with them. Such a key must come from a file
    or be added with +. If it resembles one of ours, an interpolation must also read it, or it would do nothing."""
    keys = [key for key in config if key not in (*KNOWN, "groups")]
    if not keys:
        return [], []
    raw = str(OmegaConf.to_container(composed))
    strays = composed.hydra.runtime.choices.get(STRAYS, ()) if "hydra" in composed else ()
    stored = config["groups"].get("own_keys", ())
    problems = []
    for key in keys:
        is_read = key in stored or re.search(rf"\$\{{[^}}]*?(?<![\w.]){re.escape(key)}\b", raw)
        if not is_read and (mistake := next(_mistakes(key, config), None)):
            problems.append(mistake)
        elif typed := [stray for stray in strays if stray.partition(".")[0] == key]:
            problems.append(
                Problem(f"{typed[0]} is not a key of the config. To add one of your own, write +{typed[0]}=VALUE.")
            )
    return keys, problems


def _mistakes(key: str, config: Mapping[str, Any]) -> Iterator[Problem]:
    name = schema.SYNONYMS.get(key, key)
    if key in ("gamma", "discount") or difflib.get_close_matches(name, KNOWN, 1, 0.75):
        yield schema.unknown_key("", key, config[key], list(KNOWN), "the config")
    for group in ("agent", "buffer", "exploration", "network", "env", "eval"):
        if name in _keys_of(config.get(group)):
            yield Problem(f"Nothing reads {key}. Write {override(f'{group}.{name}', config[key])} instead.")


def _keys_of(section: Any) -> Collection[str]:
    return section.keys() - {"id", "name"} if isinstance(section, dict) else ()
