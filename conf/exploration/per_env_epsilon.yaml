# A fixed epsilon for each env, from base down to base^(1 + alpha).
_target_: longrein.exploration.PerEnvEpsilon
base: ${oc.select:preset.per_env_epsilon.base,0.4}
alpha: ${oc.select:preset.per_env_epsilon.alpha,7.0}
random_steps: ${oc.select:preset.random_steps,0}
