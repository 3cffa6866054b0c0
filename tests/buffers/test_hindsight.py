import numpy as np
import pytest
from helpers import assert_resumes_in_memory, checked, cli, small, train, trained, world

import longrein
from longrein import ConfigError, datasets

TOLL = [*world("Trail", toll=True), "buffer.info=[toll]"]


def filled(*overrides):
    """Three envs, in a ring that has wrapped."""
    idle = ["buffer.warmup=1e6", "env.num_envs=3", "buffer.capacity=45", "buffer.batch_size=2000"]
    return trained(*small("dqn", "hindsight", steps=141), *idle, *overrides)


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_come_from_held_steps_of_the_same_episode_and_whole_windows_are_redone(strategy, one_by_one):
    run = filled(*TOLL, f"env.kwargs.one_by_one={one_by_one}", f"buffer.strategy={strategy}", "buffer.n_step=3")
    held = {}
    for part in run.buffer.storage.episodes():
        held[part.observation["achieved_goal"][0, 0]] = (part.time + 1).tolist()
    batch, seen, changed = run.buffer.sample(), set(), 0
    for row in range(len(batch.mask)):
        episode, goal = batch.observation["desired_goal"][row, 0].tolist()
        first = int(batch.next_observation["observation"][row, 0])
        assert episode == batch.observation["achieved_goal"][row, 0, 0]
        times = {
            "future": [t for t in held[episode] if t >= first],
            "final": held[episode][-1:],
            "episode": held[episode],
        }
        real = 2 if episode % 3 == 0 else -1
        assert goal in [real, *(time // 2 for time in times[strategy])]
        changed += goal != real
        seen.add(np.sign(goal - first // 2) if goal != real else None)

        expected = []
        for time in [time for time in held[episode] if time >= first][:3]:
            expected.append((time, (time // 2 == goal) - time / 8, time // 2 == goal or (episode % 3, time) == (1, 5)))
            if expected[-1][2]:
                break
        assert batch.mask[row].sum() == len(expected)
        found = (batch.next_observation["observation"][row, :, 0], batch.reward[row], batch.terminated[row])
        assert list(zip(*(part.tolist() for part in found), strict=True)) == expected + expected[-1:] * (
            3 - len(expected)
        )
        assert (batch.next_observation["desired_goal"][row] == batch.observation["desired_goal"][row, 0]).all()
    assert 0.5 < changed / 2000 < 0.83 and (-1 in seen) == (strategy == "episode") and {0, 1} <= seen


def test_the_share_of_relabelled_goals_and_their_normalisation():
    run = filled("env=bit_flipping", "buffer.goals=3", "buffer.strategy=final")
    stored = {row.tobytes() for part in run.buffer.storage.episodes() for row in part.observation["desired_goal"]}
    kept = [row.tobytes() in stored for row in run.buffer.sample().observation["desired_goal"][:, 0].numpy()]
    assert np.mean(kept) == pytest.approx(1 / 4, abs=0.03)
    agent = filled(*world("Trail"), "agent.normalize_observations=true").agent
    encoder = agent.policy.encoder
    names = list(agent.context.spaces.observation)
    counts = {name: part.normalizer._moments.count for name, part in zip(names, encoder.parts, strict=True)}
    assert counts == {"observation": 141, "achieved_goal": 141, "desired_goal": 282}


@pytest.mark.parametrize("agent", ["dqn", "sac"])
def test_it_resumes_exactly_with_entries_of_the_info(agent):
    more = {"dqn": ["env.workers=2"], "sac": ["buffer.n_step=3", "reward_signal=[extrinsic,rnd]"]}[agent]
    own = [f"env.kwargs.continuous={agent != 'dqn'}", "agent.normalize_observations=true", *more]
    assert_resumes_in_memory(*small(agent, "hindsight"), *TOLL, *own, stop=77)


def test_exports_keep_the_real_goals_and_can_be_relabelled_in_turn():
    run = train("run", *small("dqn", "hindsight"), *world("Trail"))
    assert cli("export", "run", "--dataset", "data").code == 0
    (steps,) = datasets.load(["data"], longrein.load("run").spaces, env=run.config()["env"]).chunks()
    assert set(steps.observation["desired_goal"][:, 1]) == {-1, 2}
    offline = trained(
        *small("dqn", "hindsight", offline=True), *world("Trail"), "dataset=data", "buffer.batch_size=500"
    )
    shown = offline.buffer.sample().observation
    assert (shown["desired_goal"][..., 0] == shown["achieved_goal"][..., 0]).all() and 1 in shown["desired_goal"][
        ..., 1
    ]


def test_bits_are_learned_with_hindsight_alone():
    quick = [
        "agent=dqn",
        "env=bit_flipping",
        "env.kwargs.bits=10",
        "steps=6000",
        "compile=false",
        "eval.episodes=20",
        "device=cpu",
    ]
    found = [train(buffer, *quick, f"buffer={buffer}").summary()["eval_success"] for buffer in ("hindsight", "replay")]
    assert found[0] >= 0.9 and found[1] <= 0.2


def test_rewards_that_compute_reward_does_not_explain_are_an_error():
    run = filled("env=bit_flipping", "env.wrappers=[{_target_: gymnasium.wrappers.ClipReward, min_reward: -0.5}]")
    with pytest.raises(longrein.LongreinError, match="compute_reward gives"):
        run.buffer.sample()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["env=cartpole"], "needs an env with goals"),
        (world("Trail", toll=True), "Add that key to buffer.info"),
        ([*world("Trail"), "buffer.info=[tol]"], "no such number"),
        ([*world("Trail"), "hook=[reward_scale]"], "the env's own rewards"),
        ([*world("Trail"), "agent=ppo"], "buffer=rollout"),
    ],
)
def test_refusals(overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        checked(["agent=dqn", "buffer=hindsight", *overrides])
