import numpy as np
import pytest
import torch
import yaml
from helpers import assert_resumes_in_memory, checked, cli, finish, kind_for, small, train, trained, weights
from privileged import secret

import longrein
from longrein import LongreinError

WITH_A_CRITIC = ("vpg", "a2c", "ppo", "td3", "sac", "xqc", "iql")
MEMORY = ["network.memory=gru", "network.memory_size=4", "network.memory_span=2"]


def usual(agent, experience, **kwargs):
    env = secret(continuous=kind_for(agent) == "continuous" or agent in ("iql", "dt"), steps=3, **kwargs)
    return [*small(agent, steps=60), *env, *([f"dataset={experience(*env)}"] if agent in ("iql", "bc", "dt") else [])]


def observations(count=6):
    vectors = {"critic": torch.rand(count, 2), "policy": torch.rand(count, 1)}
    return vectors | {key: torch.randint(256, (count, 5, 5, 3)).byte() for key in ("camera", "privileged_state")}


def outputs(agent, observation):
    """The outputs of the actor's last layer, and the critic's values."""
    found, memory = [], agent.policy.memory(agent.context)
    inputs = memory.recall(memory.start(6), {key: observation[key] for key in sorted(observation)})[0]
    with agent.policy.evaluating(), agent.policy.head.register_forward_hook(lambda *passed: found.append(passed[-1])):
        agent.policy(inputs)
    return found[0], agent.measure("values", lambda: agent.state_values(inputs))


@pytest.mark.parametrize(
    ("agent", "more"), [*((agent, []) for agent in WITH_A_CRITIC), ("ppo", MEMORY), ("sac", MEMORY), ("dqn", [])]
)
def test_privileged_parts_change_values_and_never_an_action(agent, more, experience):
    experiment = longrein.build([*usual(agent, experience, pictures=True), *more])
    learner = experiment.agent
    encoders = [learner.policy.encoder, *([] if agent == "dqn" else [learner.critic_encoder])]
    before = [weights(encoder) for encoder in encoders]
    finish(experiment)
    assert not any(torch.equal(weights(encoder), first) for encoder, first in zip(encoders, before, strict=True))
    shown, other = observations(), observations()
    action, value = outputs(learner, shown)
    for key in shown:
        new_action, new_value = outputs(learner, shown | {key: other[key]})
        assert torch.equal(new_action, action) == (key in ("critic", "privileged_state")), key
        assert agent == "dqn" or not torch.equal(new_value, value), key


@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("ppo", [*MEMORY, "env.action_mask=true"]),
        ("vpg", ["env.action_mask=true", "network.encoder=methods.Concatenating"]),
        ("td3", ["network.critic_inputs=[critic]", "exploration=parameter_noise"]),
        ("sac", [*MEMORY, "reward_signal=[extrinsic,rnd]"]),
        ("iql", []),
    ],
)
def test_separate_views_compile_and_resume(agent, more, experience, traces, notices):
    overrides = [*usual(agent, experience), *more, "compile=true"]
    notices.clear()
    learner = assert_resumes_in_memory(*overrides, stop=7 if agent == "iql" else 36).agent
    assert traces and not notices and learner.critic_encoder.encoder.has_published()


def test_the_same_parts_share_one_encoder():
    for inputs in (["network.actor_inputs=all"], ["network.critic_inputs=policy"]):
        assert longrein.build([*small("ppo"), *secret(), *inputs]).agent.critic_encoder is None


def test_a_critic_that_sees_the_luck_learns_faster():
    def chance_of_being_right(seed, *more):
        sizes = ["steps=2400", "env.num_envs=8", "buffer.length=10", "agent.epochs=4", "agent.batch_size=80"]
        policy = trained(*small("ppo"), *secret(luck=100), *sizes, "agent.lr=0.01", f"seed={seed}", *more).agent.policy
        cues = {"policy": torch.tensor([[-1.0], [1.0]])}
        return float(policy.evaluate(policy.encoder(cues), torch.arange(2), cues)[0].exp().mean().detach())

    seeing, blind = (
        [chance_of_being_right(n, *more) for n in range(3)] for more in ([], ["network.critic_inputs=policy"])
    )
    assert np.mean(seeing) > 0.9 > np.mean(blind)


@pytest.mark.parametrize(("agent", "more"), [("ppo", []), ("ppo", MEMORY), ("dt", [])])
def test_a_loaded_policy_asks_only_for_the_actors_parts(agent, more, experience):
    policy = longrein.load(train("run", *usual(agent, experience), *more).path)
    alone = policy.act({"policy": np.float32([1])})
    policy.reset()
    assert policy.act({"policy": np.float32([1]), "critic": "never read"}) == alone
    assert len(policy.evaluate(2).returns) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "more"), [("sac", []), ("ppo", [*MEMORY, "env.action_mask=true"]), ("dt", [])])
