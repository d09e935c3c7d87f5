"""Tables as other programs write them, and as people damage them."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_data_connectome import A, B, C, edges

from jaxsnn.data import read_connectome, read_spike_table, select_neurons, workbook
from jaxsnn.train import read_history


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        file = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = file.create_sheet(name)
            for row in rows:
                sheet.append(row)
        file.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return book


@pytest.mark.parametrize(
    ("header", "read"),
    [
        ("pre,post,synapses", read_connectome),
        ("step,id,trial", read_spike_table),
        ("id,side,size", lambda path: select_neurons(path, "size=3")),
        ("epoch,val_accuracy,seed", read_history),
    ],
)
@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        ({10: '"x'}, "is never closed"),
        ({39: '"x'}, "is never closed"),
        ({10: '"x', 30: '"x'}, "runs to line 32"),
        ({10: '"x', 30: 'x"'}, "runs to line 32"),
        ({10: '"', 11: '"'}, "runs to line 13"),
        ({10: '"x', 20: '"a, b"'}, "runs to line 22"),
    ],
)
def test_stray_quotes_are_refused_by_every_reader(write, header, read, notes, cause):
    rows = "".join(f"{row},{row + 1},3,{notes.get(row, 'x')}\r\n" for row in range(40))
    with pytest.raises(ValueError, match=f"line {min(notes) + 2}: a quote opens a cell and {cause}"):
        read(write(f"{header},note\r\n{rows}"))


def test_quotes_that_swallow_nothing_are_read(write):
    notes = ['5" probe', '"say ""no"""', '"one, two\nthree"', '"a\n\nb, c"', '""']
    text = '"A title\npre,post,weight,note\n' + "".join(f"{row},9,1,{note}\n" for row, note in enumerate(notes))
    assert edges(read_connectome(write(text))) == {(row, 9): 1 for row in range(5)}


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(["x", '"', '"x', 'x"', '"x"', '""', '"x,y"']), min_size=2, max_size=6), st.integers(0, 3)
)
def test_no_placing_of_quotes_drops_a_row_in_silence(tmp_path_factory, notes, place):
    rows = [["pre", "post", "weight"], *([str(row), "9", "1"] for row in range(len(notes)))]
    lines = [",".join([*row[:place], note, *row[place:]]) for row, note in zip(rows, ["note", *notes], strict=True)]
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    path.write_text("\n".join(lines))
    if len(list(csv.reader(io.StringIO(path.read_text())))) < len(lines):
        with pytest.raises(ValueError, match="a quote opens a cell"):
            read_connectome(path)
    elif notes[-1] not in ('"', '"x'):
        assert len(read_connectome(path).pre) == len(notes)


