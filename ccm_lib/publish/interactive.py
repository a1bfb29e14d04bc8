"""Show a plotly figure so that it works in the site, in a run's page and in JupyterLab."""

import html
import json
import sys
from typing import Any

from IPython.display import display

from ccm_lib.publish.assets import INTERACTIVE_CLASS, PLOTLY_TYPE

_CONFIG = {"responsive": True, "displayModeBar": False}
_DRAW = """(plot => addEventListener("load", () =>
  Plotly.newPlot(plot, JSON.parse(plot.dataset.figure))
))(document.currentScript.previousElementSibling)"""


def show_interactive(figure: Any, *, alt: str, caption: str | None = None) -> None:
    """Display a plotly figure, with its sliders and buttons. It needs no kernel and no network.

    Parameters
    ----------
    figure : plotly.graph_objects.Figure
        Leave its width unset, so that it fits a phone.
    alt : str
        What the figure shows, for a reader who cannot see it. Plain text.
    caption : str, optional
        What to look for. Plain text.
    """
    content = json.loads(figure.to_json()) | {"config": _CONFIG}
    page = (
        f'<figure class="ccm-figure"><div class="{INTERACTIVE_CLASS}" role="group" '
        f'aria-label="{html.escape(alt)}" style="min-height: {figure.layout.height or 450}px" '
        f'data-figure="{html.escape(json.dumps(content))}"></div><script>{_DRAW}</script></figure>'
    )
    if "google.colab" in sys.modules:  # It knows neither form, and loads plotly for each output.
        figure.show(renderer="colab", config=_CONFIG)
    else:  # JupyterLab draws the first form with plotly's own extension; pages use the second.
        display({PLOTLY_TYPE: content, "text/html": page, "text/plain": alt}, raw=True)
    if caption:
        text = f'<p class="ccm-caption tex2jax_ignore mathjax_ignore">{html.escape(caption)}</p>'
        display({"text/html": text, "text/plain": caption}, raw=True)
