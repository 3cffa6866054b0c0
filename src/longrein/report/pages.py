"""Rendering a report for the terminal, as Markdown, and as one HTML page."""

import base64
import html
import textwrap
from collections.abc import Mapping, Sequence

from longrein.report.results import Section
from longrein.tables import markdown_text, printable

_MOST_LETTERS = 900
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100%; zoom: 0.75 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.25rem 1.2rem 0.25rem 0; border-bottom: 1px solid #ddd }
"""


def terminal(sections: Sequence[Section]) -> str:
    """Return the report as plain text, without the performance profiles or any long table of settings."""
    parts = []
    for section in (section for section in sections if section.title and section.name != "profiles"):
        table = section.table and section.table.plain()
        is_long = section.name == "settings" and len(table or "") > _MOST_LETTERS
        about = f"{section.about} results.md has them all." if is_long else section.about
        parts.append(textwrap.fill(printable(f"{section.title}. {about}"), 110))
        parts += [table] if table and not is_long else []
    return "\n\n".join(parts)


def markdown(sections: Sequence[Section]) -> str:
    parts = []
    for section in (section for section in sections if section.title):
        parts += [f"## {markdown_text(section.title)}", markdown_text(section.about)]
        parts += [f"![{section.title}]({section.figure}.png)"] if section.figure else []
        parts += [section.table.markdown()] if section.table else []
    return "\n\n".join(parts) + "\n"


def page(sections: Sequence[Section], files: Mapping[str, bytes], title: str) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style><h1>{html.escape(title)}</h1>",
    ]
    for section in (section for section in sections if section.title):
        parts.append(f"<h2>{html.escape(section.title)}</h2><p>{html.escape(section.about)}</p>")
        if section.figure:
            png = base64.b64encode(files[f"{section.figure}.png"]).decode()
            parts.append(f'<img alt="{section.title}" src="data:image/png;base64,{png}">')
        parts += [f"<div>{section.table.html()}</div>"] if section.table else []
    return "\n".join(parts) + "</html>\n"
