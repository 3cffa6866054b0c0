"""Kill runs of every agent with SIGKILL at a random moment, resume them, and compare them with unbroken ones.

python benchmarks/kills.py [KILLS] [PROCESSES]

With several processes, it kills a random one of them.
"""

import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time

import psutil

import longrein
from longrein.store.directory import RunDirectory

OFF_POLICY = ["steps=400", "buffer.warmup=100", "buffer.train_every=2", "buffer.updates=1", "buffer.batch_size=32"]
OFF_POLICY += ["exploration.random_steps=50"]
MEMORY = ["network.memory_size=16", "network.memory_span=4"]
MASKED = ["env=corridor", "env.kwargs.masked=true", "env.action_mask=true"]
PPO = ["steps=2048", "buffer.length=32", "agent.epochs=2"]
OFFLINE = ["steps=150", "env=pendulum", "dataset=ddpg", "buffer.batch_size=32"]
OWN = {  # The first word is the agent.
    "dqn": [*OFF_POLICY, "buffer=prioritized", "buffer.n_step=3", "exploration=noisy_net"],
    "ddpg": [*OFF_POLICY, "exploration=parameter_noise"],
    "td3": [*OFF_POLICY, "env=hopper", "exploration=ou"],
    "sac": [*OFF_POLICY, "reward_signal=[extrinsic,rnd]"],
    "tqc": [*OFF_POLICY, "exploration=pink"],
    **dict.fromkeys(("rainbow", "qr_dqn", "crossq", "droq", "xqc"), OFF_POLICY),
    "ppo": [*PPO, "env=hopper", "reward_signal=[extrinsic,curiosity]"],
    "pqn": PPO,
    **{agent: ["steps=3000"] for agent in ("reinforce", "vpg", "a2c")},
    **dict.fromkeys(("bc", "td3_bc", "iql", "dt"), OFFLINE),
    "ppo with memory and masks": [*PPO, *MASKED, *MEMORY, "network.memory=lstm"],
    "ppo on a batched env": [*PPO, "env.batched=true"],
    "dqn with memory and masks": [*OFF_POLICY, *MASKED, *MEMORY],
    "sac with memory": [*OFF_POLICY, "env=pendulum_no_velocity", *MEMORY],
    "dqn with hindsight": [*OFF_POLICY, "env=bit_flipping", "buffer=hindsight"],
    "td3 with demonstrations": [*OFF_POLICY, "buffer.demonstrations=ddpg"],
}
SHARED = ["agent.hidden=[32]", "compile=false", "log.every=50", "eval.every=0", "eval.episodes=1", "eval.max_steps=50"]


ON_SEVERAL_PROCESSES = ("ddpg", "dqn", "sac", "ppo", "iql", "sac with memory", "reinforce")


def train(agent, name, more):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    overrides = [f"agent={agent.split()[0]}", *SHARED, *OWN[agent], *more, "checkpoint.every_seconds=0.1"]
    longrein.train([*overrides, f"hydra.run.dir={name}"])


def outcome(name):
    run = RunDirectory(name)
    rows = [{key: value for key, value in row.items() if not key.startswith("time/")} for row in run.rows()]
    return run.summary()["status"], run.summary()["weights_sha256"], rows


def main(kills=100, processes=1):
    def start(agent, name):
        more = [f"processes={processes}", f"env.num_envs={2 * processes}"][: 1 + (OWN[agent] is not OFFLINE)]
        more += [f"buffer.episodes={processes}"] if agent == "reinforce" else []
        process = multiprocessing.Process(target=train, args=(agent, name, more if processes > 1 else []))
        process.start()
        return process

    agents, killed, same, attempt = list(ON_SEVERAL_PROCESSES if processes > 1 else OWN), 0, 0, 0
    for agent in agents:
        start(agent, agent).join()
        assert RunDirectory(agent).is_finished(), f"{agent} does not run"
    while killed < kills:
        agent, attempt = agents[killed % len(agents)], attempt + 1
        process, run = start(agent, f"try{attempt}"), RunDirectory(f"try{attempt}")
        while not run.summary_file.exists() and process.is_alive():
            time.sleep(0.005)
        time.sleep(random.random() * RunDirectory(agent).summary()["train_seconds"])
        with contextlib.suppress(psutil.NoSuchProcess):
            random.choice([leader := psutil.Process(process.pid), *leader.children()]).kill()
        process.join()
        if not process.exitcode or run.is_finished():
            continue  # It was too quick, and does not count.
        start(agent, run.path).join()
        killed += 1
        if outcome(run.path) == outcome(agent) and run.is_finished():
            same += 1
        else:
            print(f"{agent} ended differently after a kill.")
    print(f"{killed} kills, {same} identical results")
    return killed == same


if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(
        ["longrein.commands.resume", "longrein.runs.starting", "gymnasium.envs.mujoco"]
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(not main(*map(int, sys.argv[1:])))
