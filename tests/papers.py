"""Each agent's update, worked out from its paper's formulas: in float64, a step at a time, with PyTorch's own
distributions and optimiser. It shares no code with the agents, only their initial weights and their noise."""

import copy
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import context
from torch.distributions import Categorical, Independent, Normal, TanhTransform, TransformedDistribution

from longrein import agents
from longrein.core import tree
from longrein.core.experience import Batch
from longrein.core.heads import Heads
from longrein.networks import Normalized

GAMMA, LR, ROWS, SIZE = 0.8, 0.02, 6, 3
SHARED = {"lr": LR, "hidden": (5,), "activation": "tanh", "normalize_observations": False}


class Paper:
    """`w` holds the weights, by the agent's names."""

    def __init__(self, agent, options):
        self.w = {name: value.detach().double().requires_grad_() for name, value in agent.learned_tensors().items()}
        self.rng, self.o, self.adams, self.updates = copy.deepcopy(agent.rng), options, {}, 0

    def noise(self, like):
        return torch.tensor(self.rng.standard_normal(tuple(like.shape), dtype=np.float32)).double()

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def mlp(self, name, x):
        return self.linear(f"{name}.layers.1", self.linear(f"{name}.layers.0", x).tanh())

    def q(self, name, index, state, action):
        (w0, w1), (b0, b1) = ([self.w[f"{name}.{kind}.{n}"][index] for n in (0, 1)] for kind in ("weights", "biases"))
        return ((torch.cat([state, action], -1) @ w0 + b0).tanh() @ w1 + b1)[:, 0]

    def pi(self, state):
        output, log_std = self.mlp("policy.head", state), self.w.get("policy.distribution.log_std")
        return Categorical(logits=output) if log_std is None else Independent(Normal(output, log_std.exp()), 1)

    def descend(self, loss, *prefixes, max_norm=None, lr=LR, **adam):
        weights = [weight for name, weight in self.w.items() if name.startswith(prefixes)]
        optimizer = self.adams.setdefault(prefixes, torch.optim.AdamW(weights, lr, **{"weight_decay": 0} | adam))
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, materialize_grads=True), strict=True):
            weight.grad = gradient
        torch.nn.utils.clip_grad_norm_(weights, max_norm or math.inf)
        optimizer.step()

    def trail(self, target, online, tau):
        for name, weight in self.w.items():
            if name.startswith(target):
                weight.data = tau * self.w[online + name.removeprefix(target)].data + (1 - tau) * weight.data


def transitions(batch):
    """The state, action, reward and next state, and the discount, which only a termination takes away."""
    fields = (batch.observation, batch.action, batch.reward, batch.next_observation)
    return *(field[:, 0] for field in fields), GAMMA * (1 - batch.terminated[:, 0].double())


def steps(batch):
    return batch.observation[batch.mask], batch.action[batch.mask]


def gae(batch, value, smoothing):
    """Advantages and value targets of the real steps, by the recursion of Schulman et al. (2016), equation 16."""
    advantages, targets = [], []
    for row, length in enumerate(batch.mask.sum(1).tolist()):
        later, own = 0.0, []
        for t in reversed(range(length)):
            now, after = (value(field[row, t]).item() for field in (batch.observation, batch.next_observation))
            delta = batch.reward[row, t].item() + (0 if batch.terminated[row, t] else GAMMA * after) - now
            ended = batch.terminated[row, t] or batch.truncated[row, t]
            later = delta + (0 if ended else GAMMA * smoothing * later)
            own.insert(0, (later, later + now))
        advantages, targets = advantages + [a for a, _ in own], targets + [target for _, target in own]
    return torch.tensor(advantages, dtype=torch.float64), torch.tensor(targets, dtype=torch.float64)


def standard(values):
    return (values - values.mean()) / values.std(correction=0)


