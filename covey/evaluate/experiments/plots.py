"""Line plots of trial records, as SVG for embedding in HTML and as PDF for a paper."""

import io
from base64 import b64encode
from itertools import cycle
from statistics import fmean
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from covey.evaluate.experiments.trials import Record, filter_records, get_distinct_values

METRIC_LABELS = {
    "internal_cosine": "internal cosine",
    "leave_one_out_cosine": "leave-one-out cosine",
    "nmi": "NMI",
}
_MARKERS = "os^Dv"


class Plot(NamedTuple):
    """A rendered plot. `name` is the stem of its PDF file, and `data_uri` contains an SVG image."""

    name: str
    title: str
    data_uri: str
    pdf: bytes


def render_plot(name: str, title: str, series: dict[str, list[Record]], *, x_key: str, y_key: str) -> Plot:
    """Plot the field `y_key` against `x_key`, with one line per series. Records with equal x are averaged."""
    figure = Figure(figsize=(4.4, 3.4))
    figure.subplots_adjust(left=0.17, right=0.96, bottom=0.14, top=0.9)
    axes = figure.subplots()
    for (label, records), marker in zip(series.items(), cycle(_MARKERS), strict=False):
        x_values = get_distinct_values(records, x_key)
        y_values = [
            fmean(record[y_key] for record in filter_records(records, **{x_key: x})) for x in x_values
        ]
        axes.plot(x_values, y_values, marker=marker, markersize=4, label=label)
    if x_key == "k":
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    if y_key == "seconds":
        axes.set_ylim(bottom=0)
    axes.set_xticks(x_values, [format(x, ",") for x in x_values])
    axes.set(xlabel=x_key, ylabel=METRIC_LABELS.get(y_key, y_key))
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    pdf_buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers reject the default, Type 3 fonts.
        figure.savefig(pdf_buffer, format="pdf", metadata={"CreationDate": None})
    data_uri = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return Plot(name, title, data_uri, pdf_buffer.getvalue())
