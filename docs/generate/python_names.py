"""The public Python names, and their reference as Markdown."""

import inspect
import pkgutil
import re

from longrein.assembly import describing
from longrein.config import catalog
from longrein.core import ranges

# By section: each public name, with those of its fields and methods that are public too.
PUBLIC = {
    "running": {
        "longrein.train": "",
        "longrein.load": "",
        "longrein.assembly.saved_policy.SavedPolicy": "reset act act_batch probabilities value",
        "longrein.open": "",
        "longrein.results": "",
        "longrein.register_configs": "",
        "longrein.LongreinError": "",
        "longrein.ConfigError": "",
    },
    "experience": {
        "longrein.core.experience.Step": "observation action reward next_observation terminated truncated done time "
        "env_action env_reward env_return env_terminated env_truncated upcoming info",
        "longrein.core.experience.Batch": "observation action reward next_observation terminated truncated mask fresh "
        "signals weight columns",
        "longrein.core.tree.apply": "",
        "longrein.core.tree.take": "",
    },
    "components": {
        "longrein.envs.TensorEnv": "start step observe",
        "longrein.core.component.Component": "log log_histogram log_image noise end_run",
        "longrein.core.component.Context": "spaces num_envs seed device clock heads layer network "
        "tensors scheduled pure",
        "longrein.core.world.World": "sum mean any gather",
        "longrein.core.spaces.Spaces": "",
        "longrein.core.traits.Trait": "",
        "longrein.reward_signals.RewardSignal": "reward record recorded update observe strength",
        "longrein.reward_signals.LearnedSignal": "bonus learn new_encoder",
        "longrein.reward_signals.Moves": "observation action next_observation recorded",
        "longrein.exploration.Exploration": "explore uniform reset update state",
        "longrein.hooks.Hook": "__call__ observation observation_space on_start on_row experiment",
        "longrein.buffers.Buffer": "batches reprioritize",
        "longrein.buffers.Replay": "sample",
        "longrein.buffers.storage.Storage": "windows batch",
    },
    "agents": {
        "longrein.agents.Agent": "learn update added_loss trained every reinitialize make_optimizer make_target "
        "make_critic_encoder critic_features with_added_loss state_values td_error log_value_fit",
        "longrein.agents.Roles": "",
        "longrein.core.experience.Update": "metrics td_error gradient_steps",
        "longrein.agents.base.Rows": "observation action reward next_observation features",
        "longrein.core.heads.Heads": "combine weigh per_action at_action pessimistic",
        "longrein.core.returns.n_step": "",
        "longrein.core.returns.Transitions": "observation action reward discount next_observation",
    },
    "networks": {
        "longrein.networks.Policy": "act sample values",
        "longrein.networks.Encoder": "windows restrict accumulate publish",
        "longrein.networks.ActionFeatures": "",
        "longrein.networks.MLP": "",
        "longrein.networks.Optimizer": "minimize",
        "longrein.networks.Target": "follow",
        "longrein.networks.Network": "torso regularizer encoder actor critic critics",
    },
    "loops": {
        "longrein.build": "",
        "longrein.loop.Experiment": "clock agent exploration signals buffer source",
        "longrein.sources.ExperienceDataset": "",
        **{f"longrein.sources.{name}": "" for name in ("steps", "windows", "episodes", "run_episode")},
    },
}
TYPES = ("Count", "Natural", "Real", "Positive", "NonNegative", "Fraction", "Widths", "Scheduled")
MADE_BY_HAND = ("Encoder", "ActionFeatures", "MLP", "Optimizer", "Target", "Policy", "Update", "ExperienceDataset")


def entries(section):
    if section == "types":
        return "\n".join(f"- **`{name}`**: {describing.type_in_words(getattr(ranges, name))}" for name in TYPES)
    if section == "stock":
        groups = ("agent", "network", "exploration", "reward_signal", "buffer", "hook")
        return "\n".join(f"- {', '.join(f'`{path}`' for path in stock_classes(group))}" for group in groups)
    return "\n\n".join(entry(path, members.split()) for path, members in PUBLIC[section].items())


def stock_classes(group):
    files = [path.read_text() for path in catalog.options(group).values()]
    return sorted({path for text in files for path in re.findall(r"_target_: (\S+)", text)})


def entry(path, members):
    value, name = pkgutil.resolve_name(path), path.rpartition(".")[2]
    is_called = inspect.isfunction(value) or name in MADE_BY_HAND
    lines = [f"- **`{each}`**<br>\n  {about}" for each, about in describing.entries(value, "Attributes").items()]
    lines += [member(value, each) for each in members]
    if name == "Trait":
        lines = [f"- **`{trait.name}`** (from the {trait.source}): {trait}" for trait in value]
    heading = f"### {name}\n\n`{path}{signature(value) if is_called else ''}`"
    return f"{heading}\n\n{about(value)}\n\n" + "\n".join(lines)


def member(cls, name):
    if name in inspect.get_annotations(cls):  # A field's comment says what it is.
        return (
            f"- **`{name}`**<br>\n  " + re.search(rf"^    {name}: .*  # (.*)", inspect.getsource(cls), re.MULTILINE)[1]
        )
    value = inspect.getattr_static(cls, name)
    shown = name + (signature(value) if inspect.isfunction(value) else "")
    return f"- **`{shown}`**<br>\n  " + about(value).replace("\n\n", " ")


def about(value):
    if not value.__doc__:
        raise LookupError(f"{value} is public, and needs a docstring.")
    return describing.prose(value)


def signature(value):
    """The parameters, with their defaults and without their annotations."""
    function = value.__init__ if isinstance(value, type) and not issubclass(value, tuple) else value
    parts = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    plain = str(inspect.Signature([each.replace(annotation=each.empty) for each in parts]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", plain)
