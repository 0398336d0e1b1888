import pytest
from matplotlib import style

from search.report.drawing import Chart, drawing, legend


@pytest.mark.parametrize(
    "labels",
    [
        ["not complete", "complete", "leader", "unbeaten"],
        ["not complete", "complete", "winner", "unbeaten", "limit"],
        ["training", "validation", "kept epoch", "first self-critical epoch"],
    ],
)
def test_a_legend_stays_inside_its_chart_and_leaves_it_its_width(labels):
    with drawing(Chart("chart")) as axes:
        for label in labels:
            axes.plot([0.25, 0.75], label=label)
        axes.set(ylabel="Validation CIDEr")
        legend(axes)
    assert axes.get_position().width > 0.75
    assert axes.get_legend().get_window_extent().x1 <= axes.figure.bbox.x1


def test_a_chart_is_the_same_under_any_style_of_the_callers():
    charts = {name: Chart("chart") for name in ("default", "ggplot")}
    for name, chart in charts.items():
        with style.context(name), drawing(chart) as axes:
            axes.plot([0, 1])
    assert charts["default"].svg == charts["ggplot"].svg
