# Segments of episodes with returns-to-go, for sequence models.
_target_: longrein.buffers.Segment
length: ${oc.select:preset.segment.length,20}
batch_size: ${oc.select:preset.segment.batch_size,64}
sampling: length
capacity: 1_000_000
warmup: 0
