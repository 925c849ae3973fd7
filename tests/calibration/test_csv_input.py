"""CSV files as spreadsheets save them."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import NeuroevoError
from neuroevo.calibration.tables.csv_input import read_input_table

EXPECTED = {"rate": [0.5, 1e-05, 1234.25], "kind": ["a", "b, c", "d;e"], "count": [1, 20, 3000]}
CLEAN = 'rate,kind,count\n0.5,a,1\n1e-05,"b, c",20\n1234.25,d;e,3000\n'
SEMICOLONS = 'rate;kind;count\n0,5;a;1\n1,00E-05;b, c;20\n1.234,25;"d;e";3.000\n'


def read_table_from_text(text, **options):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_input_table(Path("table.csv"), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1234.25", '"1,234.25"').replace("3000", '"3,000"').replace("0.5", "50%"),
        CLEAN.replace("\n1e", "\nrate,kind,count\n1e"),
        "# exported by a script\n" + CLEAN,
        "Trials,,\n\n" + CLEAN,
        "Exported,2026-01-05,\n" + CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Trials, second batch\n" + SEMICOLONS,
        "rate\tkind\tcount\n0.5\t a \t1\n1e-05\tb, c\t20\n1234.25\td;e\t3000",
    ],
)
def test_dialects_parse_identically(text):
    assert read_table_from_text(text).to_dict("list") == EXPECTED


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.integers(-(10**9), 10**9)), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), ("\t", "."), (",", ",")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_written_numbers_are_read_back_exactly(rows, dialect, quoting):
    delimiter, decimal = dialect
    rows = [(0.25, 7), *rows]
    file = io.StringIO()
    cells = [(repr(real).replace(".", decimal), integer) for real, integer in rows]
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("real", "integer"), *cells])
    assert list(read_table_from_text(file.getvalue()).itertuples(index=False, name=None)) == rows


def test_labels_that_look_numeric_stay_distinct():
    table = read_table_from_text('code,layers,loss\n001,"64,32",0.5\n1,"32,16",NaN\n1.0,"8,8",\n')
    assert table["code"].tolist() == ["001", "1", "1.0"]
    assert table["layers"].tolist() == ["64,32", "32,16", "8,8"]
    assert table["loss"].isna().tolist() == [False, True, True]


def test_decimal_mark_is_detected_per_column():
    assert read_table_from_text("a;b\n0.5;0,25\n1.250;1,500\n").to_dict("list") == {"a": [0.5, 1.25], "b": [0.25, 1.5]}


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 2.5]), (",", [1234, 2500])])
def test_decimal_option_resolves_ambiguity(decimal, expected):
    assert read_table_from_text("a;b\n1.234;1\n2.500;2\n", decimal=decimal)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.234;1\n2.500;2\n", r"'1\.234' \(line 2, column 'a'\) is ambiguous.*Set decimal"),
        ("a;b\n1.5;1\n2,5;2\n", "decimal point.*line 3.*decimal comma"),
        ("a,b\n1,2\n3,4\n1,5,2\n", "line 4 has 3 fields"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5\n", "line 4 has 2 fields"),
        ('a,b\n"1,234",1\n"2,500",2\n', "'1,234'.* is ambiguous"),
        ("a;b;c\n0.5;0,5;1.234\n", r"'1\.234'.* is ambiguous"),
        ("a,a\n1,2\n", "column 'a' twice"),
        ("1.5,2\n3,4\n", "not column names"),
        ("a,b\nkg,m\n1,2\n", "lines 1 and 2 both look like headers"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4 is a summary row"),
        ('a,b\n1,2\n3,"x\n5,6\n', "line 3 opens a quote"),
        ("a,b\n", "at least one row"),
        ("", "at least one row"),
        ("größe,b\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_ambiguous_file_error_names_cause(text, message):
    with pytest.raises(NeuroevoError, match=rf"table\.csv.*{message}"):
        read_table_from_text(text)
