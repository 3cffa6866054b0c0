"""`longrein list`: print the options of every config group."""

from argparse import Namespace

from longrein.config import catalog


def main(options: Namespace) -> None:
    folders = [folder.expanduser() for folder in options.config_dir]
    for group in catalog.GROUPS:
        print(f"{group}=[...]" if group in ("reward_signal", "hook") else f"{group}=")
        for name, path in sorted(catalog.options(group, folders).items()):
            print(f"  {name:<25}{catalog.description(path)}".rstrip())
