# @package _global_
steps: 200_000
