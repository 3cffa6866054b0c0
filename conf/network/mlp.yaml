# Fully connected layers of the widths in agent.hidden.
_target_: longrein.networks.Network
norm: none  # none, layer, batch or renorm
dropout: 0.0
encoder: auto  # auto, flat, cnn, impala, an import path, or a mapping with _target_
norm_momentum: 0.1  # of a batch norm
weight_norm: false  # keep each unit's incoming weights at length 1
regularize: all  # or critics: where the norm and dropout go
encoder_norm: false  # layer norms in the stock encoders of images
memory: none  # or gru, lstm
memory_size: 64
memory_inputs: [action]  # the previous action and reward: any of the two
memory_span: 16  # steps that gradients flow back through
burn_in: 8  # replayed steps that warm the memory up
