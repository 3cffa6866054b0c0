"""The part of the check that concerns several agents."""

from collections.abc import Iterator, Sequence
from typing import Any

from longrein.assembly import saved_team
from longrein.assembly.compatibility import Part
from longrein.assembly.components import active_signals, central_critic, config_of_group, make_env
from longrein.assembly.problems import Problem, override
from longrein.core.groups import CRITICS_STATE, INDEX, Group, Roster
from longrein.core.settings import Config
from longrein.core.views import Views, parts_of
from longrein.envs.multi_agent import POOL
from longrein.reward_signals import Cost
from longrein.store.config_values import flatten

_SECTIONS = ("agent", "network", "exploration", "buffer", "reward_signal")
# A group may not set these, since all groups use the same classes and their buffers hold the same steps.
_COMMON = ("_target_", "capacity", "length", "central_critic", "demonstrations", "key")


def one_agent_problems(config: Config, agent: Part | None) -> Iterator[Problem]:
    """Yield a problem for each setting that needs several agents, in a run that has only one."""
    if central_critic(config) != "none" or (agent and agent.cls.reads_teams):
        setting = agent if agent and agent.cls.reads_teams else f"A central critic, as {agent} is set up with,"
        yield Problem(f"{setting} needs an env with several agents, as env=pettingzoo and env=vmas make.")
    if config["eval"]["opponents"]:
        yield Problem("eval.opponents needs a game of two sides.", ("eval.opponents=[]",))


def part_problems(config: Config, parts: Sequence[Part]) -> Iterator[Problem]:
    """Yield a problem for each part or setting that does not work with several agents, whatever the env."""
    for key in ("dataset", "init"):
        if config.get(key):
            yield Problem(f"{key} does not work with several agents.", (f"{key}=null",))
    for part in parts:
        if part.options.get("demonstrations") or part.options.get("dataset"):
            yield Problem(f"{part} reads a dataset, which does not work with several agents.")
        elif part.group == "hook" and (part.cls.sees_steps() or part.cls.transforms_observations()):
            yield Problem(f"{part} sees steps, which does not work with several agents. Wrap the env instead.")
        elif part.group == "buffer" and not part.cls.takes_several_agents:
            yield Problem(f"{part} does not work with several agents.")
        elif part.group == "reward_signal" and part.cls.has_record() and not part.cls.takes_several_agents:
            yield Problem(f"{part} records each env's steps, and has not declared that it takes several agents.")
    env = config["env"]
    for key, default in POOL.items():
        if env["opponent"] != "pool" and env[key] != default:
            yield Problem(f"env.{key} has no effect without a pool.", ("env.opponent=pool",))
    if env["opponent"] == "pool" and env["pool_every"] >= config["steps"]:
        cause = f"With env.pool_every={env['pool_every']}, the pool would hold only the untrained policy."
        yield Problem(cause, (override("env.pool_every", max(config["steps"] // 20, 1)),))
    if config["eval"]["opponents"] and not env["opponent"]:
        yield Problem("eval.opponents needs a game of two sides.", ("env.opponent=self",))


def roster_problems(config: Config, roster: Roster, parts: Sequence[Part], changed: set[str]) -> Iterator[Problem]:
    """Yield the problems that depend on the env's agents. Raise if an opponent cannot be loaded."""
    agent, names = parts[0], [group.name for group in roster.groups]
    yield from _problems_of_own_settings(config, names)
    for key in sorted(changed.intersection(*(own_keys(config, group) for group in roster.groups))):
        yield Problem(f"{key} has no effect, since env.groups sets it for every group. Leave it out.")
    policies, sharing = config["env"]["policies"], Roster(roster.joint, config["env"] | {"policies": "shared"})
    if policies != "shared" and "env.policies" in changed and len(sharing.groups) == len(roster.agents):
        yield Problem(
            f"env.policies={policies} has no effect, since no two agents are alike.", ("env.policies=shared",)
        )
    if any(group.spaces.masked for group in roster.groups) and not agent.cls.takes_masks:
        yield Problem(f"{agent} does not take action masks.", ("env.action_mask=false",))
    if any(issubclass(part.cls, Cost) for part in parts) and (len(names) > 1 or config["env"]["opponent"]):
        yield Problem("A cost's limit needs a single group of agents, and no opponent.")
    is_joint = agent.cls.reads_teams or central_critic(config) == "state_and_actions"
    if is_joint and make_env(config).is_turn_based():  # type: ignore[attr-defined]
        yield Problem(f"{agent} learns the value of a joint action, and this env's agents take turns.")
    if agent.cls.reads_teams:
        if all(group.team.size == 1 for group in roster.groups):
            fix = ("env.policies=indexed",) if config["env"]["policies"] == "separate" else ()
            yield Problem(f"{agent} mixes the values of teammates that share a policy, and there are none.", fix)
        if any(config_of_group(config, name)["buffer"].get("n_step", 1) > 1 for name in names):
            yield Problem(f"{agent} learns from single steps.", ("buffer.n_step=1",))
        if agent.options.get("mixer") == "monotonic" and len(active_signals(config)) > 1:
            yield Problem(f"The mixer of {agent} cannot weigh several reward signals.", ("agent=vdn",))
    for group in roster.groups:
        read = parts_of(Views.of(group.spaces, config_of_group(config, group.name)["network"]).actor)
        if group.reads_state and CRITICS_STATE in read:
            yield Problem("The actor may not read the central critic's state.", ("network.actor_inputs=null",))
        elif group.is_indexed and INDEX not in read:
            yield Problem(f"With env.policies=indexed, network.actor_inputs must include {INDEX}.")
    saved_team.other_runs(config, roster)


def own_keys(config: Config, group: Group) -> set[str]:
    """The keys that `env.groups` sets for a group."""
    return set(flatten((config["env"]["groups"] or {}).get(group.name, {})))


def keep_checked_values(config: Config, group: Group, checked: Config) -> None:
    """Replace the values that `env.groups` sets for a group by their validated forms in `checked`."""

    def replace_in(changes: dict[str, Any], values: Any) -> None:
        for key, value in changes.items():
            if isinstance(value, dict) and isinstance(values.get(key), dict):
                replace_in(value, values[key])
            else:
                changes[key] = values.get(key, value)

    replace_in((config["env"]["groups"] or {}).get(group.name, {}), checked)


def about(problem: Problem, group: Group, keys: set[str]) -> Problem:
    """Return the problem with the group named, and its fix aimed at the `keys` that the group sets for itself."""
    if not keys:
        return problem
    fix = tuple(f"env.groups.{group.name}.{item}" if item.partition("=")[0] in keys else item for item in problem.fix)
    return Problem(f"For the group {group.name}: {problem.cause}", fix, problem.is_idle)


def _problems_of_own_settings(config: Config, names: Sequence[str]) -> Iterator[Problem]:
    for name, changes in (config["env"]["groups"] or {}).items():
        if name not in names:
            yield Problem(f"env.groups.{name}: there is no such group. The groups: {', '.join(names)}.")
        for key, value in flatten(changes).items():
            section, *_, option = key.split(".")
            is_switched = option == "strength" and 0 in (value, flatten(config).get(key))
            if section not in _SECTIONS or option in _COMMON or is_switched:
                yield Problem(f"{key} must be the same for all groups. Leave env.groups.{name}.{key} out.")
