import contextlib
import io
import logging
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import longrein
from longrein import loop
from longrein.assembly.building import build
from longrein.assembly.components import make_env
from longrein.assembly.configs import resolve
from longrein.cli import main
from longrein.config.compose import Composer
from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.core.spaces import Spaces
from longrein.evaluation import Evaluation
from longrein.runs import training
from longrein.store import tensor_files
from longrein.store.directory import RunDirectory
from longrein.team_evaluation import TeamEvaluation

DEVICE = os.environ.get("LONGREIN_TEST_DEVICE", "cpu")
ON_POLICY, OFFLINE = ("reinforce", "vpg", "a2c", "ppo"), ("bc", "td3_bc", "iql", "dt")
OFF_POLICY = ("dqn", "ddpg", "td3", "sac")
AGENTS = (*ON_POLICY, *OFF_POLICY, *OFFLINE)
COMBINED = ("rainbow", "qr_dqn", "pqn", "tqc", "crossq", "droq", "xqc")
FOR_TEAMS = ("mappo", "maddpg", "masac", "vdn", "qmix")


def agent_of(preset):
    return max((name for name in (*AGENTS, *COMBINED, *FOR_TEAMS) if preset.startswith(f"{name}_")), key=len)


def env_of(preset):
    """The overrides that choose a preset's env."""
    name = preset.removeprefix(f"{agent_of(preset)}_")
    return [f"env={name}", *(["env.id=simulators:Rover", "env.num_envs=4"] if name == "simulator" else [])]


