# Fresh, whole episodes.
_target_: longrein.buffers.Episodes
episodes: ${oc.select:preset.episodes.episodes,4}
capacity: 100_000
