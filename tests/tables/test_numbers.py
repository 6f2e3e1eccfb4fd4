"""Decimal marks and thousands separators: read rightly, or refused."""

import numpy as np
import pandas as pd
import pytest
from tabular import matrix, read, refusal, run, write

from torchknn._tables.io import delimited
from torchknn._tables.io.numerals import Notation, to_number, to_numbers

VALUES = [850.0, 2400.0, -1638.25, 1234567.5, 0.5]


def column(cells, separator):
    return f"x{separator}class\n" + "".join(f'"{cell}"{separator}a\n' for cell in cells)


def numbers(folder, cells, separator, **options):
    return np.ravel(matrix(read(folder, column(cells, separator), **options))).tolist()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("thousands", "decimal", "minus"),
    [(",", ".", "-"), (".", ",", "-"), ("\u00a0", ",", "\u2212"), ("\u202f", ",", "-"), ("'", ".", "-")],
)
def test_each_locale(tmp_path, separator, thousands, decimal, minus):
    marks = str.maketrans({",": thousands, ".": decimal, "-": minus})
    cells = [f"{value:,.2f}".translate(marks) for value in VALUES]
    assert numbers(tmp_path, cells, separator) == VALUES


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["850", "2.400"], ",", [850, 2.4]),
        (["850", "2,400"], ";", [850, 2.4]),
        (["0.5", "2,400"], ",", [0.5, 2400]),
        (["0,5", "2.400"], ";", [0.5, 2400]),
        (["0.5", "2.400"], ";", [0.5, 2.4]),
        (["0,5", "2,400"], "\t", [0.5, 2.4]),
        (["1,234,567", "2,400"], ",", [1234567, 2400]),
    ],
)
def test_three_digits_after_a_mark_follow_the_other_numbers(tmp_path, cells, separator, values):
    assert numbers(tmp_path, cells, separator) == values


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"), [("2.400", ";", 2.4, 2400), ("2,400", "\t", 2400, 2.4)]
)
@pytest.mark.parametrize("whole_rows", [0, 1, 1500])
def test_a_doubtful_mark_must_be_settled(tmp_path, cell, separator, point, comma, whole_rows):
    cells = ["850"] * whole_rows + [cell] * 2
    with pytest.raises(ValueError, match=f"line {whole_rows + 2}, column 'x'.*decimal="):
        numbers(tmp_path, cells, separator)
    assert numbers(tmp_path, cells, separator, decimal="point")[-1] == point
    assert numbers(tmp_path, cells, separator, decimal="comma")[-1] == comma


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("cell", ["8,5", "8.5"])
def test_the_first_decimal_may_come_late(tmp_path, cell, separator):
    assert numbers(tmp_path, ["8"] * 1500 + [cell], separator)[-1] == 8.5


def test_a_doubtful_number_is_not_classified(tmp_path):
    train = write(tmp_path, "income;class\n800;low\n2500;high\n")
    new = write(tmp_path, "income;name\n850;a\n2.400;b\n", "new.csv")
    result = run("predict", train, "-k", 1, "--input", new)
    assert result.out.splitlines()[2] == "2.400;b;;;" and "--decimal" in result.err
    result = run("predict", train, "-k", 1, "--input", new, "--decimal", "comma")
    assert result.out.splitlines()[2] == "2.400;b;high;1;0"
    assert "--decimal must be one of" in refusal("eval", train, "--decimal", "dot")


@pytest.mark.parametrize("other", [["", "3.5", "", ""], ["2.1", "2.1", "2.2", "2.2"]])
def test_a_point_in_another_column_does_not_shrink_thousands(tmp_path, other):
    sales = ["950", "1.200", "980", "12.500"]
    content = "sales;other;class\n" + "".join(f"{a};{b};a\n" for a, b in zip(sales, other, strict=True))
    with pytest.raises(ValueError, match=r"'1\.200' may have .*decimal="):
        read(tmp_path, content, ignore=["other"])
    assert matrix(read(tmp_path, content, ignore=["other"], decimal="comma")) == [
        [950],
        [1200],
        [980],
        [12500],
    ]


def test_typed_points_follow_the_same_rules(tmp_path):
    command = "predict", write(tmp_path, "x;y;class\n950;0,5;low\n12.500;3,5;high\n"), "-k", 1, "--json"
    assert run(*command, "--point", "13.000;3,5").json["prediction"] == "high"
    assert "--decimal" in refusal(*command, "--point", "13.000;3")
    assert run(*command, "--point", "13.000 3.5", "--decimal", "comma").json["prediction"] == "high"


