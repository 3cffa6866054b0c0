"""Support for batched Atari envs, which have the standard preprocessing built in."""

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
    """Turn the wrappers of `env=atari` into arguments of ALE's batched env, and return those and the other wrappers.

    By default ALE would clip the rewards, and so the logged scores, and press fire at each reset. Both are turned off.
    """
    arguments, left = {"reward_clipping": False, "use_fire_reset": False} | arguments, []
    for wrapper in wrappers:
        recipe = from_recipe(wrapper)
        names = _BUILT_IN.get(recipe.func.__name__)
        if names is None or not set(recipe.keywords) <= set(names):
            left.append(wrapper)
        else:
            arguments |= {ours: value for theirs, value in recipe.keywords.items() for ours in names[theirs]}
    return arguments, left


def frame_stack(env: Any, observation: Any) -> int:
    """Return how many frames a batched env stacks. EnvPool states it, and ALE's grey ones are `[stack, h, w]`."""
    is_ale = any(cls.__module__.startswith("ale_py.") for cls in type(env).__mro__)
    stack = observation.shape[0] if is_ale and len(observation.shape or ()) == 3 else 1
    return getattr(getattr(env, "spec", None), "stack_num", stack)
