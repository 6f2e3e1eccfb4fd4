"""A small file that stands for a huge one is refused before it is unpacked."""

import gzip
import io
import zipfile

import pandas as pd
import pytest
from tabular import PEOPLE, read

from torchknn._tables import limits
from torchknn._util.errors import InputError


def workbook(row):
    """The people, with one more row of XML."""
    pytest.importorskip("python_calamine")
    pytest.importorskip("openpyxl")
    plain, edited = io.BytesIO(), io.BytesIO()
    pd.read_csv(io.StringIO(PEOPLE)).to_excel(plain, index=False, engine="openpyxl")
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"{row}</sheetData>".encode()))
    return edited.getvalue()


@pytest.mark.parametrize(("column", "row"), [("A", 2_000_000_000), ("XFD", 1_048_576), ("ZZ", 100_000)])
def test_a_far_off_cell(tmp_path, column, row):
    with pytest.raises(InputError, match=f"reaches to row {row:,} .* past the limit"):
        read(tmp_path, workbook(f'<row r="{row}"><c r="{column}{row}"><v>1</v></c></row>'))


@pytest.mark.parametrize("cell", ['<c r="XFD1048576" s="0"/>', '<c r="XFD1048576" s="0"></c>'])
def test_a_far_off_cell_with_only_a_style_does_no_harm(tmp_path, cell):
    assert len(read(tmp_path, workbook(f'<row r="1048576">{cell}</row>'))) == 6


def test_a_huge_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100_000)
    with pytest.raises(InputError, match=r"unpacks to .* past the limit"):
        read(
            tmp_path, workbook(f'<row r="8"><c r="A8" t="inlineStr"><is><t>{"a" * 10**6}</t></is></c></row>')
        )


@pytest.mark.parametrize("start", ["", PEOPLE * 500])
def test_an_endless_line_is_not_read_to_its_end(tmp_path, monkeypatch, start):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100_000)
    cut_short = gzip.compress(start.encode() + b"a" * (8 << 20), 1)[:-12]  # Its end would give another error.
    with pytest.raises(InputError, match="has a line of over 100,000 characters"):
        read(tmp_path, cut_short)


@pytest.mark.parametrize(("limit", "value"), [("COLUMNS", 2), ("LINE_CHARACTERS", 10)])
def test_limits_of_a_line(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, PEOPLE)
