"""Brings the generated parts of the manual up to date: python docs/generate

Each stands between `<!-- generated: KIND ARGUMENTS -->` and `<!-- end -->`. With `--check`, nothing is written, and the
exit code says whether all are current.
"""

import re
import sys
from pathlib import Path

import compatibility
import config_keys
import python_names

KINDS = {"compatibility": compatibility.table, **config_keys.KINDS, "python": python_names.entries}
BLOCK = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(match):
    kind, *arguments = match[2].split()
    return f"{match[1]}\n{KINDS[kind](*arguments).strip()}\n\n{match[3]}"


outdated = []
for page in sorted(Path(__file__).parents[1].glob("reference/*.md")):
    if (text := BLOCK.sub(filled, page.read_text())) != page.read_text():
        outdated.append(page.name)
        if "--check" not in sys.argv:
            page.write_text(text)
if outdated and "--check" in sys.argv:
    sys.exit(f"{', '.join(outdated)} no longer match the code. Run: python docs/generate")
