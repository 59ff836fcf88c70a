from dataclasses import replace

import pytest
from matplotlib.colors import to_hex
from report_sweeps import cell, fail_last, first, sweep

from foveate.cells import Variant
from foveate.report.plots import Scatter, make_plots
from foveate.report.render.drawing import NO_VERDICT, make_figure
from foveate.report.summaries import summarise
from foveate.report.write import write_report


def plots_of(*cells):
    return make_plots(summarise(sweep(*cells)))


def grid():
    cells = [cell("carve", first(int(10 * p) + k, 12), settings={"p": p, "k": k}) for p in (0.6, 0.2) for k in (1, 2)]
    return [cell("baseline", first(6, 12)), *cells]


def test_plots_hold_the_results():
    gains, _, over_p, _, heat = plots_of(*grid())
    assert [round(each.estimate.value * 0.12) for each in gains.differences.values()] == [1, 2, -3, -2]
    assert [(over_p.levels[x.value], y.value) for x, y in over_p.series["k=1"]] == [("0.2", 25), ("0.6", 700 / 12)]
    assert over_p.reference == ("Baseline", 50)
    assert heat.rows == {"0.2": pytest.approx([25, 100 / 3]), "0.6": pytest.approx([700 / 12, 800 / 12])}


def test_plots_leave_out_incomplete_cells():
    cells = grid()
    fail_last(cells[1], 1)
    assert len(plots_of(*cells)[0].differences) == 3


def test_a_difference_without_a_verdict_is_hollow_and_grey():
    forest = plots_of(*(cell(name, first(n, 60)) for name, n in (("baseline", 20), ("a", 25), ("b", 40))))[0]
    assert forest.differences["a"].estimate.low > 0
    unsure, better = (bars.lines[0] for bars in make_figure(forest).axes[0].containers)
    assert (to_hex(unsure.get_markerfacecolor()), unsure.get_color()) == ("#ffffff", NO_VERDICT)
    assert better.get_markerfacecolor() == better.get_color() != NO_VERDICT


def test_cost_is_the_time_alone_with_tiles_in_the_same_plot():
    tiled = cell("baseline", first(7, 8))
    tiled.config["model"]["tiles"] = True
    tiled.label = tiled.label._replace(variant=Variant.of({"model.tiles": True}))
    cost = plots_of(cell("baseline", first(2, 8)), cell("zoom", first(6, 8)), tiled)[1]
    assert {name: (x.value, y.value) for name, [(x, y)] in cost.series.items()} == {
        "Baseline": (0.5, 25),
        "Zoom": (0.5, 75),
        "Baseline (tiles=true)": (0.5, 87.5),
    }


def test_times_from_different_devices_are_not_plotted_together():
    plots = plots_of(cell("baseline", first(2, 8)), replace(cell("zoom", first(6, 8)), device="cpu"))
    assert not any(isinstance(plot, Scatter) for plot in plots)


@pytest.mark.slow
def test_plots_are_saved_as_pdf_in_place_of_earlier_ones(tmp_path):
    write_report(sweep(cell("baseline", first(2, 8)), cell("$x_$ 中", first(6, 8))), tmp_path)
    saved = [path.read_bytes() for path in tmp_path.glob("plots/*.pdf")]
    assert len(saved) == 2 and all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in saved)
    edited = next(tmp_path.glob("plots/*.pdf"))
    edited.write_text("edited by the user")
    write_report(sweep(cell("baseline", first(2, 8))), tmp_path)
    assert list(tmp_path.glob("plots/*.pdf")) == [edited]
