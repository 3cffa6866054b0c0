"""The features that must work together, the rules on which of them can, and the overrides that stand for a row."""

import arena
from helpers import AGENTS, COMBINED, DEVICE, ON_POLICY
from pairwise import Design

DQNS, TD3S, SACS = ("dqn", "rainbow", "qr_dqn"), ("ddpg", "td3", "td3_bc"), ("sac", "tqc", "crossq", "droq", "xqc")
FRESH, IMITATORS = (*ON_POLICY, "pqn"), ("bc", "dt")
DISCRETE, CONTINUOUS = ("discrete", "nested discrete"), ("continuous", "nested continuous")
REPLAYS = ("replay", "prioritized", "hindsight")

SIGNALS = {
    "extrinsic": {"extrinsic": ""},
    "curiosity": {"extrinsic": "", "curiosity": "features=3"},
    "rnd": {"extrinsic": "", "rnd": "features=3 scaling=returns"},
    "rnd across episodes": {"extrinsic": "", "rnd": "features=3 episodic=false"},
    "gail alone": {"gail": "use_actions=false scaling=returns"},
    "all": {"extrinsic": "", "curiosity": "features=3", "rnd": "features=3", "gail": "bottleneck=true"},
    "episodic": {"extrinsic": "", "count": "over_run=true", "e3b": "features=3", "noveld": "scaling=returns"},
    "scheduled info": {"extrinsic": "strength=linear(1,0.5)", "info": "key=effort strength=linear(0,2)"},
    "cost": {"extrinsic": "", "cost": "key=effort limit=0.5 update_every=2"},
}
RECORDING, LEARNED = ("episodic", "scheduled info", "cost"), ("curiosity", "rnd", "gail", "e3b", "noveld")
NETWORKS = {
    "usual": "",
    "batch norm": "network=mlp network.norm=batch",
    "dropout": "network.dropout=0.1",
    "residual": "network=residual network.norm=layer",
    "normalized": "network=normalized network.norm=renorm",
    "own torso": "network._target_=methods.Gated",
    "own encoder": "network.encoder=methods.Concatenating",
}
FORMS = {
    "plain": "env.id=arena:Arena env.reseed_every=10",
    "saved": "env.id=arena:SavedArena",
    "next step": "env.id=arena:wrapped env.batched=true",
    "single resets": "env.id=arena:unwrapped env.batched=true",
    "same step": "env.id=arena:wrapped env.batched=true env.kwargs.mode=SameStep",
    "disabled": "env.id=arena:wrapped env.batched=true env.kwargs.mode=Disabled",
    "tensors": "env.id=arena:Tensors env.batched=true",
    "workers": "env.id=arena:Arena env.reseed_every=10 env.workers=1",
}
FEATURES = {
    "agent": (*AGENTS, *COMBINED),
    "data": ("env", "dataset", "teacher"),
    "buffer": ("replay", "rollout", "prioritized", "episodes", "hindsight", "segment"),
    "action": tuple(arena.ACTIONS),
    "exploration": (
        *("none", "stochastic", "random", "epsilon_greedy", "per_env_epsilon", "soft_q"),
        *("gaussian", "ou", "pink", "noisy_net", "parameter_noise"),
    ),
    "observation": tuple(arena.OBSERVATIONS),
    "mask": ("none", "info", "method", "observation"),
    "form": tuple(FORMS),
    "signal": tuple(SIGNALS),
    "network": tuple(NETWORKS),
    "memory": ("none", "gru", "lstm"),
    "hook": ("none", "reward_scale", "reward_clip", "reward_baseline", "observation"),
    "demonstrations": (False, True),
    "normalize": (False, True),
    "optimizer": ("adam", "rmsprop"),
    "compile": (False, True),
}


def agent_and_data(agent, data):
    if agent in ("td3_bc", "iql", "dt"):
        return data == "dataset"
    if agent == "bc":
        return data != "env"
    return data == "env" or (data == "dataset" and agent not in FRESH)


def agent_and_buffer(agent, buffer):
    special = {"reinforce": ["episodes"], "bc": ["replay", "hindsight"], "dt": ["segment"]}
    special |= dict.fromkeys(("vpg", "a2c"), ("rollout", "episodes")) | dict.fromkeys(("ppo", "pqn"), ("rollout",))
    return buffer in special.get(agent, REPLAYS)


