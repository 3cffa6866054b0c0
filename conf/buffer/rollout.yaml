# A fixed number of fresh steps from each env.
_target_: longrein.buffers.Rollout
length: ${oc.select:preset.rollout.length,${shared_by_envs:4096,16,128}}
