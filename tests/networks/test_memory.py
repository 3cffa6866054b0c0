import numpy as np
import onnxruntime
import pytest
import torch
from agreement import assert_compiled_agrees
from helpers import checked, cli, kind_for, probe, small, train, trained, world
from torch import nn

import longrein
from longrein import ConfigError, loop
from longrein.assembly.components import make_env
from longrein.networks.recurrent import GRU, LSTM, MEMORY


def memory(cell="gru"):
    return [
        f"network.memory={cell}",
        "network.memory_size=5",
        "network.memory_span=4",
        "network.memory_inputs=[action,reward]",
    ]


@pytest.mark.parametrize(("ours", "theirs"), [(GRU, nn.GRUCell), (LSTM, nn.LSTMCell)])
def test_the_cells_are_pytorchs(ours, theirs):
    cell, reference = ours(3, 4, 16), theirs(3, 4)
    layers = {"ih": cell.inputs, "hh": cell.recurrent}
    reference.load_state_dict(
        {f"{kind}_{name}": getattr(layers[name], kind) for kind in ("weight", "bias") for name in layers}
    )
    x, state = torch.randn(2, 3), torch.randn(2, cell.state_size)
    expected = reference(x, state) if ours is GRU else torch.cat(reference(x, state.chunk(2, 1)), 1)
    torch.testing.assert_close(cell(cell.inputs(x), state), expected)


def played(run, count):
    """Steps, with nothing learned."""
    steps = [step for _ in range(count) for step in run.source.collect()]
    for step in steps:
        run.buffer.add(step)
    return steps


@pytest.mark.parametrize("env", [probe("Noise"), [*world("walks", mode="NextStep"), "env.batched=true"]])
def test_ppos_first_ratio_is_one_for_every_step_also_in_mid_episode(env, monkeypatch):
    run = longrein.build([*small("ppo"), *env, *memory("lstm"), "agent.lr=0.05", "agent.normalize_observations=true"])
    loop.train(run, lambda: run.clock.step < 40)
    steps, agent = played(run, 10), run.agent
    batch = agent._recalled(run.signals.label(next(run.buffer.batches())))
    acted = []
    for step in steps:
        inputs = run.agent.context.tensors(agent.policy.encoder.with_memory(step.observation, step.columns[MEMORY]))
        action = torch.from_numpy(agent.context.spaces.actions.to_agent(step.action))
        acted.append(agent.policy.evaluate(agent.policy.encoder(inputs), action, inputs)[0])
    samples, old = agent.prepare(batch)
    assert any(step.columns[MEMORY].any() for step in steps[:1] + steps[4:5])
    torch.testing.assert_close(old, torch.stack(acted, 1).flatten())
    kl, clipped = agent.step(samples, old, torch.tensor([16, 17, 18, 19, 8, 9, 10, 11]), torch.full((8,), 1 / 8))[3:5]
    assert abs(kl) < 1e-7 and clipped == 0


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
def test_replay_rebuilds_the_memory_that_acted_and_a_time_limit_keeps_its_own(buffer):
    own = ["network.burn_in=12", "buffer.n_step=3", "buffer.batch_size=200", "buffer.capacity=80"]
    run = longrein.build([*small("dqn", buffer), *probe("Noise"), *memory(), *own])
    steps = played(run, 40)
    rows = {step.observation[env].tobytes(): (number, env) for number, step in enumerate(steps) for env in (0, 1)}
    batch, encoder, limits = run.agent._recalled(run.buffer.sample()), run.agent.policy.encoder, 0
    for row, column in batch.mask.nonzero().tolist():
        number, env = rows[batch.observation["observation"][row, column].numpy().tobytes()]
        step, left = steps[number], batch.next_observation[MEMORY][row, column]
        np.testing.assert_allclose(batch.observation[MEMORY][row, column], step.columns[MEMORY][env], atol=1e-5)
        assert step.columns[MEMORY][env].any() == (step.time[env] > 0)
        state = encoder.advance(run.agent.context.tensors(encoder.with_memory(step.observation, step.columns[MEMORY])))[
            env, -5:
        ]
        np.testing.assert_allclose(left, [*state.tolist(), step.action[env] - 5, step.reward[env], 1], atol=1e-5)
        limits += step.truncated[env]
    assert limits and batch.mask[:, 0].all() and len(batch.mask) == 200  # No row is padding or burn-in.
    torch.testing.assert_close(batch.columns["target_memory"], batch.next_observation[MEMORY])


