# A bonus for observations that the episode, or the run, has seldom visited.
count:
  _target_: longrein.reward_signals.Count
  strength: 0.003
  gamma: 0.99
  episodic: true
  in_episode: first_visit
  over_run: false
  hash_bits: 32
