# Fully connected layers of the widths in agent.hidden.
_target_: longrein.networks.Network
norm: none
dropout: 0.0
encoder: auto
norm_momentum: 0.1
weight_norm: false
regularize: all
encoder_norm: false
memory: none
memory_size: 64
memory_inputs: [action]
memory_span: 16
burn_in: 8
actor_inputs: null
critic_inputs: ${oc.select:preset.critic_inputs,null}
central_critic: ${oc.select:preset.central_critic,none}
