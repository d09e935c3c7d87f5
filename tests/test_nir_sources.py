"""Each source gives its tool's own output: as recorded, and from the tool itself where it is installed."""

import json
from pathlib import Path

import nir
import numpy as np
import pytest
from nir_peers import CASES, RECORDINGS, record

import jaxsnn as snn
from jaxsnn.cli.app import main
from jaxsnn.cli.model import Model, open_model
from jaxsnn.io.nir.reading import import_nir

pytestmark = pytest.mark.filterwarnings("ignore:the resets 'zero'", "ignore:Norse 1.1.0 writes")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recorded(name, fixture=RECORDINGS):
    """Write model.nir, and return its input and the output that its tool gave."""
    with np.load(fixture) as arrays:
        arrays[f"{name}/file"].tofile("model.nir")
        return arrays[f"{name}/input"], arrays[f"{name}/output"]


def assert_gives(inputs, expected, **arguments):
    net, _, (name,), _ = import_nir("model.nir", **arguments)
    path = f"{name}.{net.populations[name].output}"
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(snn.simulate(net, inputs, "float64", record=path).traces[path], expected, 1e-4, 1e-4)


def one_layer(neuron, weight, first="input"):
    nodes = {first: nir.Input(np.array([1])), "fc": nir.Affine(np.array([[weight]]), np.zeros(1)), "cell": neuron}
    return nir.NIRGraph(nodes, [(first, "fc"), ("fc", "cell")])


@pytest.mark.parametrize("name", CASES)
def test_recorded_output(name):
    assert_gives(*recorded(name), **CASES[name].arguments)


@pytest.mark.parametrize("name", CASES)
def test_against_the_installed_tool(name):
    for package in CASES[name].package, "nirtorch":
        pytest.importorskip(package)
    for seed in 1, 2, 3:
        file, inputs, expected = record(name, seed)
        file.tofile("model.nir")
        assert_gives(inputs, expected, **CASES[name].arguments)


@pytest.mark.parametrize("tool", ["norse", "snntorch", "spikingjelly"])
@pytest.mark.parametrize("model", [snn.LIF(4, decay=0.8, bias=0.05), snn.CubaLIF(4, current_bias=0.01)])
def test_installed_tools_run_what_to_nir_writes(tool, model):
    importers = {
        "norse": ("norse.torch", "from_nir", {"dt": 1e-4}),
        "snntorch": ("snntorch.import_nir", "import_from_nir", {}),
        "spikingjelly": ("spikingjelly.activation_based.nir_exchange", "import_from_nir", {}),
    }
    module, function, options = importers[tool]
    load, torch = getattr(pytest.importorskip(module), function), pytest.importorskip("torch")
    r = np.random.default_rng(0)
    net = snn.Network({"a": model}, {"in": snn.Dense("input", "a", r.uniform(-0.1, 0.3, (8, 4)))})
    inputs = r.random((80, 8)) < 0.3
    expected = snn.simulate(net, inputs, record="a.spikes").traces["a.spikes"]
    snn.to_nir(net, 1e-4, "model.nir")
    peer, state = load(nir.read("model.nir"), **options), []
    for row, wanted in zip(torch.tensor(inputs).float(), expected, strict=True):
        found, *state = peer(row[None], *state)
        np.testing.assert_array_equal(found.detach()[0], wanted)
    assert expected.sum() > 20


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["spiking", "leaky"])
def test_files_from_version_0_3_0_open_unaided(name):
    """The fixture has the files that 0.3.0 wrote at dt 1e-3, and the words of b.v when it read them again."""
    inputs, expected = recorded(name, RECORDINGS.with_name("nir_0.3.0.npz"))
    for dt in None, 1e-3:
        run = snn.simulate(snn.from_nir("model.nir", dt), inputs, "Q16.16", record="b.v")
        np.testing.assert_array_equal(run.traces["b.v"], expected)
    with pytest.raises(ValueError, match=r"for a dt of 0\.001"):
        snn.from_nir("model.nir", 1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("norse-LIF", {"dt": 1e-3}, "snntorch, norse, rockpool, sinabs, spyx, spikingjelly, nir"),
        ("snntorch-Leaky", {"dt": 1e-4, "reset": "subtract"}, "which tool wrote it"),
        ("norse-LIF", {"source": "brian"}, "source is 'brian'.*'rockpool'"),
        ("norse-LIF", {"source": "norse"}, "needs --dt"),
        ("snntorch-Leaky", {"source": "snntorch", "dt": 1e-3}, "for a dt of 0.0001"),
        ("sinabs-IAF", {"source": "sinabs", "dt": 1e-4}, "for a dt of 1;"),
        ("spyx-PSU_LIF", {"source": "spyx", "dt": 1e-3}, "for a dt of 1;"),
        ("spyx-PSU_LIF-dt", {"source": "spyx"}, "at least dt"),
        ("spyx-LIF", {"source": "spyx", "dt": 1e-3}, "check the source and dt"),
        ("spyx-CuBaLIF-dt", {"source": "spyx"}, "check the source and dt"),
        ("rockpool-LIFTorch", {"source": "rockpool", "dt": 2e-3}, "check the source and dt"),
        ("spikingjelly-IFNode", {"source": "spikingjelly", "dt": 1e-3}, "check the source and dt"),
        ("norse-LIFBox-main", {"source": "snntorch"}, "check the source and dt"),
        ("norse-LIF", {"source": "sinabs"}, "sinabs writes no such node"),
        ("norse-LIF-main", {"source": "norse", "dt": 1e-2}, "'norse-main' for τ"),
        ("snntorch-Leaky", {"source": "snntorch", "reset": {"2": "none"}}, "'2'; expected one of '1', '3'"),
        ("snntorch-Leaky", {"source": "snntorch", "reset": {"1": "soft"}}, "reset is 'soft'"),
    ],
)
def test_what_would_be_misread_is_refused_in_one_line(name, arguments, message):
    recorded(name)
    with pytest.raises(ValueError, match=message) as refusal:
        snn.from_nir("model.nir", **arguments)
    assert "\n" not in str(refusal.value)


