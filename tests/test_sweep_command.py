"""`jaxsnn sweep` with several formats and rounding rules."""

import json
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.cli.app import main
from jaxsnn.plots.grid import plot_grid

NET = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", [[0.3, 0.45], [0.2, 0.1]])})
SPIKES = np.random.default_rng(0).random((40, 2)) < 0.5


def test_formats_are_swept_with_or_without_a_grid(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    snn.save(NET, "net.snn")
    np.save("x.npy", SPIKES)
    line = "sweep net.snn --input x.npy"
    main(f"{line} --format Q4.4,Q4.3 --rounding floor --rounding even --out s --plot lines.png".split())
    assert "4 configurations" in capsys.readouterr().out
    formats = [snn.Fixed(name, rule) for name in ("Q4.4", "Q4.3") for rule in ("floor", "even")]
    table = pd.read_csv("s/sweep.csv")
    assert table["arithmetic"].tolist() == list(map(str, formats))
    assert table["spike_count"].tolist() == [oracle.run(NET, SPIKES, x)[0]["n.spikes"].sum() for x in formats]
    assert json.loads(Path("s/summary.json").read_text())["arithmetics"]["Q4.3 even"]["all"]["rows"] == 1
    main(f"{line} --format Q4.4 --format Q4.3 --grid seed=0:2:3 --json --plot map.png".split())
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["arithmetic"], row["seed"]) for row in rows] == [(x, n) for x in ("Q4.4", "Q4.3") for n in range(3)]
    with pytest.raises(SystemExit, match="one format"):
        main(["sweep", "--corpus", "--format", "Q4.4,Q4.3"])


def test_a_plot_keeps_the_order_of_the_formats():
    names, values = ["Q8.8", "Q16.16"], [0.25, 1.0]
    table = pd.DataFrame({"arithmetic": names, "n.decay": 0.5, "spikes_identical": values, "rate_correlation": values})
    line = plot_grid(table, ["arithmetic"], "").axes[0].lines[0]
    assert (list(line.get_xdata()), list(line.get_ydata())) == (names, values)
    axis = plot_grid(table, ["n.decay", "arithmetic"], "").axes[0]
    assert [label.get_text() for label in axis.get_yticklabels()] == names
    assert axis.collections[0].get_array().ravel().tolist() == values
