"""Files as people save them give the same rows as clean ones, or a message that names the cause."""

import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from gpusketch.dispatch.reference_plan import in_float64
from gpusketch.io.dataset import DataError, ReadOptions
from gpusketch.io.readers import open_dataset

X, Y = np.array([[1, 0, 3], [4.5, -0.25, 0], [0, 8, 1250.5]]), [2, 0, 1]
CLEAN = "1,0,3,2\n4.5,-0.25,0,0\n0,8,1250.5,1\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read_file(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with open_dataset(tmp_path / name, ReadOptions(**options), tmp_path) as data:
            return in_float64(np, data.rows()), data

    yield read_file
    assert not list(tmp_path.glob("*.partial"))


TABLES = {
    "clean": CLEAN,
    "header": "a,b,c,label\n" + CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "a;b;c;label\n" + EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.split()),
    "quoted decimal commas": "".join(f'"{line}"\n'.replace(";", '","') for line in EUROPEAN.split()),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n ,,,\n"),
    "title": "Readings, March 2024\n\na,b,c,label\n" + CLEAN,
    "padded title": "Readings;;;\n;;;\na;b;c;label\n" + EUROPEAN,
    "title alone": "Readings of 2024\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "trailing separators": "a,b,c,label,\n" + CLEAN.replace("\n", ",\n"),
    "header on two lines": '"a\n(cm)",b,c,label\n' + CLEAN,
    "numpy comment": "# 3 rows\n# a b c label\n" + CLEAN.replace(",", " "),
    "pandas index": pd.DataFrame(X, columns=list("abc")).assign(label=Y).to_csv(),
    "signs and exponents": CLEAN.replace("4.5", "+45E-1"),
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("block", [8, 1 << 20])
def test_tables_as_people_save_them(read, text, block, monkeypatch):
    monkeypatch.setattr("gpusketch.io.tables.BLOCK_BYTES", block)
    rows, data = read(text, label_column="-1")
    assert rows.tolist() == X.tolist() and data.labels.tolist() == Y and data.labels.dtype == np.int64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,x\n", r"row 4, column 2 \('b'\): 'x' is not a number"),
        ("1,x,3\n4,5,6\n", "row 1, column 2: 'x' is not a number.*--header"),
        ("a,b\n#DIV/0!,2\n4,5\n", "row 2, column 1 .*'#DIV/0!' is not a number"),
        ("#REF!\n4\n", "row 1, column 1: '#REF!' is not a number"),
        ("NA,NA\n4,5\n", "row 1, column 1: 'NA' is not a number"),
        ("1,2,7\n3,,4\n", "row 2, column 2: the cell is empty"),
        ("1,7,\n3,5,4\n", "row 1, column 3: the cell is empty"),
        ("1,2,7\n3,4\n", "row 2, column 3: the row has 2 cells"),
        ("3,4\n1,2,7\n", "row 2, column 3: the row has 3 cells"),
        ("5,2,\n" * 99 + "3,4,5\n", "row 100, column 3: a value lies past"),
        ("1,7\n3,nan\n", "row 2, column 2: 'nan' is not finite"),
        ("1,7\n3,1e99\n", "row 2, column 2: .* --dtype float64"),
        ("a,b,c\n1,5,3,4\n", "row 1 has 3 names, and the rows below it have 4 cells"),
        ("0,1,2\n0.5,7,8\n", "row 1 counts up from 0.*--header or --no-header"),
        ('"1,234",5\n6,7\n', "row 1: '1,234' may hold a decimal mark or a thousands separator"),
        ("1.234;5\n6;7\n", "row 1: '1.234' may hold a decimal mark"),
        ("0,5;7\n1.234,5;5\n", "row 2, column 1: .* remove thousands separators"),
        ("a,b\n", "no rows of numbers"),
        ("\n", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_named_by_place(read, text, message, monkeypatch):
    monkeypatch.setattr("gpusketch.io.tables.BLOCK_BYTES", 8)
    with pytest.raises(DataError, match=f"data.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize(("header", "n_rows"), [(True, 1), (False, 2)])
def test_the_header_can_be_stated(read, header, n_rows):
    assert len(read("0,1,2\n0.5,7,8\n", header=header)[0]) == n_rows


def test_a_decimal_comma_far_down(read):
    assert read("7;2\n" * 500 + "0,5;1\n")[0][-1].tolist() == [0.5, 1]


def test_one_column_and_one_row(read):
    assert read("size\n1.5\n2\n")[0].tolist() == [[1.5], [2]]
    assert read("1.5;2")[0].tolist() == [[1.5, 2]]


@pytest.mark.parametrize("labels", [["cat", "=1+1", "é, ü"], ["007", "7", "1"], [0.5, -1.0, 3.0]])
def test_columns_by_name_and_labels_as_they_are(read, labels):
    frame = pd.DataFrame({"id": list("pqr"), "Kind ": labels, "a": X[:, 0], "b": X[:, 1]})
    for content, name in ((frame.to_csv(index=False), "data.csv"), (frame.to_parquet(), "data.parquet")):
        rows, data = read(content, name, label_column="kind", ignored_columns=("ID",))
        assert rows.tolist() == X[:, :2].tolist() and data.labels.tolist() == labels and data.names == ["a", "b"]
        with pytest.raises(DataError, match=r"column 1 \('id'\).*--ignore-column 0"):
            read(content, name, label_column="1")


def test_parquet_leaves_out_an_index_and_names_an_empty_cell(read):
    frame = pd.DataFrame(X, index=[9, 4, 7], columns=list("abc"))
    assert read(frame.to_parquet(), "data.parquet")[0].tolist() == X.tolist()
    with pytest.raises(DataError, match=r"row 3, column 2 \('b'\): the cell is empty"):
        read(frame.replace(8, None).to_parquet(), "data.parquet")


WHOLE = np.column_stack([X, Y])
WRITERS = {
    "data.npy": lambda file: np.save(file, WHOLE),
    "fortran.NPY": lambda file: np.save(file, np.asfortranarray(WHOLE, ">f4")),
    "dense.npz": lambda file: np.savez_compressed(file, WHOLE),
    "sparse.npz": lambda file: scipy.sparse.save_npz(file, scipy.sparse.csc_array(WHOLE)),
    "sparse.mtx": lambda file: scipy.io.mmwrite(file, scipy.sparse.coo_array(WHOLE)),
    "dense.txt": lambda file: scipy.io.mmwrite(file, WHOLE),
    "data.parquet": lambda file: pd.DataFrame(WHOLE, columns=list("abcy")).to_parquet(file),
    "data.tsv": lambda file: np.savetxt(file, WHOLE, delimiter="\t"),
    "libsvm": lambda file: dump_svmlight_file(X, Y, file, zero_based=False, comment="a: b"),
}
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".BZ2": bz2.compress, ".xz": lzma.compress}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_format_compressed_or_not(read, name, suffix):
    WRITERS[name](file := io.BytesIO())
    content = COMPRESSORS[suffix](file.getvalue())
    rows, data = read(content, name + suffix, label_column=None if name == "libsvm" else "-1")
    assert rows.tolist() == X.tolist() and data.labels.tolist() == Y
    if suffix or name.endswith(("npy", "npz", "parquet")):
        with pytest.raises(DataError, match=name):
            read(content[:-30], name + suffix)


def test_npz_with_labels_or_several_matrices(read):
    np.savez(file := io.BytesIO(), X=X, y=Y)
    assert read(file.getvalue(), "data.npz")[1].labels.tolist() == Y
    np.savez(file := io.BytesIO(), train=X, test=X)
    with pytest.raises(DataError, match=r"must hold one matrix.*'train'"):
        read(file.getvalue(), "data.npz")


@pytest.mark.parametrize("array", [np.ones(3), np.ones((2, 2), complex), np.array([[None]]), np.ones((0, 3))])
def test_arrays_that_are_no_data(read, array):
    np.save(file := io.BytesIO(), array)
    with pytest.raises(DataError, match=r"data\.npy"):
        read(file.getvalue(), "data.npy")


def test_libsvm_with_the_columns_of_another_file(read):
    text = "+1 2:5 # first\r\n\n-1\n1,2 1:7\n"
    assert read(text, "test")[0].tolist() == [[0, 5], [0, 0], [7, 0]]
    rows, data = read(text, "test", width=4, first_index=0)
    assert rows.tolist() == [[0, 0, 5, 0], [0] * 4, [0, 7, 0, 0]] and data.labels.tolist() == ["+1", "-1", "1,2"]
    with pytest.raises(DataError, match="uses index 2, outside 1 to 1"):
        read(text, "test", width=1)
    with pytest.raises(DataError, match="row 5 is not a label and then index:value"):
        read(text + "1 3:x\n", "test")
