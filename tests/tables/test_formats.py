"""Files as people save them read like clean ones, or are refused with the cause."""

import gzip
import io
import sys
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pytest
from tabular import PEOPLE, labels, matrix, read, refusal, run, write

from torchknn._tables.infer.reading import read_examples
from torchknn._tables.io import delimited

ROWS = [[150.5, 50], [152.5, 53], [155.5, 51], [181.5, 90], [184.5, 95], [188.5, 92]]
SIZES = ["small"] * 3 + ["large"] * 3
HEADER, *LINES = PEOPLE.splitlines()
BODY = PEOPLE.removeprefix(HEADER + "\n")
FRAME = pd.read_csv(io.StringIO(PEOPLE))
EUROPEAN = PEOPLE.replace(",", ";").replace(".", ",")

EXPORTS = {
    "tabs": PEOPLE.replace(",", "\t"),
    "semicolons": PEOPLE.replace(",", ";"),
    "bars": PEOPLE.replace(",", "|"),
    "aligned": FRAME.to_string(index=False),
    "runs of tabs": PEOPLE.replace(",", "\t").replace("\t53", "\t\t53"),
    "padding": PEOPLE.replace(",", " , ").replace("\n", "  \n"),
    "crlf": PEOPLE.replace("\n", "\r\n"),
    "cr": PEOPLE.replace("\n", "\r"),
    "no final newline": PEOPLE.rstrip(),
    "byte-order mark": PEOPLE.encode("utf-8-sig"),
    "utf-16": PEOPLE.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PEOPLE.encode()),
    "decimal commas": EUROPEAN,
    "decimal commas with tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas with spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "Sizes of people\n\n" + PEOPLE,
    "padded title": "Sizes of people,,\n,,\n" + PEOPLE,
    "title with commas": "Sizes, measured, in May, by us\n\n" + PEOPLE,
    "export details": "Exported,in May,\nRows,6,\n,,\n" + PEOPLE,
    "MATLAB comments": "% a note\n" + PEOPLE.replace(",", " "),
    "title above spaces": "Sizes of all our people\n" + PEOPLE.replace(",", " "),
    "comments": '# made, "by, hand\n' + PEOPLE.replace("181", '# the, large, "ones, follow\n181') + "#end\n",
    "commented header": "# " + PEOPLE,
    "blank rows": PEOPLE.replace("181", "\n  \n,,\n181") + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in PEOPLE.splitlines()),
    "header ends in a comma": HEADER + ",\n" + BODY,
    "rows end in a comma": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "pandas index": FRAME.to_csv(),
    "shuffled pandas index": FRAME.set_axis([40, 7, 12, 3, 99, 5]).to_csv(),
    "R write.table": '"height" "weight" "size"\n'
    + "".join(f'"{row}" {line.replace(",", " ")}\n' for row, line in enumerate(LINES, 1)),
    "R write.table without quotes": HEADER
    + "\n"
    + "".join(f"{row},{line}\n" for row, line in enumerate(LINES, 1)),
    "totals in the label column": PEOPLE + "1013,431,Total\n",
    "totals and means": PEOPLE + "Summe,431,\nMittelwert,71.8,\n",
    "totals": PEOPLE + "Total,431,\n",
    "arff": "% people\n@RELATION p\n@attribute 'height' real\n@attribute weight numeric\n"
    "@attribute size {small, large}\n\n@data\n% rows\n" + BODY.replace("large", "'large'"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_read_like_the_clean_file(tmp_path, export):
    examples = read(tmp_path, EXPORTS[export])
    assert (examples.schema.feature_names, examples.schema.label) == (["height", "weight"], "size")
    assert (matrix(examples), labels(examples)) == (ROWS, SIZES)
    assert examples.rows.tolist() == list(range(6))


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "Sizes of people\n" + BODY,
        "# a note\n" + BODY,
        BODY.replace(",", " "),
        EUROPEAN.partition("\n")[2],
    ],
)
def test_files_without_a_header_lose_no_row(tmp_path, content):
    examples = read(tmp_path, content)
    assert (matrix(examples), labels(examples), examples.schema.named) == (ROWS, SIZES, False)


