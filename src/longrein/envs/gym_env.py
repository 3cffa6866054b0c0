"""The `env` group: a recipe for a Gymnasium env."""

import copy
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Annotated, Any, ClassVar, Literal

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from pydantic import Field

from longrein.core import randomness, tree
from longrein.core.history import History
from longrein.core.images import ImageRule
from longrein.core.ranges import Count, Natural, Positive, from_recipe
from longrein.core.spaces import OWN, Spaces
from longrein.envs import atari, instances, registry
from longrein.envs.action_limit import with_action_limit
from longrein.envs.batched import BatchedEnvs
from longrein.envs.goals import Goals
from longrein.envs.masks import Masked
from longrein.envs.tensor_env import TensorBatch, TensorEnv
from longrein.envs.vector import LocalEnvs, VectorEnv
from longrein.envs.with_history import WithHistory
from longrein.envs.workers import WorkerEnvs
from longrein.errors import ConfigError
from longrein.store import user_code

_REPLAYED_PER_RESEEDING = 1000  # A batched env is replayed for at most this many times `reseed_every` steps.
_MOST_AT_ONCE = 32


class GymEnv:
    """A recipe for a Gymnasium env, from which single and vector envs are made.

    Args:
        id: A registered id, or `module:Name` for a class, a function or an id that the module registers. The class
            may be a `TensorEnv`.
        kwargs: The arguments of the env's constructor, as in `env.kwargs.g=1.6`.
        wrappers: The wrappers to apply, innermost first. Each is an import path, or a mapping with `_target_` and its
            arguments.
        max_episode_steps: The time limit, which replaces the env's own. With null, the env's own holds.
        num_envs: The number of envs that are stepped together in training.
        workers: The number of subprocesses that share the envs. With 0, they run in the run's own process.
        reseed_every: An env is seeded again at its first reset after this many steps. A resume replays at most twice as
            many, plus two episodes.
        batched: Make one natively batched env, and not separate instances. A `TensorEnv` is always batched.
        exclusive: Give each instance a process of its own.
        action_mask: Use the env's mask of legal actions.
        images: Which observations are images. `auto` guesses from their shape and bounds. `channels_first` and
            `channels_last` say where the channels are, and `none` flattens all. `by_shape` ignores the bounds, and
            scales only bytes.
        info: The entries of the info to log for each episode, as in `env.info.speed=mean`. The rule is `last`, `sum`,
            `mean` or `max`.
        action_limit: Narrow the bounds of continuous actions to plus and minus this. `bounds` confirms that very wide
            bounds are meant.
        final_observation: For a batched env that resets in the same step, what stands for an episode's last
            observation: the one in the `info`, or the `previous` one, for a simulator that gives none.
        history: The number of observations that the policy sees at once: the newest, and those before it in the
            episode. Privileged parts and goals are not stacked.
    """

    group = "env"
    allows_several: ClassVar[bool] = True  # whether to try a second instance in a process that has had one
    # A simulator's standard observation keys. Any other may be privileged, so the user must say who reads it.
    known_parts: ClassVar[tuple[str, ...] | None] = None
    device = torch.device("cpu")  # for a `TensorEnv`

    def __init__(
        self,
        *,
        id: str,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[str | dict[str, Any]] = (),
        max_episode_steps: Count | None = None,
        num_envs: Annotated[Count, Field(le=1_048_576)] = 1,
        workers: Annotated[Natural, Field(le=1024)] = 0,
        reseed_every: Count = 1000,
        batched: bool = False,
        exclusive: bool = False,
        action_mask: bool = False,
        images: ImageRule = "auto",
        info: dict[str, Literal["last", "sum", "mean", "max"]] | None = None,
        action_limit: Positive | Literal["bounds"] | None = None,
        final_observation: Literal["info", "previous"] = "info",
        history: Annotated[Count, Field(le=1024)] = 1,
    ) -> None:
        self.id, self.kwargs, self.wrappers = id, kwargs or {}, with_action_limit(wrappers, action_limit)
        self.max_episode_steps, self.num_envs = max_episode_steps, num_envs
        self.workers, self.reseed_every = workers, reseed_every
        self.exclusive, self.action_mask, self.history = exclusive, action_mask, history
        self.images, self.info, self.final_observation = images, info or {}, final_observation
        self._spec: EnvSpec | None = None  # Looked up once and sent to workers, which may not know the id.
        self.batched = batched or self.is_a_tensor_env()

    def make(self, **overrides: Any) -> gymnasium.Env:
        """Make one env that is not batched."""
        registry.hush(str(self.spec().entry_point))
        # Our limit replaces the env's own. It goes outermost, so it counts the agent's steps, not frames.
        limit: dict[str, Any] = {"max_episode_steps": -1} if self.max_episode_steps else {}
        arguments = copy.deepcopy(self.kwargs) | limit | overrides
        env = gymnasium.make(self.spec(), disable_env_checker=True, **arguments)
        if self.max_episode_steps and env.unwrapped.spec:  # where a wrapper looks it up
            env.unwrapped.spec = dataclasses.replace(env.unwrapped.spec, max_episode_steps=self.max_episode_steps)
        env = self._wrapped(env, self.wrappers)
        env = gymnasium.wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env
        return Masked(env) if self.action_mask else env

    def make_batched(self, count: int, seed: int) -> Any:
        """Make the natively batched env. `seed` is for subclasses: EnvPool takes its seed in the constructor."""
        spec, arguments, wrappers = self.spec(), copy.deepcopy(self.kwargs), self.wrappers
        registry.hush(str(spec.entry_point))
        if self.is_a_tensor_env():
            with randomness.isolated(0, "tensor env"):  # Training and evaluation must get the same env.
                env = self.maker()(**copy.deepcopy(spec.kwargs) | arguments)
            return self._wrapped(TensorBatch(env, count, self.batched_time_limit(), self.device), wrappers)
        if str(spec.vector_entry_point).startswith("ale_py"):  # ALE takes no step limit, so BatchedEnvs truncates.
            arguments, wrappers = atari.batched_arguments(arguments, wrappers)
        elif limit := self.batched_time_limit():
            arguments = {"max_episode_steps": limit} | arguments
        entry: Any = spec.vector_entry_point or spec.entry_point
        factory = entry if callable(entry) else load_env_creator(entry)
        parameters = inspect.signature(factory).parameters.values()
        if not any(each.name == "num_envs" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise ConfigError(f"env.id={self.id} has no batched form that takes num_envs. Set env.batched=false.")
        return self._wrapped(factory(num_envs=count, **copy.deepcopy(spec.kwargs) | arguments), wrappers)

    def batched_time_limit(self) -> int | None:
        """Return a batched env's time limit: the config's, or else the one registered with the id."""
        if self.is_a_tensor_env():
            return self.max_episode_steps or self.spec().max_episode_steps
        if "max_episode_steps" in self.kwargs:
            return self.kwargs["max_episode_steps"]
        return self.max_episode_steps or (self.spec().max_episode_steps if self.spec().vector_entry_point else None)

    def vector(self, seeds: Sequence[int], workers: int | None = None) -> VectorEnv:
        """Make a vector env with one env per seed, in this process or in workers."""
        waiting = instances.take_over(self._identity(), seeds) if self.is_costly() else None
        return waiting or self._new_vector(seeds, workers)

    def is_a_tensor_env(self) -> bool:
        """Return whether the id names a `TensorEnv`. An unknown id gives False, and is reported by `spaces`."""
        with suppress(Exception):
            entry: Any = self.spec().entry_point if ":" in self.id or self.id in gymnasium.registry else None
            if isinstance(entry, str) and not user_code.is_stock(entry) and user_code.is_well_known(entry):
                return False  # Importing a library's envs may take long.
            return TensorEnv in getattr(load_env_creator(entry) if isinstance(entry, str) else entry, "__mro__", ())
        return False

    def is_costly(self) -> bool:
        """Return whether the env may be a simulator that is slow to start, or that a process can have only once."""
        return (
            self.batched and not self.is_a_tensor_env() and not all(map(user_code.is_well_known, self.modules()[-1:]))
        )

    def simulator(self) -> str:
        """Return the simulator's name. Envs with the same name may be unable to share a process."""
        return self.modules()[-1].partition(".")[0]

    def is_well_known(self) -> bool:
        """Return whether the env and all its wrappers come from packages whose behaviour is known."""
        wrappers = [each if isinstance(each, str) else each["_target_"] for each in self.wrappers]
        return all(map(user_code.is_well_known, [*self.modules()[-1:], *wrappers]))

    def evaluation_width(self) -> int:
        """Return how many episodes an evaluation plays in parallel by default.

        An unfamiliar env may move on through a list of levels or days at each reset, so one instance plays them all.
        """
        if self.batched:
            return max(self.num_envs, _MOST_AT_ONCE)
        return _MOST_AT_ONCE if self.is_well_known() and not self.exclusive else 1

    def spaces(self, seed: int | None = None) -> Spaces:
        """Make the env and return its spaces. Any failure is reported as a `ConfigError`.

        With the `seed` of a run that is about to train on it, a costly env is kept for that run.
        """
        registry.require_no_ignored_argument(self.id, self.kwargs)
        try:
            if self.is_costly():
                found = instances.spaces(self._identity(), self.num_envs, seed, self._new_vector)
            else:
                seeds = [0, 0] if self.is_a_tensor_env() else [0]  # With one env, a missing axis would not show.
                with warnings.catch_warnings(action="ignore"):
                    envs = self._new_vector(seeds, workers=0)
                with closing(envs):
                    found = envs.spaces()
        except Exception as error:
            raise registry.explain(self.id, error) from error
        return self._with_its_image_rule(found)

    def goals(self, keys: Sequence[str]) -> Goals:
        """Return the env's goal functions, for relabelling. `keys` are the entries of the info that they read."""
        with closing(self._here([0], 0)) as envs:
            trial = envs.step(envs.spaces().random_action(np.random.default_rng(0), envs.reset()))
            observation = tree.take(trial.next_observation, 0)
            example = observation[OWN] if self.action_mask else observation, trial.info[0]
        plain = copy.copy(self)
        plain.action_mask = False
        with closing(self.make_batched(1, 0) if self.batched else plain.make()) as env:
            if isinstance(inner := getattr(env, "unwrapped", env), (SyncVectorEnv, AsyncVectorEnv)):
                with closing(inner.env_fns[0]()) as member:
                    return Goals(env, keys, *example, member)
            return Goals(env, keys, *example)

    def spec(self) -> EnvSpec:
        self._spec = self._spec or registry.find(self.id)
        return self._spec

    def maker(self) -> Any:
        """Return the class or function that makes the env."""
        entry: Any = (self.batched and self.spec().vector_entry_point) or self.spec().entry_point
        return load_env_creator(entry) if isinstance(entry, str) else getattr(entry, "func", entry)

    def modules(self) -> list[str]:
        """Return the names of the modules that register and define the env."""
        maker: Any = (self.batched and self.spec().vector_entry_point) or self.spec().entry_point
        home = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "func", maker).__module__
        return [name for name in (self.id.rpartition(":")[0], home) if name]

    def _identity(self) -> str:
        """Return text that is the same for recipes that make the same env."""
        return repr(
            [type(self), *(value for name, value in sorted(vars(self).items()) if name not in ("_spec", "device"))]
        )

    def _with_its_image_rule(self, spaces: Spaces) -> Spaces:
        spaces = copy.copy(spaces)
        spaces.images = self.images
        return spaces

    def _new_vector(self, seeds: Sequence[int], workers: int | None = None) -> VectorEnv:
        count = 1 if self.batched else len(seeds) if self.exclusive else self.workers if workers is None else workers
        here = functools.partial(self._here, seeds, 0)
        apart = functools.partial(WorkerEnvs, self._here, seeds, min(count, len(seeds)))
        if self.exclusive or (count and not self.batched):
            self.modules()  # finds the spec
            envs: VectorEnv = apart()
        elif self.is_costly():
            envs = instances.here_or_apart(self.simulator(), self.allows_several, here, apart)
        else:
            envs = here()
        if self.history == 1:
            return envs
        try:
            return WithHistory(envs, History(self._with_its_image_rule(envs.spaces()), self.history))
        except BaseException:
            envs.close()
            raise

    def _here(self, seeds: Sequence[int], first: int) -> VectorEnv:
        if not self.batched:
            return LocalEnvs(self.make, seeds, self.reseed_every, first)
        most_replayed = self.reseed_every * _REPLAYED_PER_RESEEDING
        settings = self.action_mask, self.batched_time_limit(), self.final_observation == "previous"
        return BatchedEnvs(self.make_batched, seeds, most_replayed, *settings)

    def _wrapped(self, env: Any, wrappers: Sequence[str | dict[str, Any]]) -> Any:
        for module in self.modules():
            user_code.claim(module)
        for wrapper in map(from_recipe, wrappers):
            try:
                env = _apply(wrapper, env)
            except BaseException:
                env.close()
                raise
        return env


def _apply(wrapper: functools.partial, env: Any) -> Any:
    """Wrap the env. On failure, retry with lists as tuples, which some wrappers need and YAML lacks."""
    try:
        return wrapper(env)
    except (AssertionError, TypeError, ValueError):
        if not (tuples := {name: tuple(value) for name, value in wrapper.keywords.items() if isinstance(value, list)}):
            raise
        return wrapper(env, **tuples)