def reinforce(p, batch):
    state, action = steps(batch)
    loss = -(p.pi(state).log_prob(action) * standard(gae(batch, lambda _: torch.zeros(1), 1)[0])).mean()
    p.descend(loss, "policy")
    return {"policy_loss": loss}


def vpg(p, batch):
    (state, action), (advantage, target) = steps(batch), gae(batch, lambda s: p.mlp("baseline", s), p.o["gae_lambda"])
    loss, entropy = -(p.pi(state).log_prob(action) * standard(advantage)).mean(), p.pi(state).entropy().mean()
    p.descend(loss - p.o["entropy_bonus"] * entropy, "policy")
    for _ in range(p.o["baseline_steps"]):
        value_loss = (p.mlp("baseline", state)[:, 0] - target).square().mean()
        p.descend(value_loss, "baseline", lr=p.o["baseline_lr"])
    return {"policy_loss": loss, "entropy": entropy, "value_loss": value_loss}


def actor_critic_step(p, policy_loss, state, target):
    value_loss, entropy = (p.mlp("critic", state)[:, 0] - target).square().mean(), p.pi(state).entropy().mean()
    loss = policy_loss + p.o["value_weight"] * value_loss - p.o["entropy_bonus"] * entropy
    p.descend(loss, "policy", "critic", max_norm=p.o["max_grad_norm"], eps=1e-5)
    return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


def a2c(p, batch):
    (state, action), (advantage, target) = steps(batch), gae(batch, lambda s: p.mlp("critic", s), p.o["gae_lambda"])
    return actor_critic_step(p, -(p.pi(state).log_prob(action) * advantage).mean(), state, target)


def ppo(p, batch):
    """Schulman et al. (2017), equations 7 and 9, with one minibatch."""
    (state, action), (advantage, target) = steps(batch), gae(batch, lambda s: p.mlp("critic", s), p.o["gae_lambda"])
    advantage, old, epochs = standard(advantage), p.pi(state).log_prob(action).exp().detach(), []
    for _ in range(p.o["epochs"]):
        ratio = p.pi(state).log_prob(action).exp() / old
        surrogate = torch.min(ratio * advantage, ratio.clip(1 - p.o["clip"], 1 + p.o["clip"]) * advantage)
        clipped = ((ratio - 1).abs() > p.o["clip"]).double().mean()
        epochs.append(actor_critic_step(p, -surrogate.mean(), state, target) | {"clip_fraction": clipped})
    return {name: sum(epoch[name] for epoch in epochs) / len(epochs) for name in epochs[0]}


def dqn(p, batch):
    def q(name, state):
        output = p.mlp(name, state)
        return output[:, :1] + output[:, 1:] - output[:, 1:].mean(1, keepdim=True) if p.o["dueling"] else output

    (state, action, reward, after, discount), rows = transitions(batch), range(ROWS)
    best = q("policy.head.mlp" if p.o["double"] else "target_head.network.mlp", after).argmax(1)
    error = q("policy.head.mlp", state)[rows, action] - reward
    error = error - discount * q("target_head.network.mlp", after)[rows, best].detach()
    loss = torch.where(error.abs() < 1, error**2 / 2, error.abs() - 0.5).mean()
    p.descend(loss, "policy", max_norm=p.o["max_grad_norm"])
    if p.updates % p.o["target_every"] == 0:
        p.trail("target_head.network", "policy.head", 1)
    return {"loss": loss}


def regress_critics(p, state, action, target, count=2):
    return sum((p.q("critics", n, state, action) - target.detach()).square().mean() for n in range(count)) / count


def lowest(p, name, state, action, count=2):
    return torch.stack([p.q(name, n, state, action) for n in range(count)]).min(0).values