@pytest.mark.parametrize(
    "text",
    [
        "11 25 9.0\n25 37 1.0\n",
        "\ufeff11,25,9\r\n25,37,1",
        "sep=;\nWiring, by hand;;\n\n11;25;9\n25;37;1\n",
        "11;25;9,0;\n25;37;1,0;\n",
        "11\t25\t9\tred\n25\t37\t1\tblue\n",
        "  11   25\t9 \n\n  25   37  1\n",
        "# edges from source to target\n#by weight\n11 25 9 # strong\n#11 37 4\n25 37 1\n",
        "11 25 {'weight': 9}\n25 37 {'weight': 1.0}\n",
        "11,25,{'kind': 'a, \"b', 'weight': np.float64(9.0)}\n# note\n25,37,{'weight': np.int64(1)}\n",
        "".join(f"{a:.18e} {b:.18e} {w:.18e}\n" for a, b, w in [(11, 25, 9), (25, 37, 1)]),
        "# target source weight\n25 11 9\n37 25 1\n",
        "# post pre weight\n25,11,9\n37,25,1\n",
        "# pre, post, weight\npre,post,weight\n11,25,9\n# 11,37,4\n#a note\n25,37,1\n",
        "pre   post  weight\n11    25    9\n25    37    1\n",
        "body_pre,body_post,weight\n11,25,9\n25,37,1\n",
        "Origin,Target,Type,Number of Connections\n11,25,Send,9\n25,37,Send,1\n",
    ],
)
def test_forms_of_one_edge_list(write, text):
    assert edges(read_connectome(write(text))) == {(11, 25): 9, (25, 37): 1}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0 1\n2 3\n2 3\n", {}, {(0, 1): 1, (2, 3): 2}),
        ("0,1,2\n1,2,3\n", {}, {(0, 1): 2, (1, 2): 3}),
        ("a b\nb c\n", {}, {("a", "b"): 1, ("b", "c"): 1}),
        ("a b {}\nc d {}\n", {}, {("a", "b"): 1, ("c", "d"): 1}),
        ("cell 1,cell 2,4\n", {}, {("cell 1", "cell 2"): 4}),
        ("source,target\na,b\n", {}, {("a", "b"): 1}),
        (f"{A} {B} 2\n", {}, {(A, B): 2}),
        ("a b -2\n", {"sign": "weight"}, {("a", "b"): -2}),
        ("a b {'weight': 2, 'type': 'x'}\nb a {'weight': 3}\n", {"where": "type=x"}, {("a", "b"): 2}),
        ("7,a,b,2\n", {"columns": ["row", "post", "pre", "weight"]}, {("b", "a"): 2}),
        ("up,down\na,b\n", {"pre": "up", "post": "down"}, {("a", "b"): 1}),
        (
            "Neuron 1,Neuron 2,Type,Nbr\na,b,Sp,2\nb,a,Rp,2\n",
            {"where": "type=Sp"},
            {("a", "b"): 2},
        ),
    ],
)
def test_other_edge_lists(write, text, options, expected):
    assert edges(read_connectome(write(text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("up,down\na,b\n", "header or an edge.*columns="),
        ("0,1,2\n11,25,9\n", "header or an edge"),
        ("0,11,25,9\n", "several ways.*columns="),
        ("up,down,n\n1,2,3\n", "no column pre_root_id.*up, down, n.*pre="),
        ("pre,post,size\n1,2,3\n", "count_rows=True"),
        ("1,2,3\npre,post,weight\n4,5,6\n", "line 1 is a row above the header"),
        ("1,2,\n4,5,6\n", "row 1: weight is empty"),
        ("1,2,NaN\n4,5,6\n", "weight is 'NaN'"),
        ("pre;post;weight\n10,001;7;1\n", "thousands"),
        ("1 2 3\n4 5\n", "has 2 cells, expected 3"),
        ("1 2 {'weight': 3}\n2 3 {}\n", "row 2: weight is empty"),
        ("1 2 {'weight': 3}\n2 3 {'wei", "line 2.*dict of attributes"),
        ("a,b,3\n#REF!,b,3\n", "expected an id"),
        ("pre,post,weight\n1,2,3\n#1,3,3\n", "'#1', expected an id"),
        (f"{A - 1} {A - 1} 3\n", "last digits are lost"),
        ("".join(f"{float(A + 999 * row):.0f} 1 3\n" for row in range(8)), "last digits are lost"),
        ("Neuron 1,Neuron 2,Type,Nbr\na,b,S,2\nb,a,R,2\n", "receiving side.*where="),
    ],
)
def test_doubtful_edge_lists_are_refused(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_connectome(write(text))


def test_malecns_transmitters(tmp_path):
    pd.DataFrame({"body_pre": [5, 6], "body_post": [6, 5], "weight": [2, 3]}).to_feather(tmp_path / "w.feather")
    cells = {"body": [6, 5], "predicted_nt": "unclear", "consensus_nt": ["gaba", "acetylcholine"]}
    pd.DataFrame(cells).to_feather(tmp_path / "nt.feather")
    assert edges(read_connectome(tmp_path / "w.feather", tmp_path / "nt.feather")) == {(5, 6): 2, (6, 5): -3}


def test_a_workbook_with_a_title_and_other_sheets(book):
    rows = [["Wiring"], [], [None, "Pre", "Post", "Synapses"], [None, str(A), str(B), 3.0], [None, str(B), str(A), 1]]
    path = book(Notes=[["Made in 2020"]], Edges=rows, Cells=[["id"], [str(A)], [str(B)], [str(C)]])
    graph = read_connectome(path, path)
    assert (edges(graph), graph.ids.tolist()) == ({(A, B): 3, (B, A): 1}, [A, B, C])
    assert "book.xlsx[Edges]" in graph.description
    assert edges(read_connectome(book(Plain=[[1, 2, 3]]))) == {(1, 2): 3}


def test_choosing_a_sheet(book):
    path = book(L1=[["pre", "post", "weight"], [1, 2, 3]], Adult=[["pre", "post", "weight"], [1, 2, 8]])
    assert edges(read_connectome(path, sheet="Adult")) == {(1, 2): 8}
    for sheet, cause in ((None, "several sheets.*sheet=.*'L1', 'Adult'"), ("L2", "no sheet 'L2'")):
        with pytest.raises(ValueError, match=cause):
            read_connectome(path, sheet=sheet)


def test_damaged_workbooks(book, write, monkeypatch):
    for cell, cause in ((A, "last digits are lost"), ("#N/A", "an id"), (pd.Timestamp("2020-09-01"), "an id")):
        with pytest.raises(ValueError, match=cause):
            read_connectome(book(Edges=[["pre", "post", "weight"], [cell, 2, 3]]))
    for name, cause in (("a.xlsx", "not a .xlsx file"), ("a.xls", "save it as .xlsx")):
        with pytest.raises(ValueError, match=cause):
            read_connectome(write("1,2,3", name))
    monkeypatch.setattr(workbook, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="limit"):
        read_connectome(book(Edges=[[1, 2, 3]]))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "excel"])
