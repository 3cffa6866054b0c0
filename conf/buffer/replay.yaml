# Uniform experience replay.
_target_: longrein.buffers.Replay
capacity: ${oc.select:preset.replay.capacity,${on_large_images:100_000,1_000_000}}
batch_size: ${oc.select:preset.replay.batch_size,256}
warmup: ${oc.select:preset.replay.warmup,1000}
train_every: ${oc.select:preset.replay.train_every,${grows_with_envs:1,16}}
updates: ${oc.select:preset.replay.updates,1}
n_step: ${oc.select:preset.replay.n_step,1}
demonstrations: []
demonstration_share: 0.5
