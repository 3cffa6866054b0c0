"""`python run.py [overrides]` is `longrein train [overrides]`."""

import sys

from longrein.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
