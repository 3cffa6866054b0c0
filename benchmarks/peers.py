"""The other libraries as contenders."""

import itertools

import numpy as np
import torch
from laps import DEVICE, SEED, Laps
from ours import recipe
from workloads import CAPACITY, EPSILON, LR, SIGMA, TARGET_EVERY, WARMUP


def time_peer(work, library):
    """Stable-Baselines3 and SBX share an interface."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    env = make_vec_env(recipe(work).make if not work.width or work.hindsight else work.env, work.num_envs, int(SEED))
    settings = {"learning_rate": LR, "batch_size": work.batch_size}
    if work.width:
        settings |= {"policy_kwargs": {"net_arch": [work.width] * 2}}
    if work.agent == "ppo":
        settings |= {"n_steps": work.rollout, "n_epochs": work.epochs}
    else:
        settings |= {"learning_starts": WARMUP, "buffer_size": CAPACITY, "train_freq": work.train_every}
    if work.agent == "dqn":
        settings |= {"exploration_initial_eps": EPSILON, "exploration_final_eps": EPSILON}
        settings |= {"target_update_interval": TARGET_EVERY * work.train_every}
    if work.agent == "td3":
        shape = env.action_space.shape
        settings |= {"action_noise": NormalActionNoise(np.zeros(shape), np.full(shape, SIGMA))}
    algorithm, policy = getattr(__import__(library), work.agent.upper()), "MlpPolicy" if work.width else "CnnPolicy"
    if work.memory:  # One LSTM for actor and critic, as ours is.
        algorithm, policy = __import__("sb3_contrib").RecurrentPPO, "MlpLstmPolicy"
        settings["policy_kwargs"] |= {"lstm_hidden_size": work.memory, "shared_lstm": True, "enable_critic_lstm": False}
    if work.hindsight:
        settings["replay_buffer_class"], policy = __import__(library).HerReplayBuffer, "MultiInputPolicy"
    model = algorithm(policy, env, seed=int(SEED), device=DEVICE, **settings)
    per_count = work.num_envs * work.rollout // work.batch_size if work.agent == "ppo" else 1  # PPO counts epochs
    for lap in itertools.count():
        model.learn(work.lap, reset_num_timesteps=not lap)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        model.ep_info_buffer.clear()
        Laps.report(updates=model._n_updates * per_count, score=float(np.mean(returns)) if returns else None)


def time_rejax(work):
    """Its env is gymnax's CartPole, compiled into the training step. It is spared its evaluations."""
    import jax
    import rejax

    settings = {"env": work.env, "num_envs": work.num_envs, "learning_rate": LR}
    if work.agent == "ppo":
        batches = work.num_envs * work.rollout // work.batch_size
        settings |= {"num_steps": work.rollout, "num_epochs": work.epochs, "num_minibatches": batches}
        algorithm = rejax.PPO.create(**settings, agent_kwargs={"activation": "tanh"}, max_grad_norm=0.5)
        turns, updates = work.lap // (work.num_envs * work.rollout), lambda state: state.actor_ts.step
    else:
        settings |= {"buffer_size": CAPACITY, "fill_buffer": WARMUP, "batch_size": work.batch_size, "ddqn": False}
        settings |= {"eps_start": EPSILON, "eps_end": EPSILON, "target_update_freq": TARGET_EVERY}
        algorithm = rejax.DQN.create(**settings, agent_kwargs={"activation": "relu"}, max_grad_norm=10.0)
        turns, updates = work.lap, lambda state: state.q_ts.step
    lap = jax.jit(lambda state: jax.lax.fori_loop(0, turns, lambda _, each: algorithm.train_iteration(each), state))
    state = algorithm.init_state(jax.random.PRNGKey(int(SEED)))
    lap(lap(state))  # The first lap changes types in the state, so the second is compiled again.
    while True:
        state = jax.block_until_ready(lap(state))
        Laps.report(updates=int(updates(state)))


def time_transformers(work):
    """Hugging Face's Decision Transformer on one fixed batch, so it pays nothing for sampling."""
    from transformers import DecisionTransformerConfig, DecisionTransformerModel

    spaces, shape = recipe(work).spaces(), (work.batch_size, work.rollout)
    sizes = {"state_dim": spaces.observation.shape[0], "act_dim": spaces.actions.size}
    config = DecisionTransformerConfig(**sizes, hidden_size=work.width, n_layer=3, attn_pdrop=0.0, max_ep_len=1000)
    model = DecisionTransformerModel(config).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=1e-4)
    states, actions, returns = (torch.randn(*shape, size, device=DEVICE) for size in (*sizes.values(), 1))
    ones = torch.ones(shape, dtype=torch.long, device=DEVICE)

    for lap in itertools.count(1):
        for _ in range(work.lap):
            output = model(states, actions, returns_to_go=returns, timesteps=ones, attention_mask=ones)
            optimizer.zero_grad()
            (output.action_preds - actions).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
        Laps.report(updates=lap * work.lap)
