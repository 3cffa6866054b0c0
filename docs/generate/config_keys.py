"""The reference of config keys, commands and metrics, as Markdown."""

import argparse
import functools

from longrein.assembly import describing
from longrein.cli import make_parser
from longrein.commands.list_options import section_keys
from longrein.config import catalog
from longrein.evaluation import Scores
from longrein.runs.metrics import RunMetrics
from longrein.sources import EnvSource
from longrein.sources.agents_source import AgentsSource
from longrein.team_evaluation import TeamEvaluation

OF_THE_WHOLE_RUN = {
    "run": (RunMetrics, ""),
    "eval": (Scores, "eval/"),
    "episode": (EnvSource, "episode/"),
    "team_eval": (TeamEvaluation, "eval/"),
    "team_episode": (AgentsSource, "episode/"),
}
choice = functools.cache(describing.choice)


def listed(keys):
    """A list reads better than a table on a narrow screen."""
    lines = []
    for key in keys:
        if not key.meaning:
            raise LookupError(f"{key.name} has no meaning. Give it one under Args: in its class's docstring.")
        default = "required" if key.default == "required" else f"default `{key.default}`"
        lines.append(f"- **`{key.name}`** ({key.type}; {default})<br>\n  {key.meaning}")
    return "\n".join(lines)


def settings(pairs):
    return ", ".join(f"`{key}={value}`" for key, value in pairs)


def agent(name, base=None):
    """An agent's keys or, for a variant of the agent `base`, the defaults in which it differs."""
    own = choice("agent", name)
    elsewhere = f"In the other groups it sets {settings(own.also_sets.items())}."
    if base is None:
        return f"{listed(own.keys)}\n\n{elsewhere}"
    inherited = choice("agent", base).keys
    new = [key for key in own.keys if key.name not in {each.name for each in inherited}]
    changed = [(key.name, key.default) for key in own.keys if key not in (*inherited, *new)]
    same = f"It has the keys of [`{base}`](#{base})" + (f", with the defaults {settings(changed)}." if changed else ".")
    return "\n\n".join(filter(None, [same, listed(new), elsewhere]))


def options(group):
    """A section for each option of a group. Keys that stand earlier on the page are only named."""
    names = sorted(catalog.options(group), key=lambda name: _plainness(choice(group, name)))
    shared = [key for key in choice(group, names[0]).keys if all(key in choice(group, name).keys for name in names)]
    parts, explained = ["Every option takes:", listed(shared)] if shared else [], {}
    for name in names:
        new, earlier = [], {}
        for key in (key for key in choice(group, name).keys if key not in shared):
            short = key.name.rpartition(".")[2]
            if (first := explained.setdefault((short, key.meaning), name)) == name:
                new.append(key)
            else:
                earlier.setdefault(first, []).append((short, key.default))
        parts += [f"### `{group}={name}`", describing.prose(choice(group, name).cls), listed(new)]
        parts += [f"These keys mean what they do for `{first}`: {settings(pairs)}." for first, pairs in earlier.items()]
    return "\n\n".join(filter(None, parts))


def _plainness(option):
    """Sort a base class before its subclasses, and the default reward signal before the others."""
    return len(option.cls.__mro__), option.cls.__name__ != "Extrinsic"


def envs():
    rows = [f"| `{name}` | {catalog.description(path)} |" for name, path in catalog.options("env").items()]
    return "\n".join([listed(choice("env", "gym").keys), "", "| `env=` | What it is |", "|---|---|", *rows])


def more_keys(env):
    """The keys that an env has beside those of all envs, or with another meaning."""
    usual = {(key.name, key.meaning) for key in choice("env", "gym").keys}
    return listed(key for key in choice("env", env).keys if (key.name, key.meaning) not in usual)


def sweeps():
    return "\n".join(f"- **`{name}`**: {catalog.description(path)}" for name, path in catalog.options("sweep").items())


def commands():
    (subcommands,) = (each for each in make_parser()._actions if isinstance(each, argparse._SubParsersAction))
    parts = []
    for name, parser in subcommands.choices.items():
        shown = [each for each in parser._actions if each.help != argparse.SUPPRESS and each.dest != "help"]
        formatter = parser._get_formatter()
        positional = [formatter._format_args(each, each.dest) for each in shown if not each.option_strings]
        lines = []
        for action in shown:
            value = "" if action.nargs == 0 else formatter._format_args(action, action.dest.upper())
            names = f"{', '.join(action.option_strings)} {value}".strip() if action.option_strings else action.metavar
            about = action.help.replace("%%", "%").replace("*", "\\*").replace("$", "\\$")
            required = " It is required." if action.required and action.option_strings else ""
            default = f" The default is `{action.default}`." if action.default and "default" not in about else ""
            lines.append(f"- **`{names}`**<br>\n  {about[0].upper()}{about[1:]}.{default}{required}")
        usage = f"```text\nlongrein {name} {' '.join(positional)}\n```"
        parts += [f"## {name}", parser.description, usage, "\n".join(lines)]
    return "\n\n".join(parts)


def documented_metrics(group):
    """Each metric of a group, with its meaning and the options that log it. It names none if all of them do."""
    if whole_run := OF_THE_WHOLE_RUN.get(group):
        return {(whole_run[1] + name, text): [] for name, text in describing.entries(whole_run[0], "Metrics").items()}
    prefix, found = f"{group}/NAME/" if group in catalog.LISTED else f"{group}/", {}
    for option in catalog.options(group):
        for cls in reversed(choice(group, option).cls.__mro__):
            for name, meaning in describing.entries(cls, "Metrics").items():
                found.setdefault((prefix + name, meaning), []).append(option)
    return {metric: [] if names == list(catalog.options(group)) else names for metric, names in found.items()}


def metrics(group):
    lines = []
    for (name, meaning), names in sorted(documented_metrics(group).items(), key=lambda item: item[1]):
        logged_by = f" ({', '.join(names)})" if names else ""
        lines.append(f"- **`{name}`**{logged_by}<br>\n  {meaning}")
    return "\n".join(lines)


KINDS = {kind.__name__: kind for kind in (agent, options, envs, more_keys, sweeps, commands, metrics)}
KINDS["section"] = lambda name: listed(section_keys(name))
