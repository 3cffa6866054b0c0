"""Sphinx's settings. `make docs` builds the manual into site/."""

import re
from importlib.metadata import version as version_of

from docutils import nodes
from latex2mathml.converter import convert

project, release = "Longrein", version_of("longrein")
extensions = ["myst_parser"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
html_theme, html_title = "furo", f"Longrein {release}"
html_static_path, html_css_files = ["style"], ["manual.css"]
html_math_renderer = "mathml"
html_show_copyright = html_show_sourcelink = html_copy_source = False
smartquotes = False


def write_formula(translator, node):
    """Write MathML, which browsers draw without a script from the web."""
    if isinstance(node, nodes.math_block):
        translator.body.append(f'<div class="formula">{convert(node.astext(), display="block")}</div>')
    else:
        translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def add_navigation(app, page, source):
    """Make the site's navigation from the lists in index.md, so that the page stays plain Markdown."""
    if page == "index":
        for caption, links in re.findall(r"^## (.*)\n\n((?:- .*\n)+)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\((\S+)\.md\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
