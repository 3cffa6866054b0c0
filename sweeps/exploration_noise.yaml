# @package _global_
# Which noise finds a sparse reward? DDPG on MountainCarContinuous.
compile: true
eval: {episodes: 5}
hydra:
  sweeper:
    params:
      agent: ddpg
      env: mountain_car_continuous
      exploration: none,gaussian,ou,parameter_noise,noisy_net
      seed: range(5)
