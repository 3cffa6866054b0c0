"""Each update equals an independent calculation, and that comparison notices a wrong line."""

import importlib
import inspect
import pkgutil
import types

import pytest
from papers import CASES, assert_follows_its_paper

# The agent, the function, and one line's change.
MISTAKES = [
    ("reinforce", "agents.reinforce:Reinforce._step", "heads.gamma.expand_as(rewards)", "rewards * 0 + 1"),
    ("reinforce", "agents.reinforce:Reinforce._step", "rewards * batch.mask.unsqueeze(-1)", "rewards"),
    ("vpg", "agents.vpg:VPG._policy_step", "- self.entropy_bonus", "+ self.entropy_bonus"),
    ("vpg", "agents.vpg:VPG.learn", "range(self.baseline_steps)", "range(1)"),
    ("a2c", "agents.a2c:A2C._step", "standardize=False", "standardize=True"),
    ("a2c", "core.returns:advantages", "next_values * ~terminated", "next_values * ~ended"),
    ("ppo", "core.returns:advantages", "heads.gamma * gae_lambda * ~ended", "gae_lambda * ~ended"),
    ("ppo", "agents.losses:clipped_surrogate", "torch.minimum", "torch.maximum"),
    ("ppo", "agents.losses:clipped_surrogate", "1 - clip, 1 + clip", "0 * clip, 1 + clip"),
    ("ppo", "agents.ppo:PPO._step", "self.value_weight * value_loss", "value_loss"),
    ("dqn", "agents.dqn:DQN.__init__", "functional.huber_loss", "functional.mse_loss"),
    ("dqn", "agents.dqn:DQN.learn", "(self.updates + 1) %", "self.updates %"),
    ("dqn", "core.returns:n_step", "heads.gamma, batch.terminated", "heads.gamma, batch.terminated | batch.truncated"),
    ("double dueling dqn", "agents.dqn:DQN._step", "if self.double else", "if False else"),
    ("double dueling dqn", "agents.dqn:_QHead.forward", "advantage.mean(", "advantage.amax("),
    ("ddpg", "agents.td3:TD3._actor_step", "self.target_actor.follow(self.tau)", "self.target_actor.follow(1.0)"),
    ("td3", "core.heads:Heads.pessimistic", "values.amin(0)", "values.amax(0)"),
    ("td3", "agents.td3:TD3.learn", "% self.policy_delay", "% 1"),
    ("td3", "agents.td3:TD3.next_action", ".clamp(-limit, limit)", ""),
    ("td3", "agents.td3:TD3.next_action", "self.target_actor(", "self.policy.head("),
    ("td3_bc", "agents.td3:TD3._actor_step", "value.detach().abs()", "value.abs()"),
    ("sac", "core.heads:Heads.pessimistic", "values.amin(0)", "values.amax(0)"),
    ("sac", "agents.sac:SAC._actor_step", ".amin(0)", ".amax(0)"),
    ("sac", "agents.sac:SAC._actor_step", "(entropy - self.target_entropy)", "(self.target_entropy - entropy)"),
    ("sac", "agents.sac:SAC._critic_step", "discount, entropy_term", "discount"),
    ("sac", "agents.sac:_SquashedGaussian.reparameterize", " - self.bounds.log_slope(raw)", ""),
    ("c51", "networks.value_heads:Categorical.target", ".clamp(0, self.size - 1)", ""),
    ("qr_dqn", "networks.value_heads:Quantile.loss", "error < 0", "error > 0"),
    ("tqc", "networks.value_heads:Quantile.pooled", "sort(-1)", "sort(-1, descending=True)"),
    ("redq", "agents.sac:SAC._pessimistic", "outputs[subset]", "outputs"),
    ("crossq", "agents.sac:SAC._critic_outputs", '!= "joint"', '!= ""'),
    ("xqc", "core.heads:Heads.pessimists", "self.combine(values).argmin", "self.combine(values).argmax"),
    ("xqc", "networks.optimizer:Optimizer.minimize", "any(map(norms.is_constrained, self._parameters))", "False"),
    ("pqn", "agents.pqn:PQN._targets", "self.q_lambda", "1.0"),
    ("iql", "agents.iql:IQL._step", "self.expectile, 1 - self.expectile", "0.5, 0.5"),
    ("greedy iql", "agents.iql:IQL._step", ".clamp(max=_LARGEST_WEIGHT)", ""),
    ("iql", "agents.iql:IQL._step", "self.target_critics(seen", "self.critics(seen"),
    ("bc", "networks.action_features:ActionFeatures._squared_error", ".square()", ".abs()"),
    ("dt", "agents.dt:_SequencePolicy.outputs", "tokens[:, 1::3]", "tokens[:, 2::3]"),
    ("dt", "agents.dt:DecisionTransformer._step", "(losses * mask).sum() /", "losses.mean() * mask.sum() /"),
]


@pytest.mark.parametrize("agent", CASES)
def test_an_update_follows_its_paper(agent):
    assert_follows_its_paper(agent)


def find(code, name):
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return code if code.co_qualname == name else next(filter(None, (find(each, name) for each in inner)), None)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "where", "right", "wrong"), MISTAKES)
def test_one_wrong_line_fails_that_test(agent, where, right, wrong, monkeypatch):
    module, name = f"longrein.{where}".split(":")
    function = inspect.unwrap(pkgutil.resolve_name(f"longrein.{where}"))
    source = inspect.getsource(function)
    assert source.count(right) == 1, "the code has moved on, so describe this mistake anew"
    changed = inspect.getsource(importlib.import_module(module)).replace(source, source.replace(right, wrong))
    monkeypatch.setattr(function, "__code__", find(compile(changed, module, "exec"), name))
    with pytest.raises(AssertionError):
        assert_follows_its_paper(agent)
