"""`longrein train`."""

from argparse import Namespace

import yaml

from longrein.config.compose import Composer


def main(options: Namespace) -> None:
    composer = Composer(options.overrides, options.config_dir, options.config_name)
    if options.cfg:
        print(yaml.safe_dump(composer.config(), sort_keys=False, allow_unicode=True), end="")
    else:
        composer.train()
