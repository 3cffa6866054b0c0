"""The configs of a sweep's runs.

Composing takes a tenth of a second, so runs that differ only in values share one composition.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import omegaconf.base
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from longrein.config.compose import Composer
from longrein.config.loader import note_overrides
from longrein.config.overrides import key_of


@contextmanager
def parsing_once() -> Iterator[None]:
    """Cache OmegaConf's parsing of interpolations, which otherwise takes a third of the time to plan a sweep."""
    module: Any = omegaconf.base
    parse, module.parse = module.parse, functools.cache(module.parse)
    try:
        yield
    finally:
        module.parse = parse


class Variants:
    def __init__(self, composer: Composer, master: DictConfig) -> None:
        self._composer, self._master = composer, master
        self._composed: dict[tuple[str, ...], tuple[DictConfig, Sequence[str]]] = {}
        self._values: dict[str, Any] = {}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the config for these overrides. It is valid only until the next call, which may modify it."""
        keys = list(map(key_of, overrides))
        shape = tuple(key if self._is_value(item, keys) else item for key, item in zip(keys, overrides, strict=True))
        if shape not in self._composed:
            composed = self._composer.loader.load_sweep_config(self._master, list(overrides))
        else:
            composed, before = self._composed[shape]
            for key, item, old in zip(keys, overrides, before, strict=True):
                if item != old:
                    OmegaConf.update(composed, key, self._value(item), merge=False, force_add=True)
            note_overrides(composed, overrides)
        self._composed[shape] = composed, overrides
        return composed

    def _is_value(self, override: str, keys: Sequence[str]) -> bool:
        """Whether the override only replaces one value that no other override touches. A mapping would be merged."""
        key = key_of(override)
        related = [other for other in keys if f"{other}.".startswith(f"{key}.") or key.startswith(f"{other}.")]
        alone = [other for other in related if not self._is_group(other)] == [key]
        return alone and not override.startswith("~") and not override.partition("=")[2].startswith("{")

    def _is_group(self, key: str) -> bool:
        return "." not in key and self._composer.loader.is_group(key)

    def _value(self, override: str) -> Any:
        if (text := override.partition("=")[2]).isdecimal() and text.isascii() and text == str(int(text)):
            return int(text)  # This is usually a seed, and Hydra's parser is slow.
        if override not in self._values:
            self._values[override] = OverridesParser.create().parse_override(override).value()
        return self._values[override]