@pytest.mark.parametrize("columns", [{"Completed": True}, {"kind": "neuron"}, {"name": ["x", "y", "z"]}])
def test_ids_in_a_pandas_index(write, tmp_path, suffix, columns):
    path = tmp_path / f"cells.{suffix.replace('excel', 'xlsx')}"
    getattr(pd.DataFrame(columns, index=[str(C), str(A), str(B)]), f"to_{suffix}")(path)
    assert read_connectome(write(f"{A} {B} 2\n"), path).ids.tolist() == [A, B, C]


def test_row_numbers_are_not_taken_for_ids(write):
    assert select_neurons(write(f"Cells\n,side\n{B},left\n{A},right\n"), "side=left").tolist() == [B]
    assert select_neurons(write(",id,side\n0,7,left\n1,8,right\n"), "side=left").tolist() == [7]
    for text in (",label,side\n0,a,left\n1,b,right\n", f",flyid,side\n4,{A},left\n9,{B},right\n"):
        with pytest.raises(ValueError, match=r"row numbers.*neuron_id"):
            select_neurons(write(text), "side=left")
    assert select_neurons(write(text), "side=left", neuron_id="").tolist() == [4]


@pytest.mark.parametrize(
    ("header", "scale", "options"),
    [
        ("t", 1, {}),
        ("times", 1, {}),
        ("Time (s)", 1, {}),
        ("time_ms", 1e3, {}),
        ("spikeTimeMs", 1e3, {}),
        ("t [µs]", 1e6, {}),
        ("t", 1e3, {"time_unit": "ms"}),
    ],
)
def test_times_fall_in_their_steps(write, header, scale, options):
    rows = "".join(f"{time * scale:g},{A}\n" for time in (0.0003, 0.0125, 0.00079, 0))
    spikes = read_spike_table(write(f"{header},flywire_id\n{rows}"), dt=1e-4, **options)
    assert (spikes.steps.tolist(), spikes.ids.tolist()) == ([3, 125, 7, 0], [A] * 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_simulators_times_give_back_its_steps(tmp_path, dtype):
    steps = np.arange(0, 300_000, 7)
    pd.DataFrame({"t": (steps * 1e-4).astype(dtype), "i": 1}).to_parquet(tmp_path / "spikes.parquet")
    assert np.array_equal(read_spike_table(tmp_path / "spikes.parquet", 1e-4).steps, steps)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("t,id\n0.1,1\n", {}, "pass dt"),
        ("t,id\n0.1,1\n", {"dt": 0}, "positive length"),
        ("t,id\n-0.1,1\n", {"dt": 1e-4}, "0 or more"),
        ("t,id\n1e30,1\n", {"dt": 1e-4}, "too many steps"),
        ("time,id\n0.3,1\n12.5,1\n", {"dt": 1e-4}, "may be milliseconds.*time_unit"),
        ("t_ms,id\n0.1,1\n", {"dt": 1e-4, "time_unit": "s"}, "headed t_ms"),
        ("3,1\n", {}, "columns="),
    ],
)
def test_doubtful_spike_tables_are_refused(write, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_spike_table(write(text), **options)


def test_steps_need_no_dt(write):
    assert read_spike_table(write("t,step,id\n0.5,3,1\n")).steps.tolist() == [3]
    assert read_spike_table(write("1 3\n"), columns=["id", "step"]).steps.tolist() == [3]


def test_one_inhibitory_transmitter_may_be_given_by_itself(write):
    path = write("pre,post,synapses,nt_type\na,b,3,GABA\nb,a,2,GLUT\n")
    assert read_connectome(path, inhibitory="GABA").weights.tolist() == [-3, 2]


def test_a_condition_on_a_column_named_id_still_gives_the_root_ids(write):
    assert select_neurons(write(f"root_id,id\n{A},1\n{B},2\n"), "id=2").tolist() == [B]


def test_full_width_digits_are_digits(write):
    wide = {code: code + 0xFEE0 for code in b"0123456789."}
    table = read_spike_table(write("t_ms,id\n" + "1.5,12\n".translate(wide) + "2,12\n"), dt=1e-4)
    assert (table.steps.tolist(), table.ids.tolist()) == ([15, 20], [12, 12])
