"""Rearrange a figure's side-by-side panels into one column, for a phone."""

from typing import Any

from matplotlib.figure import Figure


def _stack_panels(figure: Figure) -> bool:
    """Stack them in place. False, and no change, unless the figure is one row of charts."""
    axes = figure.axes
    grids = {spec and spec.get_geometry()[:2] for ax in axes for spec in [ax.get_subplotspec()]}
    charts = all(ax.axison and not ax.images for ax in axes)
    if len(axes) < 2 or grids != {(1, len(axes))} or figure.subfigs or not charts:
        return False
    column = figure.add_gridspec(len(axes), 1, hspace=0.08)
    height = min(figure.get_figheight(), 3.6) - 0.25
    figure.set_size_inches(4.2, height * len(axes) + 0.7 * len(figure.legends))
    for ax, place in zip(axes, column, strict=True):  # type: ignore[call-overload]
        ax.set_subplotspec(place)
        ax.tick_params(labelleft=True)
        ax.set_ylabel(ax.get_ylabel() or axes[0].get_ylabel())
    # A legend's own handle for an error bar lacks the marker.
    drawn: dict[Any, Any] = dict(zip(*axes[0].get_legend_handles_labels()[::-1], strict=True))
    for legend in list(figure.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        figure.legends.remove(legend)  # A copied legend would remove itself from the original.
        columns = 1 + (max(map(len, labels), default=0) < 20)
        handles = list(map(drawn.get, labels, legend.legend_handles))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    return True
