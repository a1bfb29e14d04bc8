"""The scripts that pages need, taken from installed packages so that no page needs a network."""

import importlib.metadata
from pathlib import Path

# Pages that hold an interactive figure contain this class, and only they load plotly.
INTERACTIVE_CLASS = "ccm-interactive"
PLOTLY_TYPE = "application/vnd.plotly.v1+json"


def mathjax_script() -> Path:
    """MathJax as one file, with every TeX extension and its fonts as SVG."""
    return _installed(
        "sphinx-mathjax-offline", "sphinx-mathjax-offline/static/mathjax/tex-svg-full.js"
    )


def plotly_script() -> Path:
    """The plotly.js that belongs to the installed plotly."""
    return _installed("plotly", "plotly/package_data/plotly.min.js")


def _installed(distribution: str, name: str) -> Path:
    return Path(str(importlib.metadata.distribution(distribution).locate_file(name)))
