"""Help a reader of the site to find things: what the search sees, and links to the bibliography."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

_NUMBERED = re.compile(r"(Figure|Table) \d+[a-z]?")
# "Koh et al., 2020", "Koh et al. (2020)", "Chen and Bühlmann, 2021" or "Wooldridge, 2015". Its
# key in the bibliography is the first name and the year, such as koh2020.
_CITATION = re.compile(
    r"((?:Le\s)?[A-Z]\w+)(?:\set\sal\.|\sand\s[A-Z]\w+)?(?:,\s(\d{4})|\s\((\d{4})\))"
)


def _index_prose_only(app: Sphinx) -> None:
    """Keep code out of the search, and make "Figure 11" lead to the heading that names it."""
    builder: Any = app.builder
    if not (index_page := getattr(builder, "index_page", None)):
        return

    def index_prose(page: str, tree: nodes.document, title: str) -> None:
        tree = tree.deepcopy()
        for block in list(tree.findall(nodes.literal_block)) + list(
            tree.findall(nodes.doctest_block)
        ):
            block.parent.remove(block)
        # The search ignores numbers, except in the entries of an index.
        for section in list(tree.findall(nodes.section)):
            for name in _NUMBERED.finditer(section[0].astext()):
                terms = {name[0], name[0].rstrip("abcdefgh")}
                entries = [("single", term, section["ids"][0], "main", None) for term in terms]
                section += addnodes.index(entries=entries)
        index_page(page, tree, title)

    builder.index_page = index_prose


def _link_citations(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Link citations in plain prose, which is how chapters must write them for JupyterLab."""
    cited = app.env.domaindata.get("cite", {}).get("citations", [])
    entries = {entry.key: entry for entry in cited if entry.bibliography_key.docname != page}

    def linked(text: str) -> Iterator[nodes.Node]:
        done = 0
        for found in _CITATION.finditer(text):
            name = re.sub("[^a-z]", "", unicodedata.normalize("NFKD", found[1].lower()))
            if entry := entries.get(name + (found[2] or found[3])):
                target = app.builder.get_relative_uri(page, entry.bibliography_key.docname)
                address = f"{target}#{entry.citation_id}"
                yield nodes.Text(text[done : found.start()])
                yield nodes.reference("", found[0], refuri=address, internal=True)
                done = found.end()
        yield nodes.Text(text[done:])

    for block in list(tree.findall(nodes.TextElement)):
        if isinstance(block, nodes.paragraph | nodes.strong | nodes.emphasis):
            # Each line is a text of its own, and a citation may run over the end of one.
            parts: list[nodes.Node] = []
            for plain, group in groupby(block.children, lambda node: isinstance(node, nodes.Text)):
                run = list(group)
                parts += linked("".join(map(str, run))) if plain else run
            block[:] = parts
