"""A researcher's own networks, agents and hooks."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils import prune

import longrein
from longrein import agents
from longrein.core import tree
from longrein.hooks import Hook
from longrein.loggers import Logger
from longrein.networks import Network, Optimizer

for _name in set(agents.__all__) - {"Agent"}:
    _stock = getattr(agents, _name)
    globals()[f"Empty{_name}"] = type(_stock)(f"Empty{_name}", (_stock,), {"__module__": __name__})


class Dense(nn.Sequential):
    def __init__(self, space, width=16):
        super().__init__(nn.Flatten(), nn.Linear(int(np.prod(space.shape)), width), nn.Tanh())


class Noisy(Dense):
    def __init__(self, space):
        super().__init__(space)
        self.append(nn.BatchNorm1d(16)).append(nn.Dropout(0.2))


class Branching(Dense):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else x * 0.5)


class Counting(Dense):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (1 + self.calls / 100)


class Concatenating(nn.Module):
    """Takes any observation."""

    def __init__(self, space):
        super().__init__()
        self.space, self.layer = space, nn.LazyLinear(4)

    def forward(self, x):
        return self.layer(torch.cat([leaf.reshape(len(leaf), -1) for leaf in tree.leaves(x)], 1))


class Joined(Concatenating):
    """Keeps the last observation."""

    transient = ("seen",)

    def forward(self, x):
        self.seen = x
        return super().forward(x)


class Unflat(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, x):
        return x[:, None]


class Gated(Network):
    def torso(self, inputs, hidden, activation):
        return nn.Sequential(nn.Linear(inputs, 2 * hidden[0]), nn.GLU(), self.regularizer(hidden[0]))


class Bare(Network):
    def torso(self, inputs, hidden, activation):
        return nn.Linear(inputs, 5)


class NormedPPO(agents.PPO):
    def __init__(self, context, **stock):
        super().__init__(context, **stock)
        self.critic.layers[0] = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8))


class NormedSAC(agents.SAC):
    def __init__(self, context, **stock):
        super().__init__(context, **stock)
        self.critics.layers[0] = nn.Sequential(self.critics.layers[0], nn.LayerNorm(8))


class WithTorchAdam(agents.PPO):
    def __init__(self, context, **options):
        super().__init__(context, **options)
        self.extra = nn.Linear(1, 1)
        self.adam = torch.optim.Adam(self.extra.parameters())


class Forgetful(agents.PPO):
    def __init__(self, context, *, twice: bool = False, **stock):
        super().__init__(context, **stock)
        self.spare = nn.Linear(1, 1)
        if twice:
            self.second = Optimizer(context, [*self.spare.parameters(), *self.critic.parameters()], 0.1)


class Annealing(agents.PPO):
    def learn(self, batch):
        self.value_weight *= 0.1 if self.clock_has_passed(40) else 1
        return super().learn(batch)

    def clock_has_passed(self, step):
        return self.context.clock.step > step


class Resetting(agents.SAC):
    def __init__(self, context, *, how: str = "all", **stock):
        super().__init__(context, **stock)
        self.every(7, getattr(self, f"_{how}"))

    def _all(self):
        self.reinitialize(self.critics, self.policy.head)

    def _last(self):
        self.reinitialize(self.critics.layers[-1], self.policy.head.layers[-1])

    def _replace(self):
        self.policy.head.layers[-1] = nn.Linear(8, 2)

    def _shrink(self):
        for weight in self.critics.parameters():
            weight.data = 0.5 * weight.data

    def _freeze(self):
        self.policy.head.layers[0].requires_grad_(self.updates % 2 == 0)


class Borrowing(agents.DQN):
    def __init__(self, context, *, run: str, **stock):
        super().__init__(context, **stock)
        self.policy.load_state_dict(longrein.load(run).network.state_dict())


class RowReader(Hook):
    def on_row(self, row):
        return {"stored": self.experiment.buffer.storage.added}


class Watcher(Hook):
    def __init__(self, context, *, until: int = 10**9, at_row: bool = True):
        super().__init__(context)
        self.until, self.at_row = until, at_row

    def on_start(self):
        self.whole, self.started = self.experiment, np.ones(1)

    def __call__(self, step, buffer):
        if not self.at_row and self.context.clock.step == self.until:
            self.end_run("enough")

    def observation(self, observation):
        return observation

    def on_row(self, row):
        weights = self.whole.agent.policy.head.mlp.layers[0].weight
        self.log_histogram("weights", weights)
        self.log_image("signs", (weights > 0).float())
        if self.at_row and row["step"] == self.until:
            self.end_run("enough")
        return {"twice": 2 * row["step"]}


class Jittery(Dense):
    def forward(self, x):
        return super().forward(x + 0.1 * torch.randn_like(x))


class Frozen(Noisy):
    def __init__(self, space):
        super().__init__(space)
        self.requires_grad_(False).eval()


class Switching(agents.PPO):
    def __init__(self, context, **stock):
        super().__init__(context, **stock)
        self.weights = {"size": 1.0}
        self.every(8, lambda: self.weights.update(size=0.0))

    def added_loss(self, rows):
        return self.weights["size"] * self.critic(rows.features).square().mean()


class Spelled(agents.SAC):
    """It passes on only the options that it spells out."""

    def __init__(self, context, *, lr: float = 1e-3, hidden=(8,)):
        super().__init__(context, lr=lr, hidden=hidden)
        nn.init.zeros_(self.critics.layers[-1].weight)


class Pruned(agents.TD3):
    def __init__(self, context, **stock):
        super().__init__(context, **stock)
        prune.l1_unstructured(self.policy.head.layers[0], "weight", 0.5)
        nn.utils.parametrizations.spectral_norm(self.policy.head.layers[1])


class Halving(Hook):
    def observation(self, observation):
        return observation / 2

    def __call__(self, step, buffer):
        return {"reward": step.reward + step.observation[:, 0]}


class Dimming(Hook):
    """Shrinks the floats of any observation, more and more as the run goes on."""

    def __init__(self, context):
        super().__init__(context)
        self.factor = 1.0

    def observation(self, observation):
        return tree.apply(lambda leaf: leaf * self.factor if leaf.dtype.kind == "f" else leaf, observation)

    def __call__(self, step, buffer):
        self.factor *= 0.99


class EmptyPPO(agents.PPO):
    pass


class EmptyDQN(agents.DQN):
    pass


class Profiled(Logger):
    """Switches a profiler on at step 200 and off at step 1,000."""

    def log(self, row):
        if row["step"] == 200:
            self.profile.enable()
        elif row["step"] == 1000:
            self.profile.disable()
