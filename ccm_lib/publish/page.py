"""Turn an executed notebook into one HTML file that needs nothing else."""

import html
import re
from pathlib import Path

from markdown_it import MarkdownIt
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ccm_lib.publish import assets

# Only what Markdown marked as maths is typeset, so a column named $x$ stays text.
_MATHJAX = (
    "MathJax = {options: {ignoreHtmlClass: 'page', processHtmlClass: 'math', enableMenu: false}};"
)
_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
{scripts}
</head>
<body class="page"><main>
{body}
</main></body>
</html>
"""


def render_page(notebook: NotebookNode, title: str, *, report: bool = False) -> str:
    """The page of a run. A ``report`` has no code, and no cell tagged ``book-only``."""
    skipped = {"book-only", "solution"} if report else set()
    cells = [cell for cell in notebook.cells if not skipped & set(cell.metadata.get("tags", []))]
    body = "\n".join(_cell(cell, show_code=not report) for cell in cells)
    scripts = []
    if 'class="math' in body:
        scripts += [_MATHJAX, assets.mathjax_script().read_text(encoding="utf-8")]
    if assets.INTERACTIVE_CLASS in body:
        scripts.append(assets.plotly_script().read_text(encoding="utf-8"))
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return _TEMPLATE.format(
        title=html.escape(title),
        style=style + HtmlFormatter().get_style_defs(".highlight"),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
        body=body,
    )


def _cell(cell: NotebookNode, show_code: bool) -> str:
    if cell.cell_type != "code":
        return _markdown(cell.source) if cell.cell_type == "markdown" else ""
    tags = cell.metadata.get("tags", [])
    code = highlight(cell.source, PythonLexer(), HtmlFormatter()) if show_code else ""
    if code and "hide-input" in tags:
        code = _folded("Show the code", code)
    content = code + "".join(f'<div class="output">{_output(o)}</div>' for o in cell.outputs)
    return _folded("Show the solution", content) if "solution" in tags else content


def _output(output: NotebookNode) -> str:
    data = output.get("data", {})
    if "text/html" in data:
        return data["text/html"]
    if "text/markdown" in data:
        return _markdown(data["text/markdown"])
    if "image/png" in data:
        return f'<img alt="Figure" src="data:image/png;base64,{data["image/png"]}">'
    return f"<pre>{html.escape(output.get('text', data.get('text/plain', '')))}</pre>"


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"


def _markdown(text: str) -> str:
    parser = MarkdownIt("commonmark").enable("table")
    parser.use(dollarmath_plugin, double_inline=True, renderer=_tex).use(amsmath_plugin)
    # The book's other pages are not beside this file, so links to them become plain words.
    link = r'<a href="(?!https?:|mailto:)[^"]*"[^>]*>(.*?)</a>'
    return re.sub(link, r"\1", parser.render(text), flags=re.DOTALL)


def _tex(content: str, options: dict[str, bool]) -> str:
    return (r"\[{}\]" if options["display_mode"] else r"\({}\)").format(html.escape(content))
