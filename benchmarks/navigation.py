"""MAPPO on VMAS's navigation, beside TorchRL's with the settings of its tutorial on multi-agent PPO.

pip install -r benchmarks/requirements.txt
python benchmarks/navigation.py [longrein | compiled | torchrl] SEED

Both policies are measured on the same 1,000 deterministic episodes. The speed is in steps per CPU second on one thread,
without the first rollout and its update.
"""

import sys
import tempfile
import time

import torch
import vmas

ENVS, LENGTH, ROLLOUTS, EPOCHS, MINIBATCH, AGENTS, WIDTH = 60, 100, 10, 30, 400, 3, 256
RATE, CLIP, GAMMA, LAMBDA, ENTROPY, MOST_NORM = 3e-4, 0.2, 0.99, 0.9, 1e-4, 1.0
TIMES = []


def ours(seed, compiled):
    import longrein

    overrides = f"""agent=mappo env=vmas tuned=null env.kwargs.n_agents={AGENTS} env.num_envs={ENVS} seed={seed}
        buffer.length={LENGTH} steps={ROLLOUTS * ENVS * LENGTH} agent.epochs={EPOCHS} agent.hidden=[{WIDTH},{WIDTH}]
        agent.batch_size={MINIBATCH * AGENTS} agent.lr={RATE} agent.clip={CLIP} agent.gae_lambda={LAMBDA}
        agent.entropy_bonus={ENTROPY} agent.max_grad_norm={MOST_NORM} agent.value_weight=1 device=cpu eval.episodes=0
        reward_signal.extrinsic.gamma={GAMMA} network.critic_inputs=[privileged_state] compile={compiled}
        agent.normalize_observations=false reward_signal.extrinsic.normalize=false
        log.every={ENVS * LENGTH} logger._target_=simulator.Stopwatch"""
    with tempfile.TemporaryDirectory() as folder:
        longrein.train([*overrides.split(), f"hydra.run.dir={folder}"])
        policy = longrein.load(folder)
    TIMES.extend(sys.modules["simulator"].Stopwatch.times)
    return lambda observations: [torch.from_numpy(policy.act_batch(each.numpy())) for each in observations]


def torchrl(seed):
    from tensordict.nn import NormalParamExtractor, TensorDictModule, set_composite_lp_aggregate
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
    from torchrl.envs import VmasEnv
    from torchrl.modules import MultiAgentMLP, ProbabilisticActor, TanhNormal
    from torchrl.objectives import ClipPPOLoss, ValueEstimators

    set_composite_lp_aggregate(False).set()
    torch.manual_seed(seed)
    env = VmasEnv("navigation", num_envs=ENVS, continuous_actions=True, max_steps=LENGTH, n_agents=AGENTS, seed=seed)
    seen, frames = ("agents", "observation"), ENVS * LENGTH

    def network(outputs, centralized):
        layers = {"depth": 2, "num_cells": WIDTH, "activation_class": torch.nn.Tanh, "share_params": True}
        return MultiAgentMLP(env.observation_spec[seen].shape[-1], outputs, AGENTS, centralized=centralized, **layers)

    body, spread = (
        torch.nn.Sequential(network(4, False), NormalParamExtractor()),
        [("agents", "loc"), ("agents", "scale")],
    )
    sampling = {"out_keys": [env.action_key], "distribution_class": TanhNormal, "return_log_prob": True}
    actor = ProbabilisticActor(TensorDictModule(body, [seen], spread), in_keys=spread, **sampling)
    critic = TensorDictModule(network(1, True), [seen], [("agents", "state_value")])
    losses = ClipPPOLoss(actor, critic, clip_epsilon=CLIP, entropy_coeff=ENTROPY, normalize_advantage=False)
    flags = {name: ("agents", name) for name in ("done", "terminated")}
    losses.set_keys(reward=env.reward_key, action=env.action_key, value=("agents", "state_value"), **flags)
    losses.make_value_estimator(ValueEstimators.GAE, gamma=GAMMA, lmbda=LAMBDA)
    optimizer = torch.optim.Adam(losses.parameters(), RATE)
    buffer = ReplayBuffer(storage=LazyTensorStorage(frames), sampler=SamplerWithoutReplacement(), batch_size=MINIBATCH)
    for rollout in Collector(env, actor, frames_per_batch=frames, total_frames=ROLLOUTS * frames):
        for name, key in flags.items():
            rollout["next", key] = rollout["next", name].unsqueeze(-1).expand_as(rollout["next", env.reward_key])
        with torch.no_grad():
            losses.value_estimator(
                rollout, params=losses.critic_network_params, target_params=losses.target_critic_network_params
            )
        buffer.extend(rollout.reshape(-1))
        for _ in range(EPOCHS * frames // MINIBATCH):
            terms = losses(buffer.sample())
            (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
            torch.nn.utils.clip_grad_norm_(losses.parameters(), MOST_NORM)
            optimizer.step()
            optimizer.zero_grad()
        TIMES.append(time.process_time())
    return lambda observations: [*body(torch.stack(observations, 1))[0].tanh().unbind(1)]


@torch.no_grad()
def mean_return(act):
    env = vmas.make_env("navigation", 1000, max_steps=LENGTH, n_agents=AGENTS)
    observations, total, running = env.reset(seed=0), 0.0, torch.ones(1000, dtype=torch.bool)
    while running.any():
        observations, rewards, done, _ = env.step(act(observations))
        total, running = total + (torch.stack(rewards) * running).mean().item(), running & ~done
    return total


if __name__ == "__main__":
    torch.set_num_threads(1)
    who, seed = sys.argv[1], int(sys.argv[2])
    act = torchrl(seed) if who == "torchrl" else ours(seed, who == "compiled")
    speed = (ROLLOUTS - 1) * ENVS * LENGTH / (TIMES[-1] - TIMES[0])
    print(f"{who}, seed {seed}: return {mean_return(act):.3f}, {speed:.0f} steps per CPU second")