def test_a_first_row_with_gaps_is_no_title(tmp_path):
    assert len(read(tmp_path, "?,?,small\n" + BODY, impute=True)) == 7


@pytest.mark.parametrize("index", [False, True])
def test_pandas_numbered_columns_are_a_header(tmp_path, index):
    frame = pd.DataFrame(np.column_stack([ROWS, ROWS, [0, 0, 0, 1, 1, 1]]))
    assert matrix(read(tmp_path, frame.to_csv(index=index))) == np.hstack([ROWS, ROWS]).tolist()


def test_a_doubtful_header_must_be_settled(tmp_path):
    content = "400,410,plant\n" + "1.5,2,oak\n3.5,4,elm\n" * 6
    with pytest.raises(ValueError, match="header=True or header=False"):
        read(tmp_path, content)
    assert read(tmp_path, content, header=True).schema.feature_names == ["400", "410"]
    assert len(read(tmp_path, content, header=False)) == 13


def test_a_table_of_words_alone(tmp_path):
    body = "red,round,yes\nblue,flat,no\nred,flat,no\nblue,round,yes\n"
    assert len(read(tmp_path, "colour,shape,class\n" + body)) == len(read(tmp_path, body, label="3")) == 4


def test_numpy_savetxt_loses_no_digit(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1e-30, 1e30]
    path = tmp_path / "values.txt"
    np.savetxt(path, np.column_stack([values, np.arange(200) % 2]), header="a b c kind")
    examples = read_examples(path)
    assert (matrix(examples), examples.schema.feature_names) == (values.tolist(), ["a", "b", "c"])


@pytest.mark.parametrize("decimal", ".,")
def test_long_decimals_are_rounded_rightly(tmp_path, decimal):
    digits = np.random.default_rng(0).integers(10**17, size=(500, 2))
    cells = [f"{high % 1000}.{high:017}{low}" for high, low in digits.tolist()] + ["0." + "0" * 25 + "123"]
    content = "".join(f"{cell};a\n" for cell in cells).replace(".", decimal)
    assert matrix(read(tmp_path, content, label="2")) == [[float(cell)] for cell in cells]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("plain_rows", [1, 20_000])
def test_accents_anywhere_in_the_file(tmp_path, encoding, plain_rows):
    content = "x,fruit\n" + "1.5,pomme\n" * plain_rows + "2.5,pêche\n2.5,pêche\n"
    assert read(tmp_path, content.encode(encoding)).schema.classes == ["pomme", "pêche"]


@pytest.mark.parametrize("rows", [1, 2, 20])
@pytest.mark.parametrize("word", ["≤50K", "✓", "猫", "€", "°C", "±", "да", "Δt", "ééééé", "😀"])
def test_symbols_are_never_garbled(tmp_path, word, rows):
    content = "x,label\n" + f"1.5,{word}\n2.5,b\n" * rows
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "cp1252"]:
        if (saved := content.encode(encoding, "replace")).decode(encoding) == content:
            assert labels(read(tmp_path, saved)) == [word, "b"] * rows


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "груша"), ("shift_jis", "りんご、梨"), ("gbk", "苹果"), ("utf-16-le", "é")],
)
def test_other_encodings_are_named(tmp_path, encoding, word):
    examples = read(tmp_path, f"x,label\n1.5,{word}\n2.5,b\n".encode(encoding), encoding=encoding)
    assert labels(examples) == [word, "b"] and f"read as {encoding}" in examples.summary


def test_the_summary_names_any_encoding_but_utf_8(tmp_path):
    content = "x,label\n1.5,да\n2.5,b\n"
    assert "read as" not in read(tmp_path, content).summary
    assert "read as UTF-16" in read(tmp_path, content.encode("utf-16")).summary
    assert "read as Windows-1252 (if letters look wrong" in read(tmp_path, content.encode("cp1251")).summary
    with pytest.raises(ValueError, match="is not ascii text"):
        read(tmp_path, content, encoding="ascii")
    for wrong in ("klingon", "hex"):
        with pytest.raises(ValueError, match="encoding must be a text encoding"):
            read(tmp_path, content, encoding=wrong)


