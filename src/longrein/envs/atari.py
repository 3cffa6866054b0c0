"""Support for ALE's batched env, which has the standard Atari preprocessing built in."""

from collections.abc import Sequence
from typing import Any

from longrein.core.ranges import from_recipe

_BUILT_IN = {
    "AtariPreprocessing": {
        "noop_max": ["noop_max"],
        "frame_skip": ["frameskip"],
        "screen_size": ["img_height", "img_width"],
    },
    "FrameStackObservation": {"stack_size": ["stack_num"]},
}


def batched_arguments(arguments: dict[str, Any], wrappers: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Turn the wrappers of `env=atari` into arguments of ALE's batched env, and return those and the other wrappers. By
    default ALE would clip the rewards, and so the logged scores, and press fire at each reset. Both are turned off."""
    arguments, left = {"reward_clipping": False, "use_fire_reset": False} | arguments, []
    for wrapper in wrappers:
        recipe = from_recipe(wrapper)
        names = _BUILT_IN.get(recipe.func.__name__)
        if names is None or not set(recipe.keywords) <= set(names):
            left.append(wrapper)
        else:
            arguments |= {ours: value for theirs, value in recipe.keywords.items() for ours in names[theirs]}
    return arguments, left


def is_batched_and_stacks_frames(env: Any, observation: Any) -> bool:
    """Return whether this is ALE's batched env, with grey frames stacked as `[stack, height, width]`."""
    return any(cls.__module__.startswith("ale_py.") for cls in type(env).__mro__) and len(observation.shape or ()) == 3
