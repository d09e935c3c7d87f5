import json
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn._util.digests import digest

FIXTURES = Path(__file__).parent / "fixtures"
RULES = snn.Fixed("Q8.8", "even", "wrap", weights="Q2.6")


class Doubler(snn.Neuron):
    gain: float = snn.parameter("coefficient", default=2.0)
    taps: tuple = snn.option(default=(1, "a"))

    def step(self, ops, c, state, inputs):
        return {"v": c.gain * inputs.current, "spikes": ops.fires(state.v, 1.0)}


def small_network():
    """What the version-1 fixtures hold. They must keep opening: never write them again."""
    return snn.Network(
        {
            "hidden": snn.CubaLIF(3, decay=[0.9, 0.8, 0.7], refractory=2, reset="subtract", strict=True),
            "ü/out": snn.Leaky(2, bias=0.1),
        },
        {
            "in": snn.Sparse("input", "hidden", [1, 0, 0], [0, 1, 2], [0.3, 0.5, 1.1], delay=[0, 2, 1]),
            "read": snn.Dense("hidden", "ü/out", np.arange(6).reshape(3, 2) / 7, 1, scale=0.3, route="events"),
        },
    )


def reloaded(net, folder, **options):
    snn.save(net, folder / "net.snn")
    return snn.load(folder / "net.snn", **options)


def rewrite(path, **changes):
    arrays = dict(np.load(path))
    arrays["manifest"] = np.bytes_(json.dumps(json.loads(arrays["manifest"].item()) | changes).encode())
    with path.open("wb") as file:
        np.savez(file, **arrays)


def same(a, b):
    leaves = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    equal = all(x.dtype == y.dtype and np.array_equal(x, y) for x, y in leaves)
    return equal and jax.tree.structure(a) == jax.tree.structure(b)


def test_networks_come_back_exactly(tmp_path):
    for net in small_network(), snn.quantize(small_network(), RULES), snn.models.coba_ping_network("ping", 0, 8, 2):
        assert same(reloaded(net, tmp_path), net)
    assert digest(reloaded(small_network(), tmp_path)) == digest(small_network())
    assert [path.name for path in tmp_path.iterdir()] == ["net.snn"]


def test_every_built_in_model_comes_back(tmp_path):
    found = [getattr(snn.models, name) for name in snn.models.__all__]
    classes = [cls for cls in found if isinstance(cls, type) and issubclass(cls, snn.Neuron)]
    assert len(classes) >= 5
    for net in (snn.Network({cls.__name__: cls(2)}) for cls in classes):
        assert same(reloaded(net, tmp_path), net)
        assert same(reloaded(snn.quantize(net, "Q16.16"), tmp_path), snn.quantize(net, "Q16.16"))


def test_version_1_files_open():
    assert same(snn.load(FIXTURES / "version_1.snn"), small_network())
    assert same(snn.load(FIXTURES / "version_1_quantized.snn"), snn.quantize(small_network(), RULES))


def test_trained_weights_take_four_bytes_each(tmp_path):
    weights = np.random.default_rng(0).random((784, 1024), np.float32)
    net = snn.Network({"out": snn.LIF(1024)}, {"in": snn.Dense("input", "out", weights)})
    assert same(reloaded(jax.tree.map(jax.numpy.asarray, net), tmp_path).projections, net.projections)
    assert (tmp_path / "net.snn").stat().st_size < 1.01 * weights.nbytes


def test_own_classes_are_found_but_never_imported(tmp_path):
    net = snn.Network({"cell": Doubler(2, gain=3.0)})
    assert same(reloaded(net, tmp_path), net)
    rewrite(tmp_path / "net.snn", populations={"cell": {"model": "Zen", "module": "this", "arguments": {"size": 2}}})
    with pytest.raises(ValueError, match=r"'cell' is a 'Zen'.*models=\[Zen\]"):
        snn.load(tmp_path / "net.snn")
    assert "this" not in sys.modules
    first, _ = (type("Zen", (Doubler,), {"__module__": name}) for name in ("one", "other"))
    assert type(snn.load(tmp_path / "net.snn", models=[first]).populations["cell"]) is first


def test_a_network_that_would_not_load_leaves_the_old_file(tmp_path):
    net = reloaded(small_network(), tmp_path)
    diverged = jax.tree.map(lambda x: x * np.nan if x.ndim == 2 else x, net)
    unsavable = snn.Network({"cell": Doubler(1, taps=abs)})
    for bad, message in (diverged, "not saved.*NaN"), (unsavable, "cell.taps is a"), ("net", "expected snn.save"):
        with pytest.raises(ValueError, match=message):
            snn.save(bad, tmp_path / "net.snn")
    assert same(snn.load(tmp_path / "net.snn"), net)


def test_damage_is_reported_or_harmless(tmp_path):
    path = tmp_path / "net.snn"
    net = reloaded(small_network(), tmp_path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :] for at in range(0, len(whole), 13)]
    for content in [b"", whole[:100], whole[:-30], pickle.dumps([1]), *flipped]:
        path.write_bytes(content)
        try:
            assert same(snn.load(path), net)
        except ValueError as error:
            assert "net.snn is damaged" in str(error) or "net.snn is not a network" in str(error)


def test_newer_and_foreign_files_are_named(tmp_path):
    reloaded(small_network(), tmp_path)
    rewrite(tmp_path / "net.snn", version=3)
    with pytest.raises(ValueError, match="newer jaxsnn"):
        snn.load(tmp_path / "net.snn")
    np.save(tmp_path / "array.npy", np.zeros(3))
    with pytest.raises(ValueError, match="not a network"):
        snn.load(tmp_path / "array.npy")