def test_comments_among_the_rows_are_counted(tmp_path):
    examples = read(tmp_path, "class,x\na,1\n# b,2\n#####,3\n# c,4\n")
    assert labels(examples) == ["a", "#####"]
    assert "left out: 2 comments (starting with #)" in examples.summary


@pytest.mark.parametrize("name", ["# of visits", "# visits"])
def test_a_first_name_that_starts_with_a_hash(tmp_path, name):
    assert read(tmp_path, PEOPLE.replace("height", name), ignore=[name]).schema.feature_names == ["weight"]


def test_a_header_without_the_last_name_shifts_nothing(tmp_path):
    examples = read(tmp_path, PEOPLE.replace(",size", ""))
    assert (examples.schema.feature_names, matrix(examples)) == (["height", "weight"], ROWS)


def test_composed_and_separate_accents_are_one_word(tmp_path):
    assert read(tmp_path, "x,class\n1,caf\u00e9\n2,cafe\u0301\n3,tea\n").schema.classes == ["café", "tea"]


def test_hashes_that_are_not_comments(tmp_path):
    examples = read(tmp_path, 'class,x\n#f00,1\n#f00,2\n"two\n# lines",3\n')
    assert labels(examples) == ["#f00", "#f00", "two\n# lines"]


def test_block_size_changes_nothing(tmp_path, monkeypatch):
    content = "x,class\n" + '1,"a\nb\nc"\n2.5,5" pipe\n# note\n\nNA,c\n' * 9
    whole = read(tmp_path, content)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 3)
    pieces = read(tmp_path, content)
    assert (matrix(pieces), labels(pieces)) == (matrix(whole), labels(whole))
    assert labels(whole) == ["a\nb\nc", '5" pipe'] * 9
    with pytest.raises(ValueError, match="line 65, column 'x'"):
        read(tmp_path, content + "oops,c\n")


def test_a_stray_word_far_down_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 4096)
    with pytest.raises(ValueError, match="line 3002, column 'x': 'True' is not a number"):
        read(tmp_path, "x,class\n" + "1.5,a\n2,b\n" * 1500 + "True,a\n")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(PEOPLE.encode()))))
    assert matrix(read_examples("-")) == ROWS