def td3(p, batch):
    """Fujimoto et al. (2018), algorithm 1, and Fujimoto and Gu (2021), equations 3 and 5."""
    (state, action, reward, after, discount), o = transitions(batch), p.o
    noise = (o["target_noise"] * p.noise(action)).clip(-o["target_noise_clip"], o["target_noise_clip"])
    smoothed = (p.mlp("target_actor.network", after).tanh() + noise).clip(-1, 1)
    target = reward + discount * lowest(p, "target_critics.network", after, smoothed, o["critics"])
    losses = {"critic_loss": regress_critics(p, state, action, target, o["critics"])}
    p.descend(losses["critic_loss"], "critics")
    if p.updates % o["policy_delay"] == 0:
        chosen = p.mlp("policy.head", state).tanh()
        value = p.q("critics", 0, state, chosen)
        losses["actor_loss"] = -value.mean()
        if alpha := o.get("bc_alpha"):
            losses["actor_loss"] = -alpha / value.abs().mean().item() * value.mean() + ((chosen - action) ** 2).mean()
        p.descend(losses["actor_loss"], "policy")
        p.trail("target_actor.network", "policy.head", o["tau"])
        p.trail("target_critics.network", "critics", o["tau"])
    return losses


def sac(p, batch):
    """Haarnoja et al. (2018), equations 3, 5, 7 and 18, with the temperature learned as its logarithm."""

    def sample(state):
        mean, log_std = p.mlp("policy.head", state).chunk(2, 1)
        action = (mean + log_std.exp() * p.noise(mean)).tanh()
        return action, TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(1)

    (state, action, reward, after, discount), alpha = transitions(batch), p.w["log_temperature"].exp().item()
    following, log_prob = sample(after)
    target = reward + discount * (lowest(p, "target_critics.network", after, following) - alpha * log_prob)
    p.descend(critic_loss := regress_critics(p, state, action, target), "critics")
    chosen, log_prob = sample(state)
    p.descend(actor_loss := (alpha * log_prob - lowest(p, "critics", state, chosen)).mean(), "policy")
    p.descend(-(p.w["log_temperature"] * (log_prob.detach() - action.shape[1])).mean(), "log_temperature")
    p.trail("target_critics.network", "critics", p.o["tau"])
    return {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": -log_prob.mean()}


def projected(probabilities, values, atoms):
    """Bellemare et al. (2017), algorithm 1, for one row."""
    mass, gap = torch.zeros_like(atoms), (atoms[1] - atoms[0]).item()
    for probability, value in zip(probabilities, values.clip(atoms[0], atoms[-1]).tolist(), strict=True):
        place = (value - atoms[0].item()) / gap
        low = min(math.floor(place), len(atoms) - 2)
        mass[low] += probability * (low + 1 - place)
        mass[low + 1] += probability * (place - low)
    return mass


def support(p):
    return torch.linspace(*p.o["support"], p.o["atoms"], dtype=torch.float64)


def expectation(p, output):
    kind = p.o.get("value_head")
    return output.softmax(-1) @ support(p) if kind == "categorical" else output.mean(-1)


def distribution_loss(p, output, following, shift, discount):
    """For one row: cross-entropy, or Dabney et al. (2018), equation 10, as a mean."""
    following, shift = following.detach(), shift.detach()
    if p.o.get("value_head") == "categorical":
        return -projected(following.softmax(0), shift + discount * support(p), support(p)) @ output.log_softmax(0)
    if p.o.get("value_head") is None:
        return (output - shift - discount * following).square().sum()
    terms = []
    for number, quantile in enumerate(output):
        for error in shift + discount * following - quantile:
            huber = error**2 / 2 if abs(error) < 1 else abs(error) - 0.5
            terms.append(abs((2 * number + 1) / (2 * len(output)) - float(error < 0)) * huber)
    return sum(terms) / len(terms)


def distributional_dqn(p, batch):
    """With double Q-learning, and dueling on each atom as in Hessel et al. (2018)."""

    def z(name, state):
        output = p.mlp(name, state).view(-1, p.o["atoms"])
        return output[0] + output[1:] - output[1:].mean(0)

    losses = []
    for state, action, reward, after, discount in zip(*transitions(batch), strict=True):
        best = expectation(p, z("policy.head.mlp", after)).argmax()
        output, following = z("policy.head.mlp", state)[action], z("target_head.network.mlp", after)[best]
        losses.append(distribution_loss(p, output, following, reward, discount))
    p.descend(loss := sum(losses) / ROWS, "policy", max_norm=p.o["max_grad_norm"])
    if p.updates % p.o["target_every"] == 0:
        p.trail("target_head.network", "policy.head", 1)
    return {"loss": loss}


def pqn(p, batch):
    """Gallici et al. (2025), with Peng's Q(lambda) by its recursion, and one minibatch."""
    targets, smoothing = torch.zeros(batch.mask.shape, dtype=torch.float64), p.o["q_lambda"]
    for row, t in itertools.product(range(ROWS), reversed(range(4))):
        onward = p.mlp("policy.head.mlp", batch.next_observation[row, t]).max().item()
        if t < 3 and not batch.truncated[row, t]:
            onward = (1 - smoothing) * onward + smoothing * targets[row, t + 1]
        targets[row, t] = batch.reward[row, t] + (0 if batch.terminated[row, t] else GAMMA * onward)
    (state, action), losses = steps(batch), []
    for _ in range(p.o["epochs"]):
        losses.append(
            (p.mlp("policy.head.mlp", state)[range(len(action)), action] - targets.flatten()).square().mean() / 2
        )
        p.descend(losses[-1], "policy", max_norm=p.o["max_grad_norm"])
    return {"loss": sum(losses) / len(losses)}


def normalized(p, name, x, training):
    """A batch norm, a layer without a bias, a batch norm, the activation and the output."""

    def norm(name, x):
        mean, variance = p.w[f"{name}.running_mean"], p.w[f"{name}.running_var"]
        if training:
            mean.data, variance.data = 0.9 * mean.data + 0.1 * x.data.mean(0), 0.9 * variance.data + 0.1 * x.data.var(0)
            p.w[f"{name}.num_batches_tracked"].data += 1
            mean, variance = x.mean(0), x.var(0, correction=0)
        else:
            mean, variance = mean.detach(), variance.detach()
        return (x - mean) / (variance + 1e-5).sqrt() * p.w[f"{name}.weight"] + p.w[f"{name}.bias"]

    x = norm(f"{name}.torso.module.0.0.module", x) @ p.w[f"{name}.torso.module.1.linear.weight"].T
    return p.linear(f"{name}.output", norm(f"{name}.torso.module.1.regularizer.0.module", x).tanh())


def soft_critics(p, batch):
    """REDQ (Chen et al., 2021), TQC (Kuznetsov et al., 2020), CrossQ (Bhatt et al., 2024) and XQC."""
    (state, action, reward, after, discount), o = transitions(batch), p.o
    alpha, count, joint = p.w["log_temperature"].exp().item(), o.get("critics", 2), "bootstrap_mode" in o

    def sample(state, training):
        mean, log_std = (normalized(p, "policy.head", state, training) if joint else p.mlp("policy.head", state)).chunk(
            2, 1
        )
        raw = mean + log_std.exp() * p.noise(mean)
        return raw.tanh(), (Normal(mean, log_std.exp()).log_prob(raw) + 2 * raw.cosh().log()).sum(1)

    def z(name, x, training=False):
        if joint:
            return torch.stack([normalized(p, f"{name}.members.{n}", x, training) for n in range(count)])
        (w0, w1), (b0, b1) = ([p.w[f"{name}.{kind}.{n}"] for n in (0, 1)] for kind in ("weights", "biases"))
        return (x @ w0 + b0).tanh() @ w1 + b1

    def descend(loss, prefix):
        p.descend(loss, prefix, betas=(o.get("beta1", 0.9), 0.999))
        for name, weight in p.w.items() if o["network"].get("weight_norm") else ():
            if name.startswith(prefix) and weight.ndim == 2 and ".output." not in name:
                weight.data /= weight.data.norm(dim=1, keepdim=True)

    chosen = p.rng.permutation(count)[: o["critic_subset"]].tolist() if "critic_subset" in o else list(range(count))
    following, log_prob = (part.detach() for part in sample(after, False))
    both = torch.cat([torch.cat([state, action], 1), torch.cat([after, following], 1)])
    outputs = z("critics", both, True)
    later = (z("target_critics.network", both, True) if o["tau"] else outputs)[chosen, ROWS:]
    losses = []
    for row, n in itertools.product(range(ROWS), range(count)):
        kept = later[expectation(p, later[:, row]).argmin(), row]
        if dropped := o.get("dropped_quantiles"):
            kept = torch.stack(sorted(later[:, row].flatten())[: -dropped * count])
        shift = reward[row] - discount[row] * alpha * log_prob[row]
        losses.append(distribution_loss(p, outputs[n, row], kept, shift, discount[row]))
    descend(critic_loss := sum(losses) / len(losses), "critics")
    if o["tau"]:
        p.trail("target_critics.network", "critics", o["tau"])
    if p.updates % o.get("policy_delay", 1):
        return {"critic_loss": critic_loss}
    taken, log_prob = sample(state, True)
    values = expectation(p, z("critics", torch.cat([state, taken], 1)))
    value = values.mean(0) if o.get("actor_value") else values.min(0).values
    descend(actor_loss := (alpha * log_prob - value).mean(), "policy")
    wanted = -action.shape[1] * o.get("target_entropy_scale", 1)
    descend(-(p.w["log_temperature"] * (log_prob.detach() + wanted)).mean(), "log_temperature")
    return {"critic_loss": critic_loss, "actor_loss": actor_loss}


def iql(p, batch):
    """Kostrikov et al. (2022), equations 5 to 7, all from the weights before the update."""
    state, action, reward, after, discount = transitions(batch)
    given = action if action.is_floating_point() else torch.eye(3).double()[action]
    gap = lowest(p, "target_critics.network", state, given).detach() - p.mlp("value", state)[:, 0]
    losses = {
        "critic_loss": regress_critics(p, state, given, reward + discount * p.mlp("value", after)[:, 0]),
        "value_loss": ((p.o["expectile"] - (gap < 0).double()).abs() * gap**2).mean(),
        "actor_loss": -((p.o["beta"] * gap.detach()).exp().clip(max=100) * p.pi(state).log_prob(action)).mean(),
    }
    for loss, network in zip(losses.values(), ("critics", "value", "policy"), strict=True):
        p.descend(loss, network)
    p.trail("target_critics.network", "critics", p.o["tau"])
    return losses


def imitation_loss(output, action):
    return (
        ((output.tanh() - action) ** 2).mean()
        if action.is_floating_point()
        else -Categorical(logits=output).log_prob(action).mean()
    )


def bc(p, batch):
    state, action, *_ = transitions(batch)
    p.descend(loss := imitation_loss(p.mlp("policy.head", state), action), "policy")
    return {"loss": loss}


def dt(p, batch):
    """Chen et al. (2021), algorithm 1, on each segment's real steps alone, with one block and one head."""

    def norm(name, x):
        scaled = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        return scaled * p.w[f"policy.{name}.weight"] + p.w[f"policy.{name}.bias"]

    def dense(name, x):
        return p.linear(f"policy.{name}", x)

    outputs, block = [], "body.blocks.0"
    for row, real in enumerate(batch.mask):
        tokens = []
        for t in real.nonzero()[:, 0]:
            angles = [batch.columns["time"][row, t].item() / 10_000 ** (2 * pair / 4) for pair in (0, 1)]
            clock = torch.tensor([wave(angle) for angle in angles for wave in (math.sin, math.cos)]).double()
            inputs = (
                batch.columns["return_to_go"][row, t, None] / p.o["return_scale"],
                batch.observation[row, t],
                batch.action[row, t],
            )
            tokens += [dense(f"embeddings.{n}", x) + dense("time_embedding", clock) for n, x in enumerate(inputs)]
        x = norm("norm", torch.stack(tokens))
        query, key, value = dense(f"{block}.attention_in.1", norm(f"{block}.attention_in.0", x)).chunk(3, 1)
        seen = [(key[: n + 1] @ query[n] / 2).softmax(0) @ value[: n + 1] for n in range(len(x))]
        x = x + dense(f"{block}.attention_out", torch.stack(seen))
        x = x + dense(f"{block}.mlp.3", dense(f"{block}.mlp.1", norm(f"{block}.mlp.0", x)).relu())
        outputs.append(dense("head.layers.0", norm("body.norm", x)[1::3]))
    loss = imitation_loss(torch.cat(outputs), batch.action[batch.mask])
    p.w.pop("policy.best_return", None)
    p.descend(loss, "policy", max_norm=p.o["max_grad_norm"], weight_decay=p.o["weight_decay"])
    return {"loss": loss}


ON_POLICY = {"gae_lambda": 0.7, "entropy_bonus": 0.3}
JOINT = ON_POLICY | {"value_weight": 0.4, "max_grad_norm": 0.5}
DQN = {"double": False, "dueling": False, "target_every": 2, "max_grad_norm": 0.5}
TD3 = {"tau": 0.3, "critics": 2, "policy_delay": 2, "target_noise": 0.9, "target_noise_clip": 0.8}
DT = {"hidden": (4,), "dropout": 0, "return_scale": 3, "weight_decay": 0.5, "max_grad_norm": 0.25}
ATOMS = {"value_head": "categorical", "atoms": 5, "support": (-2.0, 3.0)}
QUANTILES, DUELING = {"value_head": "quantile", "atoms": 3}, DQN | {"double": True, "dueling": True}
SOFT = {"tau": 0.3, "initial_temperature": 0.4, "network": {}}
NORMED = SOFT | {"bootstrap_mode": "joint", "policy_delay": 2, "network": {"norm": "batch"}}
UNIT = {"network": {"norm": "batch", "weight_norm": True}, "target_entropy_scale": 0.5}
BOTH = ("discrete", "continuous")
# The class, the paper, its options, and the kinds of action.
CASES = {
    "reinforce": (agents.Reinforce, reinforce, {}, BOTH),
    "vpg": (agents.VPG, vpg, ON_POLICY | {"baseline_steps": 3, "baseline_lr": 0.05}, BOTH),
    "a2c": (agents.A2C, a2c, JOINT, BOTH),
    "ppo": (agents.PPO, ppo, JOINT | {"epochs": 4, "clip": 0.05}, BOTH),
    "dqn": (agents.DQN, dqn, DQN, ["discrete"]),
    "double dueling dqn": (agents.DQN, dqn, DQN | {"double": True, "dueling": True, "target_every": 4}, ["discrete"]),
    "ddpg": (agents.TD3, td3, TD3 | {"critics": 1, "policy_delay": 1, "target_noise": 0}, ["continuous"]),
    "td3": (agents.TD3, td3, TD3, ["continuous"]),
    "td3_bc": (agents.TD3, td3, TD3 | {"bc_alpha": 2.5}, ["continuous"]),
    "sac": (agents.SAC, sac, {"tau": 0.3, "initial_temperature": 0.4}, ["continuous"]),
    "c51": (agents.DQN, distributional_dqn, DUELING | ATOMS, ["discrete"]),
    "qr_dqn": (agents.DQN, distributional_dqn, DUELING | QUANTILES, ["discrete"]),
    "pqn": (agents.PQN, pqn, {"epochs": 2, "q_lambda": 0.6, "max_grad_norm": 0.5}, ["discrete"]),
    "redq": (
        agents.SAC,
        soft_critics,
        SOFT | {"critics": 4, "critic_subset": 2, "actor_value": "mean"},
        ["continuous"],
    ),
    "tqc": (
        agents.SAC,
        soft_critics,
        SOFT | QUANTILES | {"dropped_quantiles": 1, "actor_value": "mean"},
        ["continuous"],
    ),
    "crossq": (
        agents.SAC,
        soft_critics,
        NORMED | {"tau": None, "beta1": 0.5, "network": {"norm": "renorm"}},
        ["continuous"],
    ),
    "xqc": (agents.SAC, soft_critics, NORMED | ATOMS | UNIT, ["continuous"]),
    "iql": (agents.IQL, iql, {"tau": 0.3, "expectile": 0.8, "beta": 3}, BOTH),
    "greedy iql": (agents.IQL, iql, {"tau": 0.3, "expectile": 0.1, "beta": 60}, BOTH),
    "bc": (agents.BC, bc, {}, BOTH),
    "dt": (agents.DecisionTransformer, dt, DT, ["continuous"]),
}


def made(cls, kind, network=None, **options):
    torch.manual_seed(0)
    spaces = Box(-9, 9, (SIZE,)), Discrete(3) if kind == "discrete" else Box(-1, 1, (2,))
    own = context(*spaces, heads=Heads([GAMMA]))
    return cls(replace(own, network=Normalized(own, **network)) if network else own, **options)


def random_batch(rng, kind, layout="transitions"):
    """With both kinds of ending. `episodes` are padded at the end, and `segments` at the front."""
    shape = (ROWS, 1 if layout == "transitions" else 4)
    shown, after = rng.normal(size=(2, *shape, SIZE))
    action = rng.integers(3, size=shape) if kind == "discrete" else rng.uniform(-1, 1, (*shape, 2))
    time, ending = np.broadcast_to(np.arange(shape[1]), shape), rng.integers(5, size=shape)
    mask = np.ones(shape, bool)
    if layout in ("episodes", "segments"):
        last = np.arange(ROWS)[:, None] % 4
        mask, ending = time <= last if layout == "episodes" else time >= last, np.where(time >= last, last % 2, 2)
    reward = 2 * rng.normal(size=shape)
    arrays = (
        shown,
        action,
        reward,
        after,
        ending == 0,
        ending == 1,
        mask,
        reward[..., None],
        time + 5,
        reward[:, ::-1] * 3,
    )
    *fields, signals, time, to_go = (torch.tensor(array.copy()) for array in arrays)
    return Batch(*fields, signals=signals, columns={"time": time, "return_to_go": to_go})


def single(batch):
    return Batch(*tree.apply(lambda x: x.float() if torch.is_tensor(x) and x.is_floating_point() else x, batch))


def assert_follows_its_paper(name):
    cls, update, options, kinds = CASES[name]
    layouts = {
        "reinforce": "episodes",
        "vpg": "episodes",
        "a2c": "rollout",
        "ppo": "rollout",
        "pqn": "rollout",
        "dt": "segments",
    }
    shared = {key: value for key, value in SHARED.items() if name != "dt" or key != "activation"}
    for kind in kinds:
        agent, rng = made(cls, kind, **shared | options), np.random.default_rng(0)
        if cls is agents.IQL:  # so that its advantages have both signs
            agent.value.layers[-1].bias.data -= 0.5
        paper = Paper(agent, options)
        for paper.updates in range(1, 7):
            batch = random_batch(rng, kind, layouts.get(name, "transitions"))
            metrics, expected = agent.update(single(batch)).metrics, update(paper, batch)
            assert set(expected) <= set(metrics) and {key for key in metrics if "loss" in key} <= set(expected)
            for key, value in expected.items():
                assert metrics[key].item() == pytest.approx(value.item(), rel=2e-4, abs=2e-5), key
        found = agent.learned_tensors()
        for key, weight in paper.w.items():
            if not (key.startswith("target") and key.endswith("tracked")):  # A target's count of batches is a copy.
                torch.testing.assert_close(found[key].double(), weight, atol=5e-5, rtol=1e-4, msg=key)
