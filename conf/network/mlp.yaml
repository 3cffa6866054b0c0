# Fully connected layers of the widths in agent.hidden.
_target_: longrein.networks.Network
norm: none  # none, layer or batch
dropout: 0.0
encoder: auto  # auto, flat, cnn, impala, an import path, or a mapping with _target_
