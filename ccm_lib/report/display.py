"""Figures and computed prose that look the same in JupyterLab, the site and a run's page."""

import base64
import copy
import html
import io

import matplotlib.pyplot as plt
import seaborn as sns
from IPython.display import HTML, Markdown, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ccm_lib.report._stacking import _stack_panels

_DPI = 140


def use_style() -> None:
    """Set the book's plotting style."""
    sns.set_theme(
        style="ticks",
        palette="colorblind",
        font_scale=0.92,
        rc={
            "figure.figsize": (7, 3.8),
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "grid.color": "0.92",
            "legend.frameon": False,
        },
    )


def show(figure: Figure | Axes, *, alt: str, caption: str) -> None:
    """Display a figure, with ``alt`` for those who cannot see it and a ``caption`` under it.

    Both are plain text. A narrow screen gets side-by-side panels one above the other.
    """
    whole = figure.get_figure(root=True)
    assert whole is not None
    source, width, narrow = _as_png(whole), whole.get_figwidth() * 100, ""
    plt.close(whole)
    if len(whole.axes) > 1 and _stack_panels(stacked := copy.deepcopy(whole)):
        narrow = f'<source media="(max-width: 540px)" srcset="{_as_png(stacked)}">'
    # MathJax would read a pair of dollar signs as a formula; these classes tell it not to.
    display(
        HTML(
            '<figure class="ccm-figure tex2jax_ignore mathjax_ignore">'
            f'<picture>{narrow}<img src="{source}" alt="{html.escape(alt)}" '
            f'width="{width:.0f}" style="max-width:100%;height:auto"></picture>'
            f"<figcaption>{html.escape(caption)}</figcaption></figure>"
        )
    )


def _as_png(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI, facecolor="white", bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode("ascii")


def say(markdown: str) -> None:
    """Display prose that holds computed numbers. Pass users' text through :func:`escape`."""
    display(Markdown(markdown))


def escape(text: object) -> str:
    """``text`` as Markdown that shows it literally, on one line."""
    # Numeric entities mean nothing to Markdown. An element around a dollar sign or a backslash
    # stops MathJax from pairing it with another.
    parts = []
    for character in " ".join(str(text).split()):
        entity = f"&#{ord(character)};"
        if character in "$\\":
            parts.append(f"<span>{entity}</span>")
        else:
            parts.append(entity if character in "&<>*_`[]#|~{}!@:\"'" else character)
    return "".join(parts)