def probe(name, **kwargs):
    return ["env=gym", f"env.id=probes:{name}-v0", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def crowd(name="Crowd", **kwargs):
    return ["env=pettingzoo", f"env.id=crowds:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def kind_for(agent):
    continuous = ("ddpg", "td3", "sac", "td3_bc", "tqc", "crossq", "droq", "xqc", "maddpg", "masac")
    return "continuous" if agent in continuous else "discrete"


def small(agent, buffer=None, steps=120, offline=None):
    """Settings under which any agent makes a few cheap updates."""
    buffer = buffer or {"reinforce": "episodes", "vpg": "episodes", "dt": "segment"}.get(agent)
    buffer = buffer or {"pqn": "rollout", "mappo": "rollout", "rainbow": "prioritized"}.get(agent)
    buffer = buffer or ("rollout" if agent in ON_POLICY else "replay")
    offline = agent in OFFLINE if offline is None else offline
    online = ["buffer.warmup=20", "buffer.train_every=4", "buffer.updates=1", "buffer.capacity=64"]
    own = {
        "rollout": ["buffer.length=10"],
        "episodes": ["buffer.episodes=2"],
        "segment": ["buffer.length=3", "buffer.batch_size=8"],
    }.get(buffer, ["buffer.batch_size=8", *([] if offline else online)])
    own += ["exploration.random_steps=10"] * (agent not in (*ON_POLICY, "mappo") and not offline)
    own += ["agent.epochs=2", "agent.batch_size=12"] * (agent in ("ppo", "pqn", "mappo"))
    own += ["agent.target_every=7"] * (agent in ("dqn", "rainbow", "qr_dqn", "vdn", "qmix"))
    shared = [f"agent={agent}", f"buffer={buffer}", "agent.hidden=[8]", "env.num_envs=2", "compile=false"]
    timing = [f"steps={steps // 4 if offline else steps}", "log.every=7", "eval.every=50", "eval.episodes=2"]
    return [*shared, f"device={DEVICE}", *own, *timing]


def normalizing(observation):
    """For the kinds of the probes' observations on which that has an effect."""
    is_left_alone = observation in ("discrete", "multi-discrete", "binary", "image", "photo")
    return [] if is_left_alone else ["agent.normalize_observations=true"]


def sabotage(step, signal="SIGTERM"):
    return ["logger._target_=probes.Saboteur", f"logger.step={step}", f"logger.signal={signal}"]


def checked(overrides):
    return resolve(Composer(overrides).compose())


def train(path, *overrides):
    longrein.train([*overrides, f"hydra.run.dir={path}"])
    return RunDirectory(path)


def finish(experiment):
    """The loop alone, without a run's directory."""
    with contextlib.closing(experiment.source):
        loop.train(experiment, lambda: experiment.clock.step < experiment.clock.total)
    return experiment


def trained(*overrides):
    return finish(longrein.build(overrides))


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def outcome(run):
    """All of a run that must be the same, however often it was stopped."""
    summary = {key: value for key, value in run.summary().items() if key != "train_seconds"}
    return summary, [{key: value for key, value in row.items() if not key.startswith("time/")} for row in run.rows()]


@contextlib.contextmanager
def listening():
    """The package's warnings."""
    found, log = [], logging.getLogger("longrein")
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(record.getMessage())
    log.addHandler(handler)
    try:
        yield found
    finally:
        log.removeHandler(handler)


def cli(*arguments):
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def start(*arguments, log=os.devnull, before=None):
    """The command line in a new process. It is forked from one that has imported the package and done no more."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["helpers", "longrein.commands.resume", "longrein.commands.train"])
    process = processes.Process(target=_child, args=([*map(str, arguments)], log, before, Path.cwd(), {**os.environ}))
    process.start()
    return process


def apart(*arguments, **options):
    """The exit code of the command line in a new process."""
    process = start(*arguments, **options)
    process.join(200)
    process.kill()
    return process.exitcode


def _child(arguments, log, before, folder, environment):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    if before:
        before()
    main(arguments)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def context(observation=None, action=None, frame_stack=1, **fields):
    spaces = Spaces(observation or Box(-np.inf, np.inf, (1,)), action or Discrete(2), frame_stack)
    return Context(spaces, **fields)


def episode(rewards, first=0, ending="terminated"):
    """Steps of one env that shows first, first + 1..."""
    count, rewards = len(rewards), np.array(rewards, float)
    shown, last = np.arange(first, first + count + 1, dtype=np.float32)[:, None], np.arange(count) == count - 1
    action = np.zeros(count, np.int64)
    flags = (last & (ending == "terminated"), last & (ending == "truncated"))
    arrays = (shown[:-1], action, rewards, shown[1:], *flags, np.arange(count), action, rewards, rewards.cumsum())
    return Step(*arrays, *flags, shown[1:], {}, [{}] * count)


def filled(buffer, *episodes):
    for steps in episodes:
        for row in range(len(steps.reward)):
            buffer.add(steps.rows(slice(row, row + 1)))
    return buffer


def window(signals, terminated=(), truncated=(), real=None):
    """One labelled window of `[T, S]` rewards, with the indices of its endings."""
    signals = torch.tensor(signals, dtype=torch.float32).reshape(1, len(signals), -1)
    time = torch.arange(signals.shape[1])[None]
    flags = [torch.isin(time, torch.tensor(indices, dtype=torch.long)) for indices in (terminated, truncated)]
    shown, mask = time.unsqueeze(-1).float(), time < (real or time.numel())
    return Batch(shown, time * 0, signals[..., 0], shown + 1, *flags, mask, signals=signals)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def leaves(value, place=()):
    """Every entry of nested saved state, with its place."""
    if isinstance(value, (dict, list, tuple)) and len(value):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {inner: leaf for key, part in parts for inner, leaf in leaves(part, (*place, key)).items()}
    return {place: value}


def save_early():
    training._SOONEST_CHECKPOINT = 0


def hide(module):
    sys.modules[module] = None


def world(name, **kwargs):
    return ["env=gym", f"env.id=worlds:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def assert_resumes_exactly(*overrides, stop=63):
    """Through a run directory, with its rows and summary. Returns what the first process said."""
    first = cli("train", *overrides, *sabotage(stop), "hydra.run.dir=run")
    assert first.code == 143, first.err
    assert outcome(train("run", *overrides)) == outcome(train("whole", *overrides))
    return first.err


def assert_resumes_in_memory(*overrides, stop=63):
    """Save an experiment at step `stop` and let it go on. A new build that loads the file must end on the same bits,
    and evaluate the same. Only the first is evaluated on the way, which must leave no trace. Returns the second."""
    config, checkpoint = checked(overrides), Path("halfway.pt")
    with contextlib.closing((first := build(config)).source):
        advance(first, stop)
        assert first.clock.step < first.clock.total
        tensor_files.save(checkpoint, {"experiment": first.state_dict()})
        evaluate(first, config)
        advance(first, first.clock.total)
        expected = stored_bits(first), evaluate(first, config)
    with contextlib.closing((second := build(config, resuming=True)).source):
        second.load_state_dict(tensor_files.load(checkpoint)["experiment"])
        assert not second.source.losses
        advance(second, second.clock.total)
        found = stored_bits(second), evaluate(second, config)
    different = [place for place in found[0] | expected[0] if found[0].get(place) != expected[0].get(place)]
    assert not different, f"the state differs at {different}"
    assert found[1] == expected[1]
    return second


def advance(experiment, step):
    """Train up to a step, with the shortcuts that a run takes."""

    def is_early():
        return experiment.clock.step < step

    experiment.source.collect_blocks_while(is_early)
    loop.train(experiment, is_early)


def evaluate(experiment, config):
    agent, source = experiment.agent, experiment.source
    if roster := getattr(source, "roster", None):
        evaluation = TeamEvaluation(roster, source.members(False), {"random": ()}, source.context, config["eval"])
        return evaluation.on(make_env(config)).metrics()
    return Evaluation(agent.context, agent.policy, experiment.hooks, config["eval"]).on(make_env(config)).metrics()


def stored_bits(experiment):
    """Each entry that a checkpoint of the experiment has, by its place."""

    def bits(value):
        if isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
            array = value.numpy() if isinstance(value, torch.Tensor) else value
            return array.dtype, array.shape, array.tobytes()
        return value if isinstance(value, set) else repr(value)

    tensor_files.save(Path("state.pt"), experiment.state_dict())
    entries = leaves(tensor_files.load(Path("state.pt")))
    # `reward_sum` only checks a replay. An env that saves itself is never replayed, and starts that sum anew.
    return {place: bits(value) for place, value in entries.items() if place[-1] != "reward_sum"}