def test_an_exported_policy_asks_only_for_the_actors_parts(agent, more, experience):
    result = cli("export", train("run", *usual(agent, experience), *more).path, "--onnx", "policy.onnx")
    assert "observation.policy" in result.out and "critic" not in result.out, result.err


def test_a_teacher_that_saw_everything_teaches_a_student_that_does_not():
    quick = ["agent.lr=0.02", "steps=400", "eval.episodes=20", "eval.every=0", "log.every=400"]
    teacher = train("teacher", *small("ppo"), *secret(luck=0, hidden_cue=True), *quick, "network.actor_inputs=all")
    assert teacher.summary()["eval_success"] == 1
    lesson = [*small("bc", offline=False), *quick, "hook=[teacher]", "hook.teacher.run=teacher"]
    student = train("student", *lesson, *secret(luck=0))
    assert student.summary()["eval_success"] == 1 and list(longrein.load("student").inputs.layout) == ["policy"]
    assert train("blind", *lesson, *secret(luck=0, hidden_cue=True)).summary()["eval_success"] < 0.8


@pytest.mark.parametrize("agent", ["ppo", "sac"])
@pytest.mark.parametrize("before", [[], ["network.actor_inputs=all"], ["network.critic_inputs=policy"]])
def test_a_warm_start_keeps_what_each_network_can_still_compute(agent, before, experience):
    overrides = usual(agent, experience)
    old = trained(*overrides, *before).agent
    train("old", *overrides, *before)
    new = longrein.build([*overrides, "init=old"]).agent
    shown, action = {"critic": torch.rand(6, 2), "policy": torch.randn(6, 1).sign()}, torch.rand(6, 1)

    def values(learner):
        features = learner.critic_features(shown)
        return learner.context.heads.as_returns(
            learner.critic(features) if agent == "ppo" else learner.critics(features, action)
        )

    assert torch.allclose(values(new), values(old), atol=1e-3)
    is_the_same_actor = torch.allclose(outputs(new, shown)[0], outputs(old, shown)[0], atol=1e-4)
    assert is_the_same_actor == ("network.actor_inputs=all" not in before)


def test_a_warm_start_takes_each_parts_statistics_from_whichever_encoder_had_them(experience):
    def means(encoder):
        return {index: moments.mean.tolist() for index, moments in encoder.statistics().items()}

    overrides = usual("ppo", experience)
    old = trained(*overrides).agent
    train("old", *overrides)
    of_all = means(old.critic_encoder.encoder)
    assert means(longrein.build([*overrides, "init=old", "network.actor_inputs=all"]).agent.policy.encoder) == of_all
    other_part = longrein.build([*overrides, "init=old", "network.actor_inputs=critic"]).agent.policy.encoder
    assert means(other_part) == {0: of_all[0]}


def test_a_policy_is_evaluated_on_an_env_that_has_only_the_actors_parts():
    train("run", *small("ppo", steps=20), *secret())
    assert cli("eval", "run", "env.id=privileged:without_its_secret").code == 0


def test_a_network_that_does_not_take_the_views_is_refused_where_they_matter():
    with pytest.raises(LongreinError, match="Narrow cannot keep it from the actor"):
        checked([*secret(), "network._target_=privileged.Narrow"])


@pytest.mark.parametrize("parts", [secret(), ["env=cartpole", "hook.dimming._target_=methods.Dimming"]])
def test_a_run_from_before_the_views_reads_what_it_did(parts):
    is_privileged = "env=gym" in parts
    run = train("run", *small("ppo", steps=40), *parts, *(["network.actor_inputs=all"] if is_privileged else []))
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    del config["network"]["actor_inputs"], config["network"]["critic_inputs"]
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    assert longrein.load("run").config["network"]["actor_inputs"] == ("all" if is_privileged else None)
    assert cli("resume", "run", "steps=60").code == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*secret(), "network.actor_inputs=[polcy]"], "must name one or more of: critic, policy"),
        ([*secret(), "network.critic_inputs=[]"], "must name one or more of"),
        (["env=cartpole", "network.actor_inputs=[policy]"], "the env's is not one"),
        (["env=cartpole", "network.actor_inputs=all"], "would have no effect"),
        ([*secret(), "agent=dqn", "network.critic_inputs=[critic]"], "would have no effect"),
    ],
)
def test_parts_that_cannot_be_read_are_refused(overrides, message):
    with pytest.raises(LongreinError, match=message):
        checked(overrides)


def test_a_run_says_who_reads_what():
    said = cli("train", *small("ppo", steps=20), *secret()).err
    assert "The observation has critic, policy: the actor reads policy; the critic reads critic, policy." in said
