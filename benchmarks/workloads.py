"""The workloads of the speed benchmark: one set of hyperparameters each, for every contender."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    agent: str
    env: str
    width: int  # of both hidden layers, or of three transformer blocks; 0 for the convolutional encoder alone
    batch_size: int
    warm: int  # steps before the timing starts; they cover compilation and the buffer's warm-up
    timed: int
    num_envs: int = 1
    rollout: int = 0  # or the context of a transformer
    epochs: int = 0
    train_every: int = 1
    memory: int = 0  # the size of an LSTM
    hindsight: bool = False

    @property
    def contenders(self):
        peers = ["transformers"] if self.agent == "dt" else ["sb3"] if self.memory or self.hindsight else ["sb3", "sbx"]
        return [*peers, "eager", "compiled", "floor"]


WARMUP, CAPACITY, TARGET_EVERY, EPSILON, SIGMA, LR = 500, 100_000, 250, 0.05, 0.1, 3e-4

WORKLOADS = {
    "ppo_cartpole": Workload("ppo", "CartPole-v1", 64, 256, 4096, 40_960, num_envs=8, rollout=128, epochs=4),
    "ppo_halfcheetah": Workload("ppo", "HalfCheetah-v5", 64, 64, 2048, 6144, rollout=2048, epochs=10),
    "dqn_cartpole": Workload("dqn", "CartPole-v1", 64, 64, 600, 3000),
    "td3_pendulum": Workload("td3", "Pendulum-v1", 64, 128, 600, 1800),
    "td3_halfcheetah": Workload("td3", "HalfCheetah-v5", 256, 256, 600, 600),
    "sac_halfcheetah": Workload("sac", "HalfCheetah-v5", 256, 256, 600, 600),
    "ppo_lstm": Workload("ppo", "CartPole-v1", 64, 256, 512, 5120, num_envs=8, rollout=32, epochs=10, memory=64),
    "dqn_hindsight": Workload("dqn", "longrein.envs.tasks:BitFlipping", 64, 64, 600, 1800, hindsight=True),
    "dqn_pong": Workload("dqn", "ALE/Pong-v5", 0, 32, 600, 600, train_every=4),
    "dt_halfcheetah": Workload("dt", "HalfCheetah-v5", 128, 64, 3, 12, rollout=20),
}