def agent_and_action(agent, action):
    if agent in (*DQNS, "pqn"):
        return action in DISCRETE
    if agent in (*TD3S, *SACS):
        return action in CONTINUOUS
    return action != "mixed" or agent not in ("iql", "dt")


def agent_and_exploration(agent, exploration):
    if agent in ON_POLICY:
        return exploration == "stochastic"
    noisy = (*DQNS, "pqn", *TD3S, *SACS)
    takers = {"stochastic": SACS, "soft_q": (*DQNS, "pqn"), "noisy_net": noisy, "parameter_noise": noisy}
    return agent in takers.get(exploration, [agent])


def action_and_exploration(action, exploration):
    kinds = {"soft_q": DISCRETE} | dict.fromkeys(("gaussian", "ou", "pink"), CONTINUOUS)
    return action in kinds.get(exploration, [action])


def nothing_explores_a_dataset(data, exploration):
    return data != "dataset" or exploration == "none"


def hindsight_needs_goals(buffer, observation):
    return buffer != "hindsight" or observation == "goal"


def masks_need_choices(action, mask):
    return mask == "none" or action not in CONTINUOUS


def the_last_mask_cannot_be_asked_for_after_a_reset(mask, form):
    return mask != "method" or form not in ("same step", "tensors")


def imitators_take_no_signal(agent, signal):
    return agent not in IMITATORS or signal == "extrinsic"


def only_a_rollout_crosses_episodes(buffer, signal):
    return signal != "rnd across episodes" or buffer == "rollout"


def a_dataset_has_no_recorded_values(data, signal):
    return data != "dataset" or signal not in RECORDING


def demonstrations_have_no_recorded_values(signal, demonstrations):
    return not demonstrations or signal not in RECORDING


def an_info_may_depend_on_the_goal(buffer, signal):
    return (buffer, signal) != ("hindsight", "scheduled info")


def agent_and_network(agent, network):
    if network in ("batch norm", "normalized"):
        return agent not in ON_POLICY
    return (agent, network) != ("reinforce", "dropout")


def agent_and_memory(agent, memory):
    return memory == "none" or agent not in ("iql", "dt")


def hindsight_has_no_memory(buffer, memory):
    return memory == "none" or buffer != "hindsight"


def imitators_take_no_reward_hook(agent, hook):
    return agent not in IMITATORS or not hook.startswith("reward")


def hindsight_takes_no_hook(buffer, hook):
    return buffer != "hindsight" or hook == "none"


def a_teacher_needs_raw_observations(data, hook):
    return data != "teacher" or hook != "observation"


def gail_needs_raw_observations(signal, hook):
    return "gail" not in SIGNALS[signal] or hook != "observation"


def demonstrations_need_raw_observations(hook, demonstrations):
    return not demonstrations or hook != "observation"


def demonstrations_need_replay(buffer, demonstrations):
    return not demonstrations or buffer in REPLAYS


RULES = [
    agent_and_data,
    agent_and_buffer,
    agent_and_action,
    agent_and_exploration,
    action_and_exploration,
    nothing_explores_a_dataset,
    hindsight_needs_goals,
    masks_need_choices,
    the_last_mask_cannot_be_asked_for_after_a_reset,
    imitators_take_no_signal,
    only_a_rollout_crosses_episodes,
    a_dataset_has_no_recorded_values,
    demonstrations_have_no_recorded_values,
    an_info_may_depend_on_the_goal,
    agent_and_network,
    agent_and_memory,
    hindsight_has_no_memory,
    imitators_take_no_reward_hook,
    hindsight_takes_no_hook,
    a_teacher_needs_raw_observations,
    gail_needs_raw_observations,
    demonstrations_need_raw_observations,
    demonstrations_need_replay,
]
DESIGN = Design(FEATURES, RULES)
ROWS = DESIGN.rows(seed=0)


def name_of(row):
    """The agent, and each feature that is not at its plainest."""
    others = [f"{name}={value}" for name, value in row.items() if name != "agent" and value != FEATURES[name][0]]
    return ",".join([row["agent"], *others]).replace(" ", "_")