def test_no_sequence_runs_on_from_the_newest_step_to_the_oldest():
    run = longrein.build([*small("dqn"), *probe("Counter", length=1000), *memory(), "buffer.batch_size=400"])
    played(run, 45)
    sequences = run.buffer.sample().sequences
    shown, follows = sequences["observation"][..., 0], sequences["follows"][:, 1:]
    assert torch.equal(follows, shown.diff() == 1) and not follows.all()


def test_a_sequence_is_drawn_by_its_mean_priority_and_weighted_against_that():
    own = ["buffer.alpha=1", "buffer.beta=1", "buffer.batch_size=8000", "env.num_envs=1", "buffer.capacity=8"]
    run = longrein.build([*small("dqn", "prioritized"), *probe("Counter"), *memory(), *own])
    played(run, 8)
    run.buffer._prioritize(np.arange(8), np.array([9.0, 1, 1, 1, 1, 1, 1, 1]))
    batch = run.buffer.sample()
    assert (batch.slot.view(-1, 4) == 0).any(1).float().mean() == pytest.approx(0.75, abs=0.03)
    assert (np.bincount(batch.slot, batch.weight) / batch.weight.sum().item()).tolist() == pytest.approx(
        [1 / 8] * 8, abs=0.015
    )


@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_a_traced_memory_learns_what_an_eager_one_does(agent, setting, traces, notices):
    replayed = [] if agent == "ppo" else ["network.burn_in=2", "buffer.n_step=2"]
    assert_compiled_agrees(*setting(agent, steps=60), *memory(), *replayed)
    assert traces and not notices


def test_with_demonstrations_and_priorities(experience):
    env = probe("Noise", action="continuous")
    run = trained(*small("sac", "prioritized", 40), *env, *memory(), f"buffer.demonstrations={experience(*env)}")
    assert run.agent.updates and len(set(run.buffer.demonstration_buffer.tree.weights[:100].tolist())) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"), [("sac", probe("Noise", action="continuous")), ("dqn", [*world("Doors"), "env.action_mask=true"])]
)
def test_the_loaded_policy_onnx_and_collect_carry_the_state(agent, env):
    run = train("run", *small(agent), *env, *memory("lstm"), "agent.lr=0.03")
    assert (
        cli("export", "run", "--onnx", "policy.onnx").code
        == cli("collect", "run", "--episodes", 2, "--out", "data").code
        == 0
    )
    policy, session = longrein.load("run"), onnxruntime.InferenceSession("policy.onnx")
    assert policy.evaluate().returns.mean() == pytest.approx(run.summary()["eval_return"])
    game = make_env(run.config() | {"env": run.config()["env"] | {"action_mask": False}}).make()
    for seed in range(4):
        policy.reset()
        (shown, info), reward, over, state = game.reset(seed=seed), 0.0, False, np.zeros((1, 13), np.float32)
        while not over:
            mask = {"action_mask": info["action_mask"][None] > 0} if info else {}
            found, state = session.run(
                None, {"observation": shown[None], "state": state, "reward": np.float32([reward]), **mask}
            )
            action = policy.act(shown, reward, info.get("action_mask"))
            np.testing.assert_allclose(found[0], action, atol=1e-4)
            np.testing.assert_allclose(state[0, :10], policy._player.carry[0, -10:], atol=1e-4)
            shown, reward, *endings, info = game.step(action)
            over = any(endings)


@pytest.mark.parametrize("agent", ["ppo", "dqn", "td3"])
def test_a_cue_is_remembered_along_a_corridor(agent):
    env = ["env=corridor" + "_continuous" * (kind_for(agent) == "continuous"), "env.kwargs.length=3", "device=cpu"]
    own = (
        ["steps=3072", "buffer.length=32"]
        if agent == "ppo"
        else ["steps=2400", "buffer.warmup=400", "network.burn_in=0"]
    )
    quick = ["network.memory_span=8", "network.memory_inputs=[]", "eval.every=0"]
    assert train("run", f"agent={agent}", *env, *own, *quick).summary()["eval_return"] == 1


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("network.memory_size=8", "no effect without memory"),
        ("network.memory=gru network.burn_in=2", "replayed transitions"),
        ("network.memory=gru agent.batch_size=100", "agent.batch_size=112"),
        ("agent=dqn network.memory=gru buffer.batch_size=8", "buffer.batch_size=16"),
        ("agent=dqn env=bit_flipping buffer=hindsight network.memory=gru", "rules out buffer=hindsight"),
        ("agent=iql network.memory=gru", "learns from sequences"),
        ("network.memory=gru network.memory_span=5000", "1024"),
    ],
)
def test_refusals(overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        checked(overrides.split())