def test_metadata_may_name_the_source():
    graph = one_layer(nir.IF(np.ones(1), np.ones(1)), 0.5)
    graph.metadata = {"source": "Spyx"}
    assert snn.from_nir(graph).projections["input_to_cell"].delay == 1
    with pytest.warns(UserWarning, match="jaxsnn wrote this graph"):
        own = snn.from_nir(snn.to_nir(snn.Network({"a": snn.LIF(1)}), 1e-3), source="snntorch")
    assert own.populations["a"].reset == "zero"


def test_a_norse_file_that_either_version_could_write_needs_its_version():
    slow = nir.LIF(*np.array([[2e-3], [1], [0], [1]]))
    with pytest.raises(ValueError, match=r"'norse-main' for τ or 'norse-1\.1\.0'"):
        snn.from_nir(one_layer(slow, 1.0), 1e-3, source="norse")
    for source, first, decay in ("norse-1.1.0", "input", 0.9995), ("norse-main", "input", 0.5), ("norse", "x", 0.5):
        net = snn.from_nir(one_layer(slow, 1.0, first), 1e-3, source=source)
        assert net.populations["cell"].decay == pytest.approx(decay)


def test_the_reset_value_that_norse_omits_is_asked_for():
    graph = one_layer(nir.LIF(*np.array([[2e-5], [1], [-65], [-50]])), 1.0)
    with pytest.raises(ValueError, match="--reset cell=VALUE"):
        snn.from_nir(graph, 1e-3, source="norse")
    cell = snn.from_nir(graph, 1e-3, {"cell": -70}, source="norse").populations["cell"]
    assert (cell.initial_v, cell.reset_value) == (-65, -70)


@pytest.mark.parametrize(
    ("source", "dt", "r", "first"), [("norse", 1e-3, 1, 4), ("spikingjelly", 49e-4, 1 / 49e-4, 3), ("spyx", 1, 1, 5)]
)
def test_v_exactly_at_the_threshold(source, dt, r, first):
    net = snn.from_nir(one_layer(nir.IF(np.full(1, r), np.ones(1)), 0.25), dt, source=source)
    spikes = snn.simulate(net, np.ones((8, 1), bool), "float64", record="cell.spikes").traces["cell.spikes"]
    assert spikes.argmax() == first


@pytest.mark.parametrize(("single_spike", "expected"), [(False, [0, 3, 0, 1]), (True, [0, 1, 1, 1])])
def test_sinabs_neurons_fire_several_spikes_unless_built_to_fire_one(single_spike, expected):
    net = snn.from_nir(one_layer(nir.IF(np.ones(1), np.ones(1)), 0.75), source="sinabs", single_spike=single_spike)
    run = snn.simulate(net, np.array([[1], [3], [1], [1]]), record="cell.spikes")
    assert run.traces["cell.spikes"].ravel().tolist() == expected


def test_a_floor_under_v_is_given_since_no_file_holds_it(capsys):
    nir.write("model.nir", one_layer(nir.IF(np.ones(1), np.ones(1)), 1.0))
    np.save("x.npy", np.array([[-3.0], [3.5]]))
    for option, spikes in ("", [0]), ("--min-v -1", [2]):
        main(f"run model.nir --source sinabs --input x.npy --json {option}".split())
        assert json.loads(capsys.readouterr().out)["output_counts"] == spikes


def test_the_command_takes_a_source_and_resets_and_reports_them(capsys):
    inputs, expected = recorded("snntorch-Leaky-readout")
    np.save("x.npy", inputs)
    command = "run model.nir --source snnTorch --reset 3=none --input x.npy"
    main(f"{command} --out run.npz --json".split())
    reading = json.loads(capsys.readouterr().out)["reading"]
    np.testing.assert_array_equal(np.load("run.npz")["output"], expected)
    assert (reading["source"], reading["dt"]) == ("snntorch", 1e-4)
    assert reading["resets"] == {"1": "snntorch-subtract", "3": "none"}
    main(command.split())
    assert "read as snntorch with dt 0.0001" in capsys.readouterr().out


def test_a_dt_that_counts_steps_is_not_used_to_bin_recordings():
    recorded("spyx-LIF")
    assert open_model(Model(Path("model.nir"), source="spyx")).dt is None
    recorded("snntorch-Leaky")
    assert open_model(Model(Path("model.nir"), source="snntorch")).dt == 1e-4
