import bz2
import gzip
import lzma
import subprocess
import sys
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsnn.data import (
    load_flywire,
    packing,
    read_connectome,
    read_spike_table,
    select_flywire,
    select_neurons,
    synthetic_connectome,
)

# Neighbours that a float64 cannot tell apart.
A, B, C, D = (720575940600000001 + offset for offset in range(4))
CODEX = f"""pre_root_id,post_root_id,neuropil,syn_count,nt_type
{B},{A},ME_L,4,GABA
{A},{C},ME_L,3,ACH
{A},{B},LO_L,1200,ACH
{A},{C},LO_L,2,GLUT
"""
EDGES = {(A, B): 1200, (A, C): 5, (B, A): -4}


@pytest.fixture
def write(tmp_path):
    def write(content, name="edges.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def edges(graph):
    pairs = zip(graph.ids[graph.pre].tolist(), graph.ids[graph.post].tolist(), strict=True)
    return dict(zip(pairs, graph.weights.tolist(), strict=True))


SAVED = {
    "clean": CODEX,
    "tabs": CODEX.replace(",", "\t"),
    "spaces": CODEX.replace(",", " "),
    "excel": "\ufeffsep=;\r\n" + CODEX.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n",
    "old mac": "Title\r\r" + CODEX.replace("\n", "\r"),
    "padded": CODEX.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CODEX.split()),
    "case": CODEX.title().replace("_", " "),
    "empty rows": "\n" + CODEX.replace("\n", "\n\n  \n,,,,\n"),
    "title": "Connections, exported\n\nsource: Codex\n" + CODEX.rstrip(),
    "floats": CODEX.replace("1200", "1.2e3").replace(",4,", ",4.0,"),
    "line break": CODEX.replace("LO_L", '"LO\nL"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(write, form):
    assert edges(read_connectome(write(SAVED[form]))) == EDGES


@pytest.mark.parametrize("suffix", [".csv.GZ", ".csv.bz2", ".csv.xz", ".zip", ".parquet", ".feather"])
def test_each_container_reads_whole_and_is_refused_truncated(write, suffix):
    frame, path = pd.read_csv(write(CODEX), dtype={"nt_type": "category"}), write("", "edges" + suffix)
    if suffix in (".parquet", ".feather"):
        getattr(frame, "to_" + suffix[1:])(path)
    elif suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("edges.csv", CODEX)
    else:
        path.write_bytes({".GZ": gzip, ".bz2": bz2, ".xz": lzma}[path.suffix].compress(CODEX.encode()))
    assert edges(read_connectome(path)) == EDGES
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        read_connectome(path)


@pytest.mark.parametrize(
    ("text", "options", "expected", "says"),
    [
        (
            "pre_pt_root_id,post_pt_root_id,syn_count,gaba_avg,ach_avg,glut_avg\n"
            "1,2,9,0.1,0.2,0.7\n1,3,1,0,1,0\n2,1,2,0.3,0.6,0.1\n3,1,1,,,\n",
            {},
            {(1, 2): -9, (1, 3): -1, (2, 1): 2, (3, 1): 1},
            "glut_avg",
        ),
        (
            "Presynaptic_ID,Postsynaptic_ID,Presynaptic_Index,Postsynaptic_Index,Connectivity,Excitatory\n"
            "8,9,0,1,3,-1\n9,8,1,0,2,1\n",
            {},
            {(8, 9): -3, (9, 8): 2},
            "column Excitatory",
        ),
        ("bodyId_pre,bodyId_post,weight\n10,9,3\n9,10,0\n", {}, {(10, 9): 3}, "all signs positive"),
        (
            "Source,Target,Weight,Type\nNA , b,1,Chemical.\nNA,b,7,electrical\n",
            {"where": {"type": "chemical"}},
            {("NA", "b"): 1},
            "only Type=chemical",
        ),
        ("pre,post,synapses\n007,7,1\n7,7,2\n", {}, {("007", "7"): 1, ("7", "7"): 2}, "2 neurons"),
        (f"pre,post,synapses\n{2**63},1,1\n", {}, {(str(2**63), "1"): 1}, "2 neurons"),
        ("pre,post,synapses\n\u00e9,a,1\ne\u0301,a,2\n", {}, {("\u00e9", "a"): 3}, "2 neurons"),
        ("pre,post\n1.0,2\n1,2\n", {"count_rows": True}, {(1, 2): 2}, "one synapse a row"),
        (
            "a,b,w\nx,y,-3\n",
            {"pre": "a", "post": "b", "synapses": "w", "sign": "w"},
            {("x", "y"): -3},
            "a to b",
        ),
        ("pre,post,weight,excitatory\n1,2,3,0\n2,1,4,1\n", {}, {(1, 2): -3, (2, 1): 4}, "column excitatory"),
        ("pre,post,weight,sign\n1,2,3,Inhibitory\n", {}, {(1, 2): -3}, "column sign"),
        (
            "pre,post,weight,nt\n1,2,3,glutamate\n2,1,4,gaba\n",
            {"transmitter": "nt", "inhibitory": ["GABA"]},
            {(1, 2): 3, (2, 1): -4},
            "-GABA 1, +GLUT 1",
        ),
    ],
)
def test_layouts_and_signs(write, text, options, expected, says):
    graph = read_connectome(write(text), **options)
    assert edges(graph) == expected
    assert says in graph.description


def test_the_neuron_table_adds_isolated_neurons_and_decides_signs(write):
    neurons = write(f"Root ID;NT type\n{D};\n{C};DA\n{B};\n{A};GLUT\n", "neurons.csv")
    graph = read_connectome(write(CODEX), neurons, min_synapses=5)
    assert graph.ids.tolist() == [A, B, C, D]
    assert edges(graph) == {(A, B): -1200, (A, C): -5}  # 3 + 2 passes the threshold; neither row would
    assert graph.index([D, A]).tolist() == graph.index([str(D), str(A)]).tolist() == [3, 0]
    assert graph.index(np.uint64([B])).tolist() == [1]
    with pytest.raises(ValueError, match=f"no neuron with the id 5, {D + 1}"):
        graph.index([A, D + 1, 5])
    with pytest.raises(ValueError, match="floats"):
        graph.index([float(A)])
    with pytest.raises(ValueError, match="read-only"):
        graph.pre[0] = 1


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "is empty"),
        (CODEX.split()[0], {}, "no rows"),
        (CODEX[:-14], {}, "has 2 cells, expected 5.*truncated"),
        (CODEX.encode("utf-16"), {}, "not UTF-8"),
        (CODEX.replace(str(C), "7.2057594E+17"), {}, r"row 2: post_root_id is '7.2057594E\+17'.*spreadsheet"),
        (CODEX.replace(str(C), f"{C}.0"), {}, "last digits are lost"),
        (f"pre,post,weight\n{A - 1},1,1\n{A + 999},1,1\n", {}, "last digits are lost"),
        (CODEX.replace(str(C), "see notes"), {}, "expected a number like the other ids"),
        (CODEX + "Total,,,1209,\n", {}, "row 5: pre_root_id is 'Total'"),
        ("pre,post,weight\n1,2,3\n1,NaN,3\n", {}, "'NaN', expected an id"),
        ("pre,post,weight\na,#REF!,3\n", {}, "expected an id"),
        (CODEX.replace("1200", ""), {}, "row 3: syn_count is empty"),
        (CODEX.replace("1200", "0.5"), {}, "whole number"),
        (CODEX.replace("1200", "1.000"), {}, "thousands"),
        (CODEX.replace("1200", '"1,200"'), {}, "thousands"),
        (CODEX.replace("1200", "-1"), {}, "signed weight"),
        (f"pre,post,weight\n1,2,{2**30}\n1,2,{2**30}\n", {}, "total past"),
        (CODEX.replace("syn_count", "size"), {}, "no column syn_count.*neuropil, size"),
        (CODEX.replace("neuropil", "Syn Count"), {}, "2 columns syn_count"),
        (CODEX, {"transmitter": "chemistry"}, "no column chemistry"),
        (CODEX, {"where": "neuropil=MB"}, "no row has neuropil=MB.*LO_L, ME_L"),
        (CODEX, {"where": ["neuropil=LO_L", "nt_type=GABA"]}, "no row meets all"),
        (CODEX, {"where": "LO_L"}, "column=value"),
        (CODEX, {"min_synapses": 0}, "1 or more"),
        ("pre,post,weight,sign\n1,2,3,1\n1,2,3,-1\n", {}, "the other sign"),
    ],
)
def test_bad_input_is_refused_with_the_cause(write, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_connectome(write(text), **options)


def test_faults_of_the_neuron_table(write):
    with pytest.raises(ValueError, match=f"post_root_id is '{C}', which .*cells.csv does not list"):
        read_connectome(write(CODEX), write(f"id\n{A}\n{B}\n", "cells.csv"))
    with pytest.raises(ValueError, match="only once"):
        read_connectome(write(CODEX), write(f"id\n{A}\n{B}\n{C}\n{B}\n", "cells.csv"))


def test_float_and_null_ids_in_parquet(write):
    path = write("", "edges.parquet")
    pd.DataFrame({"pre": [1.0], "post": np.uint8([2]), "weight": [3.0]}).to_parquet(path)
    assert edges(read_connectome(path)) == {(1, 2): 3}
    for ids, cause in (([1.0, A], "last digits"), (pd.array([A, None], "Int64"), "row 2: pre is empty")):
        pd.DataFrame({"pre": ids, "post": B, "weight": 3}).to_parquet(path)
        with pytest.raises(ValueError, match=cause):
            read_connectome(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(packing, "MAX_BYTES", 10_000)
    with pytest.raises(ValueError, match="limit"):
        read_connectome(write(gzip.compress(CODEX.encode() * 100), "edges.csv.gz"))


ID = st.integers(A, A + 6)


@settings(max_examples=60)
@given(st.lists(st.tuples(ID, ID, st.integers(0, 6)), min_size=1, max_size=30), st.integers(1, 8), st.data())
def test_totals_and_largest_against_counters(tmp_path_factory, rows, threshold, data):
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_text("pre,post,synapses\n" + "".join(f"{a},{b},{n}\n" for a, b, n in rows))
    totals = Counter()
    for a, b, n in rows:
        totals[a, b] += n
    expected = {pair: n for pair, n in sorted(totals.items()) if n >= threshold}
    ids = sorted({end for pair in totals for end in pair})
    graph = read_connectome(path, min_synapses=threshold)
    assert (graph.ids.tolist(), list(edges(graph).items())) == (ids, list(expected.items()))

    n, degree = data.draw(st.integers(1, len(ids))), Counter(end for pair in expected for end in pair)
    top = set(sorted(ids, key=lambda neuron: (-degree[neuron], neuron))[:n])
    assert graph.largest(n).ids.tolist() == sorted(top)
    assert list(edges(graph.largest(n)).items()) == [item for item in expected.items() if top >= {*item[0]}]


def test_many_blocks_of_rows_against_pandas(write):
    pre, post, weight = np.random.default_rng(0).integers(1, 500, (3, 80_000))
    frame = pd.DataFrame({"pre": A + pre, "post": A + post, "weight": weight, "kind": weight % 3})
    graph = read_connectome(write(frame.to_csv(index=False)), where={"kind": [0, 2]})
    assert edges(graph) == frame[frame.kind != 1].groupby(["pre", "post"]).weight.sum().to_dict()


def test_reading_imports_neither_pandas_nor_jax(write):
    code = "import sys, jaxsnn; jaxsnn.data.read_connectome(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, write(CODEX)], capture_output=True, text=True, check=True)
    assert not {"pandas", "jax"} & set(done.stdout.split())


@pytest.mark.skipif(sys.platform != "linux", reason="pins forked processes to one core")
def test_exiting_straight_after_a_read_does_not_abort(write):
    """On one core Arrow's threads lag, and any that still hold a Python object at exit abort the process."""
    code = """
import os, sys
from jaxsnn.data.columns import Wanted
from jaxsnn.data.table_file import read_table
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
for _ in range(25):
    if not os.fork():
        read_table(sys.argv[1], Wanted({"id": ["id"]}))
        sys.exit()
    print(os.wait()[1])
"""
    done = subprocess.run([sys.executable, "-uc", code, write("id\n1\n")], capture_output=True, text=True)
    assert done.stdout.split() == ["0"] * 25, done.stderr


@pytest.mark.parametrize(("neurons", "count"), [(2, 1), (5, 0), (40, 780), (5000, 130_000)])
def test_synthetic_graphs_have_exactly_the_edges_asked_for(neurons, count):
    graph = synthetic_connectome(neurons, count)
    assert (len(graph.ids), len(edges(graph))) == (neurons, count)
    assert list(edges(graph)) == sorted(edges(graph)) and np.all(graph.pre != graph.post)
    assert "synthetic" in graph.largest(1).description


def test_synthetic_graphs_are_seeded_and_heavy_tailed():
    graph, again, other = (synthetic_connectome(5000, 130_000, seed) for seed in (1, 1, 2))
    assert np.array_equal(graph.weights, again.weights) and not np.array_equal(graph.post, other.post)
    degrees = np.bincount(graph.pre)
    assert degrees.max() > 30 * np.median(degrees)
    assert graph.synapses.mean() == pytest.approx(50_666_648 / 3_732_460, rel=0.03)
    assert 0.28 < np.mean(graph.signs < 0) < 0.42
    assert not set(graph.pre[graph.signs < 0]) & set(graph.pre[graph.signs > 0])
    with pytest.raises(ValueError, match="expected 0 to 45"):
        synthetic_connectome(10, 46)


def test_selecting_by_class(write):
    path = write(f"root_id,Sub Class,side\n{C},sugar/water,left\n{B},sugar/water,right\n{A},bitter,left\n{D},,\n")
    assert select_neurons(path, "sub_class=Sugar/Water").tolist() == [B, C]
    assert select_neurons(path, ["sub_class=sugar/water", "side=left"]).tolist() == [C]
    assert select_neurons(path, ["side=left", "side=right"]).tolist() == [A, B, C]
    with pytest.raises(ValueError, match="holds bitter, sugar/water"):
        select_neurons(path, "sub_class=sugar")


def test_spike_tables(write):
    spikes = read_spike_table(write(f"ID;Trial;Step\n{B};1;7\n{A};0;0\n{A};0;0\n"))
    assert np.array([spikes.steps, spikes.ids, spikes.trials]).tolist() == [[7, 0, 0], [B, A, A], [1, 0, 0]]
    assert read_spike_table(write("step,id\n3,AVAL\n")).trials.tolist() == [0]
    silent = read_spike_table(write("step,id\n"))
    assert silent.steps.shape == silent.ids.shape == (0,)
    for step, cause in (("-1", "0 or more"), ("0.5", "whole number")):
        with pytest.raises(ValueError, match=cause):
            read_spike_table(write(f"step,id\n{step},1\n"))


def test_real_worm(data_dir):
    for where, expected in ((None, (448, 6625, 39_702)), ("type=chemical", (419, 4681, 27_019))):
        graph = read_connectome(data_dir / "worm/herm_full_edgelist.csv", where=where)
        assert (len(graph.ids), len(graph.pre), graph.synapses.sum()) == expected


def test_real_flywire(data_dir):
    graph = load_flywire(data_dir, partial=True)
    assert (len(graph.ids), len(graph.pre), graph.synapses.sum()) == (139_255, 2_309_630, 28_363_450)
    assert "partial" in graph.largest(1000).description
    inhibitory = pd.read_csv(data_dir / "flywire/neurons.csv.gz").query("nt_type in ('GABA', 'GLUT')").root_id
    assert np.array_equal(graph.signs < 0, np.isin(graph.ids, inhibitory)[graph.pre])
    stimulated = set(read_spike_table(data_dir / "fly_reference/sugar_stimulus.csv.gz").ids)
    assert len(stimulated) == 21 and stimulated <= set(select_flywire("sub_class=sugar/water", data_dir))
