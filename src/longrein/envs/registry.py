"""Finding an env by its id, and what is known about the envs that libraries register."""

import functools
import importlib
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from longrein.errors import ConfigError, missing_extra

_REGISTRARS = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid", "MinAtar/": "longrein.envs.minatar"}
_EXTRAS = {"mujoco": "mujoco", "box2d": "box2d", "ale_py": "atari", "opencv": "atari"}
_EXTRAS |= {name: name for name in ("minigrid", "minatar", "envpool", "popgym")} | {"gymnasium_robotics": "robotics"}
_EXTRAS |= {"mpe2": "pettingzoo", "pygame": "video"}
_IGNORED_BESIDE = {name: {"map_name": "desc"} for name in ("FrozenLake", "FrozenLake8x8")}


def find(id: str) -> EnvSpec:
    """Return the spec of a registered id, or else of a class or factory named as `module:Name`."""
    module, _, name = id.rpartition(":")
    for registrar in [module, *(value for key, value in _REGISTRARS.items() if name.startswith(key))]:
        if registrar:
            importlib.import_module(registrar)
    if module and name not in gymnasium.registry and callable(getattr(importlib.import_module(module), name, None)):
        return EnvSpec(name, id)
    return gymnasium.spec(name)


def require_no_ignored_argument(id: str, arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that a registered env is known to ignore silently when it is given another."""
    for ignored, other in _IGNORED_BESIDE.get(id.rpartition(":")[2].partition("-v")[0], {}).items():
        if arguments.get(ignored) and arguments.get(other):
            raise ConfigError(
                f"{id} ignores env.kwargs.{ignored} while there is a {other}. Set env.kwargs.{other}=null."
            )


def explain(id: str, error: Exception) -> ConfigError:
    if isinstance(error, ConfigError):
        return error
    if isinstance(error, (ImportError, gymnasium.error.DependencyNotInstalled)):
        for package, extra in _EXTRAS.items():
            if package in str(error).lower():
                return ConfigError(missing_extra(f"env.id={id}", extra))
    if isinstance(error, (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv)):
        advice = "For an env of your own, write env.id=module:Name, with its class or its registered id."
        return ConfigError(f"env.id={id} is unknown. {str(error).rstrip('. ')}. {advice}".replace("?.", "?"))
    cause = str(error).split(" was raised from the environment creator")[0]
    if "must inherit from the gymnasium.Env" in cause or "'num_envs'" in cause:
        advice = "For a batched env, set env.batched=true. For a TensorEnv, name its class."
        return ConfigError(f"env.id={id} is no plain gymnasium.Env. {advice}")
    origin = error.__context__ if cause != str(error) and error.__context__ else error
    frame = traceback.extract_tb(origin.__traceback__)[-1]
    detail = f": {cause}" if cause else ""
    return ConfigError(
        f"env.id={id} could not be made: {type(error).__name__}{detail}, at {frame.filename}:"
        f"{frame.lineno} ({frame.line}). Check env.id, env.kwargs and env.wrappers."
    )


@functools.cache
def hush(entry_point: str) -> None:
    """Silence the lines that ALE and MuJoCo print for every env that is made, since each evaluation makes many."""
    if entry_point.startswith("ale_py"):
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    elif entry_point.startswith("gymnasium.envs.mujoco"):
        import mujoco

        if mujoco.get_mju_user_warning() is None:  # The user cannot fix deprecations in Gymnasium's models.
            mujoco.set_mju_user_warning(lambda text: "is deprecated" in text or warnings.warn(text, stacklevel=1))
