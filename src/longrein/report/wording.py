"""The names that a user gives to a report's envs and axes, and the mathematics in them."""

import re
from collections.abc import Sequence

from matplotlib.mathtext import MathTextParser

from longrein.errors import ConfigError
from longrein.report.grouping import Group
from longrein.tables import MATH


def with_math(name: str) -> str:
    """Mark the text between dollar signs as mathematics. A dollar sign after a backslash stays a dollar sign."""
    parts = [part.replace(r"\$", "$") for part in re.split(r"(?<!\\)\$", name)]
    if not len(parts) % 2:
        raise ConfigError(rf"The label '{name}' has a $ without its partner. Write \$ for a dollar sign.")
    for formula in parts[1::2]:
        try:
            MathTextParser("path").parse(f"${formula}$")
        except ValueError as error:
            raise ConfigError(f"Matplotlib cannot set ${formula}$: {str(error).strip().splitlines()[-1]}") from None
    return MATH.join(parts)


def name_envs(groups: Sequence[Group], names: Sequence[Sequence[str]]) -> None:
    """Apply `--env-label`, whose entries are an env's present name and its new one."""
    envs = list(dict.fromkeys(group.env for group in groups))
    for wanted, _ in names:
        if wanted not in envs:
            raise ConfigError(f"No env is '{wanted}'. The envs: {'; '.join(envs)}")
    renamed = {env: env for env in envs} | {pair[0]: pair[1] for pair in names}
    if len(set(renamed.values())) < len(envs):
        raise ConfigError("--env-label gives two envs the same name.")
    for group in groups:
        group.first_name, group.env = group.env, renamed[group.env]