def overrides_of(row, recording):
    """A short run with the features of a row. `recording` takes the overrides of an env, and returns the directory of a
    run that has played on it."""
    kwargs = [f"env.kwargs.{name}='{row[name]}'" for name in ("observation", "action", "mask")]
    env = ["env=gym", *kwargs, f"env.action_mask={row['mask'] != 'none'}"]

    def recorded():
        return recording(*env, "env.id=arena:Arena")

    overrides = [*env, *FORMS[row["form"]].split(), "env.num_envs=2", "eval.episodes=2", f"device={DEVICE}"]
    overrides += [*_agent(row), *_buffer(row), *_exploration(row), *_network(row), *_signals(row, recorded)]
    overrides += [f"compile={row['compile']}", "steps=8" if row["data"] == "dataset" else "steps=80"]
    if row["hook"] == "observation":
        overrides.append("hook.dimming._target_=methods.Dimming")
    hooks = [row["hook"]] if row["hook"].startswith("reward") else []
    if row["data"] == "teacher":
        hooks.append("teacher")
        overrides.append(f"hook.teacher.run={recorded()}")
    if row["data"] == "dataset":
        overrides.append(f"dataset={recorded()}")
    if row["demonstrations"]:
        overrides.append(f"buffer.demonstrations={recorded()}")
    return [*overrides, f"hook=[{','.join(hooks)}]"]


def _agent(row):
    agent = row["agent"]
    options = ["hidden=[8]", "lr=linear(1e-2,1e-3)", f"normalize_observations={row['normalize']}"]
    if agent in ("ppo", "pqn"):
        options += ["epochs=2", "batch_size=12"]
    if agent == "vpg":
        options.append("baseline_steps=2")
    if agent in DQNS:
        options.append("target_every=3")
    if agent in ("rainbow", "xqc") and not row["normalize"]:
        options.append("support=[-10,10]")
    if row["optimizer"] == "rmsprop":
        options.append("optimizer=torch.optim.RMSprop")
        if agent == "crossq":
            options.append("beta1=0.9")
        if agent not in ("reinforce", "pqn", *DQNS, *IMITATORS):
            options += ["critic_hidden=[5,6]", "critic_lr=3e-3"]
    return [f"agent={agent}", *(f"agent.{option}" for option in options)]


def _buffer(row):
    buffer = row["buffer"]
    sizes = {"rollout": "length=10", "episodes": "episodes=3 capacity=100", "segment": "length=3 batch_size=8"}
    options = sizes.get(buffer, "batch_size=8").split()
    if buffer in REPLAYS and row["data"] != "dataset":
        options += ["warmup=16", "train_every=6", "updates=1", "capacity=32"]
    if buffer in ("prioritized", "hindsight") and row["agent"] not in IMITATORS:
        options.append("n_step=3")
    return [f"buffer={buffer}", *(f"buffer.{option}" for option in options)]


def _exploration(row):
    exploration = row["exploration"]
    options = {"parameter_noise": ["adapt_every=2"], "pink": ["length=4"]}.get(exploration, [])
    if row["agent"] not in ON_POLICY and row["data"] != "dataset" and exploration != "random":
        options.append("random_steps=10")
    return [f"exploration={exploration}", *(f"exploration.{option}" for option in options)]


def _network(row):
    overrides = NETWORKS[row["network"]].split()
    if row["memory"] != "none":
        options = [f"memory={row['memory']}", "memory_size=5", "memory_span=2", "memory_inputs=[action,reward]"]
        if row["buffer"] in REPLAYS:
            options.append("burn_in=2")
        overrides += [f"network.{option}" for option in options]
    return overrides


def _signals(row, recorded):
    signals = SIGNALS[row["signal"]]
    overrides = [f"reward_signal=[{','.join(signals)}]"]
    for name, own in signals.items():
        options = own.split()
        if name in LEARNED:
            options += ["hidden=[4]"] if row["buffer"] in REPLAYS else ["hidden=[4]", "epochs=1"]
        elif name == "extrinsic" and row["agent"] not in IMITATORS:
            options.append(f"normalize={row['normalize']}")
        if name == "gail":
            options.append(f"dataset={recorded()}")
        overrides += [f"reward_signal.{name}.{option}" for option in options]
    return overrides
