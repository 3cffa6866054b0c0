"""Two ranks, each with half of every batch, learn what one process learns from the whole."""

import multiprocessing
import pickle
from pathlib import Path

import halves
import pytest
import torch
from helpers import AGENTS, OFFLINE, ON_POLICY, kind_for, probe, small

WHOLE = "agent.batch_size=20"  # One minibatch, since each rank shuffles its own samples.
CASES = {agent: [WHOLE] * (agent in ("ppo", "pqn")) for agent in (*AGENTS, "pqn", "qr_dqn", "tqc")} | {
    "ppo that stops its epochs early": [WHOLE, "agent.epochs=6", "agent.target_kl=1e-5"],
    "ppo with an adaptive learning rate": [WHOLE, "agent.desired_kl=1e-4"],
    "ppo with a bonus": [
        *(WHOLE, "reward_signal=[extrinsic,rnd]", "reward_signal.rnd.hidden=[4]", "reward_signal.rnd.scaling=returns"),
        "reward_signal.rnd.batch_size=20",
    ],
    "ppo with plain gradient descent": [WHOLE, "agent.optimizer=torch.optim.SGD", "agent.max_grad_norm=1e3"],
    "a2c with memory and clipping": [
        "network.memory=gru",
        "network.memory_size=4",
        "agent.max_grad_norm=0.01",
        "agent.optimizer=torch.optim.SGD",
    ],
    "dqn with windows of unequal lengths": ["buffer.n_step=3"],
    "sac with curiosity": ["reward_signal=[extrinsic,curiosity]", "reward_signal.curiosity.hidden=[4]"],
}
pytestmark = pytest.mark.xdist_group("halves")


@pytest.fixture(scope="module")
def results(tmp_path_factory, experience):
    cases = {}
    for name, own in CASES.items():
        env = probe("Noise", action=kind_for(agent := name.split()[0]))
        data = [f"dataset={experience(*env)}"] * (agent in OFFLINE) + ["agent.dropout=0"] * (agent == "dt")
        cases[name] = [*small(agent, steps=60 if agent in ON_POLICY else 40), *env, *data, "agent.lr=0.01", *own]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("halves"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        ranks = [
            multiprocessing.get_context("spawn").Process(target=halves.main, args=(rank, cases)) for rank in (0, 1)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(600)
            process.kill()
        found = [pickle.loads(Path(f"rank{rank}").read_bytes()) for rank in (0, 1)]
    assert [process.exitcode for process in ranks] == [0, 0], found[0]
    return found


@pytest.mark.parametrize("case", CASES)
def test_two_halves_make_the_update_of_the_whole(case, results):
    (before, whole, first), (*_, second) = (each[case] for each in results)
    assert torch.equal(first, second)
    assert (whole - before).abs().max() > 1e-3
    torch.testing.assert_close(first, whole, rtol=1e-4, atol=1e-5)