def test_excel_with_a_cover_sheet_a_title_and_a_margin(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Exported in May"]}).to_excel(book, sheet_name="Cover", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Sizes"
    examples = read_examples(tmp_path / "book.xlsx")
    assert (matrix(examples), labels(examples)) == (ROWS, SIZES)
    assert "sheet 'Cover'" in examples.summary


def test_excel_with_a_remark_beside_the_table_and_hashes_in_it(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        FRAME.assign(id=[f"# {row}" for row in range(6)])[["id", *FRAME]].to_excel(book, index=False)
        book.sheets["Sheet1"]["F3"] = "check this"
        for cell in ("F7", "G7", "H7", "I7", "J7"):
            book.sheets["Sheet1"][cell] = "later"
    examples = read_examples(tmp_path / "book.xlsx")
    assert (matrix(examples), labels(examples)) == (ROWS, SIZES)


def test_excel_cells_keep_their_meaning_and_place(tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("Data")
    rows = [
        [],
        [],
        ["x", "member", "day", "label"],
        [0.1, True, date(2024, 1, 5), 1],
        ["#N/A", False, None, 2],
    ]
    for row in [*rows, [], [1e-7, False, date(2024, 1, 5), 2], ["#DIV/0!", False, date(2024, 1, 5), 1]]:
        sheet.append([None, *row])
    book.active = sheet
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="row 8, column 'x': '#DIV/0!' is not a number"):
        read_examples(tmp_path / "book.xlsx")
    examples = read(tmp_path, (tmp_path / "book.xlsx").read_bytes(), rows=slice(3))
    assert (matrix(examples), labels(examples)) == ([[0.1, 0, 1], [1e-7, 1, 0]], ["1", "2"])


def test_sheets_are_chosen_by_name_or_number(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Column": list(FRAME), "Meaning": ["cm", "kg", "fit"]}).to_excel(
            book, sheet_name="Readme"
        )
        FRAME.to_excel(book, sheet_name="Train", index=False)
        FRAME[2:4].to_excel(book, sheet_name="Test", index=False)
    assert "(sheet 'Readme', one of 3)" in refusal("eval", path, "--label", "size")
    assert "one of: Readme, Train, Test" in refusal("eval", path, "--sheet", "Data")
    assert "not an .xlsx workbook" in refusal("eval", write(tmp_path, PEOPLE), "--sheet", "Data")
    result = run("eval", path, "-k", 1, "--sheet", "train", "--test", path, "--test-sheet", 3, "--json").json
    assert (result["n_train"], result["n_test"]) == (6, 2)
    written = run("predict", path, "-k", 1, "--sheet", 2, "--input", path, "--input-sheet", "Test").out
    assert written.splitlines()[1:] == ["155.5,51,small,small,0,1", "181.5,90,large,large,1,0"]


def test_parquet_with_an_index_and_gaps(tmp_path):
    pytest.importorskip("pyarrow")
    frame = FRAME.astype({"size": "category", "weight": "Int64"}).set_axis([40, 7, 12, 3, 99, 5])
    frame.loc[5, "weight"] = pd.NA
    frame.to_parquet(tmp_path / "any-name")
    examples = read_examples(tmp_path / "any-name")
    assert (matrix(examples), labels(examples)) == (ROWS[:5], SIZES[:5])


@pytest.mark.parametrize("y", [SIZES, [7, 7, 7, *[10**6] * 3], np.float32([0.1, 0.1, 0.1, 2, 2, 2])])
def test_npz(tmp_path, y):
    np.savez(tmp_path / "arrays.npz", X=np.float32(ROWS), y=y)
    examples = read_examples(tmp_path / "arrays.npz")
    assert (matrix(examples), labels(examples)) == (ROWS, [str(label).removesuffix(".0") for label in y])


def test_arff_nominal_numbers_are_categories_and_the_last_is_the_label(tmp_path):
    content = "@relation r\n@attribute a {1,2}\n@attribute b {x,y}\n@attribute c {p,q}\n"
    content += "@data\n1,x,p\n2,y,q\n?,y,q\n"
    schema = read(tmp_path, content).schema
    assert (schema.matrix_names, schema.label) == (["a=1", "a=2", "b=x", "b=y"], "c")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match="parquet extra: pip install pyarrow"):
        read(tmp_path, b"PAR1....")


def saved(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, PEOPLE)
    return file.getvalue()


BAD_FILES = {
    "has no rows": "",
    "no rows below its header": HEADER,
    "line 4 has more values": PEOPLE.replace("155.5", "155,5"),
    "line 2 has more values": PEOPLE.replace("150.5", "1,5,0,5"),
    "line 4 has fewer values": PEOPLE.replace(",51", "").replace(",", " "),
    "line 7: a quotation mark is never closed": PEOPLE.replace("188.5,92,large", '188.5,92,"large'),
    "is not a table": bytes(range(256)) * 4,
    "UTF-16 with a byte-order mark": PEOPLE.encode("utf-16-le"),
    "Add the missing name": "income,class\n850,a,2\n2400,b,1\n",
    "may hold row names or values": "id,age\n1,25,no\n2,30,yes\n",
    "cut short": gzip.compress(PEOPLE.encode())[:-12],
    "mixes text encodings": ("x,y\n" + "1,é\n" * 40_000).encode() + "2,é\n".encode("cp1252"),
    "old or encrypted Excel": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "is JSON": '{"x": 1, "y": 2}\n{"x": 3, "y": 4}\n',
    "may be a header or a row": "2019,2020,group\n" + "1,2,a\n3,4,b\n" * 2,
    "has more digits": "x,class\n" + "12345678901234567891,a\n12345678901234567893,b\n" * 2,
    "Unzip it": zipped("people.csv"),
    "needs arrays named X and y": saved(data=ROWS),
    "a label for each": saved(X=ROWS, y=[1]),
    "never loaded": saved(X=ROWS, y=np.array(SIZES, dtype=object)),
    "real numbers": saved(X=[[1j]], y=[1]),
    "row 2, column 1: 'inf' is infinite": saved(X=[[1], [np.inf], [3]], y=[1, 2, 2]),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_name_the_cause(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, BAD_FILES[message])
