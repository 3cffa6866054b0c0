# @package _global_
steps: 1_000_000
compile: true
eval: {every: 100_000, episodes: 10}
log: {every: 10_000}
