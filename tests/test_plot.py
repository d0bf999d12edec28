import subprocess
import sys

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import rgb_to_hsv, to_rgb

import polarhazard as ph

matplotlib.use("agg")

ARM, LEVELS = r"_$\arm$", [r"$\low$", "_high"]
TIMES = np.linspace(0, 1, 5)


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    rates = {("entry", LEVELS[0]): lambda t, x: 3 * x[:, 0], ("entry", LEVELS[1]): 0.5}
    return ph.simulate(rates, 600, bound=3, covariates=2).with_columns(pl.Series(ARM, LEVELS * 300))


@pytest.fixture(scope="module")
def history(table):
    covariates = ["x0", "x1", ARM]
    return ph.EventHistory(
        table, stop="stop", event="event", censored=[None], covariates=covariates
    )


@pytest.fixture(scope="module")
def model(history):
    return ph.fit(history, dictionary=[ph.SingleIndex(), ph.Cox()], splits=2)


def legend(ax):
    return [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]


def test_curves_pair_each_group_with_its_marginal_curve(model, table, history):
    average = model.average(table, TIMES, by=ARM)
    marginal = ph.metrics.kaplan_meier(history, by=ARM)
    ax = ph.plot.curves(average, marginal=marginal.sort(ARM, descending=True, maintain_order=True))
    assert legend(ax) == [*(f"{ARM} = {level}" for level in LEVELS), "observed"]
    assert np.array_equal(ax.lines[0].get_ydata(), average["survival"][:5])
    hues = [rgb_to_hsv(to_rgb(line.get_color()))[0] for line in ax.lines]
    assert hues[0] != hues[1] and hues == pytest.approx(hues[::-1])


def test_curves_draw_bands_and_name_rows_by_kept_columns(model, table, history):
    assert len(ph.plot.curves(ph.metrics.nelson_aalen(history)).collections) == 2
    assert legend(ph.plot.curves(model.survival(table[:2], TIMES))) == ["row = 0", "row = 1"]
    kept = model.survival(table[:2], TIMES, keep="id").rename({"id": "*"})
    assert legend(ph.plot.curves(kept)) == ["* = 0", "* = 1"]


@pytest.mark.parametrize("covariate", ["x0", None])
def test_the_hazard_map_rises_along_the_covariate_or_index(model, table, covariate):
    ax = ph.plot.hazard(model, table, covariate=covariate, transition=("entry", LEVELS[0]))
    bottom, top = ax.collections[0].get_array().mean(axis=1)[[0, -1]]
    assert top > 2 * bottom


def test_categories_are_ticks(model, table):
    ax = ph.plot.partial_effect(model.partial_effect(table, [0.3, 0.6], covariate=ARM))
    assert legend(ax) == ["time = 0.3", "time = 0.6"]
    assert len(ax.get_xticklabels()) == 2
    ax = ph.plot.hazard(model, table, covariate=ARM, transition=("entry", LEVELS[1]))
    assert len(ax.get_yticklabels()) == 2


def test_states_are_stacked(model, table, history):
    average = model.average(table, TIMES, of="state_probabilities")
    ax = ph.plot.states(average, marginal=ph.metrics.aalen_johansen(history))
    assert legend(ax)[0] == "entry" and set(legend(ax)[1:]) == {*LEVELS, "observed"}
    with pytest.raises(ph.DataError, match="several rows"):
        ph.plot.states(model.state_probabilities(table[:2], TIMES))


def test_bars_and_points_show_the_frames(model, history):
    assert sum(bar.get_width() for bar in ph.plot.weights(model).patches) == pytest.approx(2)
    frame = ph.metrics.importance(model, history, repeats=1)
    assert [bar.get_width() for bar in ph.plot.importance(frame).patches] == list(
        frame["importance"]
    )
    frame = ph.metrics.calibration(model, history, by="time", groups=4)
    assert list(ph.plot.calibration(frame).lines[0].get_ydata()) == list(frame["ratio"][:4])
    ax = ph.plot.calibration(ph.metrics.calibration(model, history))
    assert legend(ax) == [f"entry → {level}" for level in LEVELS]


def test_extras_are_imported_on_first_use_and_say_what_they_need():
    script = """
import sys
import polarhazard as ph
assert not {"matplotlib", "sklearn"} & set(sys.modules)
sys.modules["matplotlib"] = sys.modules["sklearn"] = None
for name in ("plot", "sklearn"):
    try:
        getattr(ph, name)
    except ImportError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "polarhazard[plot]" in output and "polarhazard[sklearn]" in output


@pytest.mark.parametrize("covariate", [None, "x0"])
def test_empty_rows_change_no_map_of_the_hazard(model, table, covariate):
    def colours(rows):
        ax = ph.plot.hazard(model, rows, covariate=covariate, transition=("entry", LEVELS[0]))
        return ax.collections[0].get_array()

    with pytest.warns(ph.PolarHazardWarning, match="every column.* 900 rows"):
        padded = colours(pl.concat([table, table.clear(900)]))
    np.testing.assert_allclose(padded, colours(table))
