"""The workloads of the speed benchmark: one set of hyperparameters each, for every contender."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    agent: str
    env: str
    width: int  # of both hidden layers, or of three transformer blocks; 0 for the convolutional encoder alone
    batch_size: int
    lap: int  # the steps that are timed together
    warm_laps: int = 1  # before the timing starts; they cover compilation and the buffer's warm-up
    num_envs: int = 1
    rollout: int = 0  # or the context of a transformer
    epochs: int = 0
    train_every: int = 1
    memory: int = 0  # the size of an LSTM
    hindsight: bool = False
    batched: str = ""  # `gym` or `envpool`: whose batched form Longrein steps. Stable-Baselines3 steps plain envs.
    tensor: str = ""  # the `env` file of the `TensorEnv` that Longrein steps in place of `env`
    peers: tuple[str, ...] = ("sb3",)  # The first is the yardstick.

    @property
    def contenders(self):
        return [*self.peers, "eager", "compiled", "floor"]


WARMUP, CAPACITY, TARGET_EVERY, EPSILON, SIGMA, LR = 500, 100_000, 250, 0.05, 0.1, 3e-4

CARTPOLE, CHEETAH = "CartPole-v1", "HalfCheetah-v5"
BOTH, ALL = ("sb3", "sbx"), ("sb3", "sbx", "rejax")
EIGHT = {"num_envs": 8, "rollout": 128, "epochs": 4}

WORKLOADS = {
    "ppo_cartpole": Workload("ppo", CARTPOLE, 64, 256, 4096, **EIGHT, peers=ALL),
    "ppo_batched": Workload("ppo", CARTPOLE, 64, 256, 4096, **EIGHT, batched="gym"),
    "ppo_1024": Workload("ppo", CARTPOLE, 64, 4096, 65_536, 1, 1024, 32, 4, batched="gym", peers=("rejax",)),
    "ppo_tensor": Workload("ppo", CARTPOLE, 64, 256, 16_384, **EIGHT, tensor="tensor_cartpole", peers=("rejax",)),
    "ppo_tensor_1024": Workload(
        "ppo", CARTPOLE, 64, 4096, 65_536, 1, 1024, 32, 4, tensor="tensor_cartpole", peers=("rejax",)
    ),
    "ppo_halfcheetah": Workload("ppo", CHEETAH, 64, 64, 2048, rollout=2048, epochs=10, peers=BOTH),
    "ppo_envpool": Workload("ppo", CHEETAH, 64, 256, 2048, **EIGHT, batched="envpool"),
    "dqn_cartpole": Workload("dqn", CARTPOLE, 64, 64, 600, peers=ALL),
    "dqn_late": Workload("dqn", CARTPOLE, 64, 64, 550, warm_laps=10),  # after 5,000 updates
    "td3_pendulum": Workload("td3", "Pendulum-v1", 64, 128, 300, 2, peers=BOTH),
    "td3_halfcheetah": Workload("td3", CHEETAH, 256, 256, 110, 5, peers=BOTH),
    "sac_halfcheetah": Workload("sac", CHEETAH, 256, 256, 75, 7, peers=BOTH),
    "sac_tensor": Workload("sac", "Pendulum-v1", 64, 128, 300, 2, tensor="tensor_pendulum"),
    "xqc_halfcheetah": Workload("xqc", CHEETAH, 128, 128, 135, 4, peers=()),
    "ppo_lstm": Workload("ppo", CARTPOLE, 64, 256, 1024, 1, 8, 32, 10, memory=64),
    "dqn_hindsight": Workload("dqn", "longrein.envs.tasks:BitFlipping", 64, 64, 300, 2, hindsight=True),
    "dqn_pong": Workload("dqn", "ALE/Pong-v5", 0, 32, 132, 4, train_every=4),
    "dt_halfcheetah": Workload("dt", CHEETAH, 128, 64, 3, rollout=20, peers=("transformers",)),
}