def test_a_sheet_with_numbers_as_text_beside_true_ones(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    frame = pd.DataFrame({"text": ["1,500", "50.000"], "true": [1.234, 2.5], "class": ["a", "b"]})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    assert matrix(read(tmp_path, (tmp_path / "book.xlsx").read_bytes(), decimal="comma")) == [
        [1.5, 1.234],
        [50000, 2.5],
    ]


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["8.9%", "9.1%", "-2 %", "0"], ",", [8.9, 9.1, -2, 0]),
        (["$100", "$1,200"], ",", [100, 1200]),
        (["-$5", "$-6.50", "($1,200.25)", "$3.459"], ",", [-5, -6.5, -1200.25, 3.459]),
        (["950 €", "1.200 €"], ";", [950, 1200]),
        (["1.200,50 €", "1.300 €"], ",", [1200.5, 1300]),
        (["8,9%", "9,125%"], "\t", [8.9, 9.125]),
        (["21.5°C", "-3°C"], ",", [21.5, -3]),
        (["1.5 m²", "20 m²"], ",", [1.5, 20]),
    ],
)
def test_one_unit_throughout(tmp_path, cells, separator, values):
    assert numbers(tmp_path, cells, separator) == values


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (["$1", "$2", "€3"], "'€3' is not in [$]"),
        (["1.5 kg", "2 kg", "300 g"], "'300 g' is not in kg"),
        (["5%", "6%", "0.07"], "'0.07' lacks the column's unit"),
        (["5", "6", "7%"], "'7%' is not a number"),
        (["5 kg", "6.5 kg", "heavy"], "'heavy' is not a number"),
        (["5 kg", "6 kg", "1,200 kg"], "'1,200 kg' may have a decimal mark"),
    ],
)
def test_mixed_units_are_refused(tmp_path, cells, fault):
    with pytest.raises(ValueError, match=f"line 4, column 'x': {fault}"):
        numbers(tmp_path, cells, ",")


@pytest.mark.parametrize("cells", [["1st", "2nd", "3rd"], ["2D", "3D"], ["12A", "12B"], ["1-2", "3-4"]])
def test_codes_that_start_with_a_digit_are_categories(tmp_path, cells):
    assert read(tmp_path, column(cells * 2, ",")).schema.features[0].categories == cells


def test_blocks_of_plain_numbers_keep_their_value_beside_a_block_with_thousands(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    cells = ["1,125", "0,333251953125"] * 750 + ["1.638,5"]
    assert numbers(tmp_path, cells, ";") == [1.125, 0.333251953125] * 750 + [1638.5]


@pytest.mark.parametrize("middle", ["84.360;Oslo", "84 360;Oslo", "Rome;Oslo"])
def test_decimal_commas_at_both_ends_are_not_the_separator(tmp_path, middle):
    content = "height;income;town;price\n" + "".join(
        f"1,{row};{middle};4.9{row},38\n" for row in range(10, 60)
    )
    examples = read(tmp_path, content, label="price")
    assert (matrix(examples)[1][0], examples.targets[1]) == (1.11, 4911.38)


@pytest.mark.parametrize("unit", ["", "$", "%", "€", "m²"])
@pytest.mark.parametrize("notation", [Notation(), Notation(".", True, True), Notation(",", True)])
def test_many_words_are_read_as_each_would_be(notation, unit):
    random = np.random.default_rng(0)
    parts = [
        *"0017..,, -+e'()\u2212\0\n",
        "000",
        "905",
        "123",
        "9007199254740993",
        "0000000000001",
        "x",
        unit,
    ]
    words = [
        "".join(parts[at] for at in random.integers(len(parts), size=size)) for size in np.arange(1500) % 6
    ]
    words += [form.format(word) for word in words for form in (unit + "{}", "{}" + unit, f"({unit}{{}})")]
    each = np.array([to_number(word, notation, unit) for word in words])
    assert np.isfinite(each).sum() > 200
    assert list(map(repr, to_numbers(words, notation, unit).tolist())) == list(map(repr, each.tolist()))
    assert to_numbers([], notation, unit).shape == (0,)


@pytest.mark.parametrize("cell", ["{}.5 kg", "room {}", "1,20{}.5"])
@pytest.mark.parametrize("separator", "\t|")
def test_a_space_or_comma_in_every_row_is_no_separator(tmp_path, cell, separator):
    rows = "".join(f"${row}.25\t{cell.format(row % 2)}\t{'abc'[row % 3]}\n" for row in range(40))
    schema = read(tmp_path, ("price\tload\tclass\n" + rows).replace("\t", separator)).schema
    assert (schema.feature_names, schema.classes) == (["price", "load"], ["a", "b", "c"])


@pytest.mark.parametrize("mark", "\t|")
def test_units_stay_in_their_cells_without_a_header(tmp_path, mark):
    rows = "".join(f"{row % 7}.5 kg{mark}{row % 5}.5 cm{mark}{'abc'[row % 3]}\n" for row in range(40))
    examples = read(tmp_path, rows)
    assert examples.schema.classes == ["a", "b", "c"] and len(examples.schema.feature_names) == 2


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_accountants_negatives_are_not_taken_for_text(tmp_path, form):
    data = write(tmp_path, column(["7.5", *map(form.format, ["1.5", "2.5", "3.5", "4.5"])], ","))
    assert f"line 3, column 'x': '{form.format(1.5)}' is not a number" in refusal("eval", data)


def test_a_tab_after_each_comma_is_padding(tmp_path):
    examples = read(tmp_path, "x,\tz,\tclass\n1,\t2,\ta\n3,\t4,\tb\n5,\t,\t\n")
    assert (examples.schema.feature_names, matrix(examples)) == (["x", "z"], [[1, 2], [3, 4]])
