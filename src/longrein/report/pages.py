"""A report for the terminal, as Markdown, and as one HTML page."""

import base64
import html
import textwrap
from collections.abc import Sequence

from longrein.report.results import Section
from longrein.tables import markdown_text, printable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100%; zoom: 0.75 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.25rem 1.2rem 0.25rem 0; border-bottom: 1px solid #ddd }
"""


def terminal(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        parts.append(textwrap.fill(printable(f"{section.title}. {section.about}"), 110))
        parts += [section.table.plain()] if section.table else []
    return "\n\n".join(parts)


def markdown(sections: Sequence[Section], caption: str, has_figure: bool) -> str:
    parts = ["![Learning curves](curves.png)"] * has_figure + [markdown_text(caption)]
    for section in sections:
        parts += [f"## {section.title}", markdown_text(section.about)]
        parts += [section.table.markdown()] if section.table else []
    return "\n\n".join(parts) + "\n"


def page(sections: Sequence[Section], caption: str, png: bytes | None, title: str) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style><h1>{html.escape(title)}</h1>",
    ]
    if png:
        parts.append(f'<img alt="Learning curves" src="data:image/png;base64,{base64.b64encode(png).decode()}">')
    parts.append(f"<p>{html.escape(caption)}</p>")
    for section in sections:
        parts.append(f"<h2>{section.title}</h2><p>{html.escape(section.about)}</p>")
        parts += [f"<div>{section.table.html()}</div>"] if section.table else []
    return "\n".join(parts) + "</html>\n"
