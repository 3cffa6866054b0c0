"""`longrein eval`."""

import sys
from argparse import Namespace

import torch

from longrein.runs.saved_policy import SavedPolicy


def main(options: Namespace) -> None:
    policy = SavedPolicy(options.run, options.best, options.target_return)
    torch.set_num_threads(policy.config["threads"])
    scores = policy.evaluate(options.episodes)
    if scores.unfinished:
        print(scores.warning(policy.config["eval"]["max_steps"]), file=sys.stderr)
    returns = scores.returns
    print(f"{policy.config['env']['id']}, policy of step {policy.step:,}, {len(returns)} deterministic episodes")
    spread = f"standard deviation {returns.std():.2f}, from {returns.min():.2f} to {returns.max():.2f}"
    print(f"  Return  {returns.mean():.2f} ({spread})")
    print(f"  Length  {scores.lengths.mean():.1f}")
