# Ornstein-Uhlenbeck noise, correlated in time.
_target_: longrein.exploration.OrnsteinUhlenbeck
sigma: ${oc.select:preset.ou.sigma,0.2}
theta: ${oc.select:preset.ou.theta,0.15}
dt: ${oc.select:preset.ou.dt,1.0}
scale: ${oc.select:preset.ou.scale,1.0}
random_steps: ${oc.select:preset.random_steps,0}
