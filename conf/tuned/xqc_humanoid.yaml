# @package _global_
steps: 100_000
compile: true
eval: {every: 10_000, episodes: 10}
log: {every: 5000}
