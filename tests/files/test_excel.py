"""XlsxWriter makes the inputs, since it saves shared strings, results and chart caches as Excel does."""

import contextlib
import datetime
import zipfile

import openpyxl
import pytest
import xlsxwriter
from openpyxl.pivot import cache, fields, table

from anon_jax.datasets import user_records
from anon_jax.files import user_files, workbooks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.xlsx"


@pytest.fixture
def building(path):
    """Yields a workbook and its first sheet, which holds `rows`."""

    @contextlib.contextmanager
    def building(*rows):
        with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yyyy"}) as book:
            sheet = book.add_worksheet("Posts")
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            yield book, sheet

    return building


@pytest.fixture
def saved(building, path):
    def saved(*rows):
        with building(*rows):
            return path

    return saved


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def values(path):
    return [list(row) for row in openpyxl.load_workbook(path).worksheets[0].values]


def test_cells_are_read_as_in_csv(saved):
    header = ["id", " Text ", None, "when"]
    path = saved(
        ["Posts"], [], header, [1, "a\r\nb", "x", datetime.date(2024, 2, 1)], [" "], header, [True, 1.5], [3]
    )
    with user_files.opened(str(path)) as source:
        rows = list(source)
        assert [(source.place(row), source.text(row, " Text ")) for row in rows] == [
            (f"{path}, row 4", "a\nb"),
            (f"{path}, row 7", "1.5"),
            (f"{path}, row 8", ""),
        ]
        assert "titles above the header on row 3" in source.notices()[1]
    assert rows[0].fields == {"id": "1", " Text ": "a\r\nb", "(column 3)": "x", "when": "2024-02-01"}


def test_training_records(saved):
    path = saved(["text", "author", "profile", "rewrite"], ["a", 7, '{"age": 31}'])
    (record,) = user_records.load(str(path), "train")
    assert (record.author, record.profile, record.rewrite) == ("7", {"age": "31"}, None)


def test_types_formats_and_other_sheets_come_through(building, path, rewrite):
    when = datetime.datetime(2024, 2, 1, 8, 30)
    with building(["text", "when", "n", "f", "code"], ["secret", when, 0, "=C2*2", "007"]) as (book, sheet):
        bold = book.add_format({"bold": True, "num_format": "0.0%"})
        sheet.write("C2", 0.25, bold)
        sheet.write_string("F2", "=not a formula")
        sheet.write_rich_string("G2", bold, "one", " ", bold, "two")
        sheet.write_comment("B2", "private")
        sheet.merge_range("H2:I2", "")
        sheet.set_column("A:A", 60)
        sheet.freeze_panes(1, 0)
        book.add_worksheet("Notes").write("A1", "kept")
    output, notices = rewrite(path, status="done", score=0.1 + 0.2)
    header, row = values(output)
    assert row[:7] == ["plain", when, 0.25, "=C2*2", "007", "=not a formula", "one two"]
    assert (header[9:], row[9:]) == (["status", "score"], ["done", 0.1 + 0.2])
    book = openpyxl.load_workbook(output, rich_text=True)
    sheet = book["Posts"]
    assert (sheet["B2"].number_format, sheet["C2"].number_format) == ("dd.mm.yyyy", "0.0%")
    assert (sheet["D2"].data_type, sheet["F2"].data_type, sheet["G2"].value[0].font.b) == ("f", "s", True)
    assert sheet.column_dimensions["A"].width > 60 and sheet.freeze_panes == "A2"
    assert (book["Notes"]["A1"].value, sheet["B2"].comment.text) == ("kept", "private")
    assert "other sheets; cell comments" in notices and "private" not in notices
    assert b'<t xml:space="preserve"> two</t>' in unpacked(output)


def test_no_copy_of_an_old_text_stays(building, path, rewrite):
    with building(["text", "n", "copy"], ["secret one", 1], ["secret two", 2]) as (book, sheet):
        sheet.write_formula("C2", "=A2", None, "secret one")
        sheet.write_url("A3", "mailto:secret@example.com", string="secret two")
        sheet.autofilter("A1:C3")
        sheet.filter_column_list("A", ["secret one"])
        chart = book.add_chart({"type": "bar"})
        chart.add_series(
            {"name": "=Posts!$A$2", "categories": "=Posts!$A$2:$A$3", "values": "=Posts!$B$2:$B$3"}
        )
        sheet.insert_chart("E1", chart)
        spill = book.add_worksheet()
        spill.write_array_formula("A1:A2", "{=Posts!A2:A3}", None, "secret one")
        spill.write_string("A2", "secret two")
    output, notices = rewrite(path)
    assert unpacked(path).count(b"secret") > 7 and b"secret" not in unpacked(output)
    assert b"Posts!$B$2:$B$3" in unpacked(output) and "formulas lose their saved results" in notices


def test_pivot_tables_are_removed(path, rewrite):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["secret"])
    summary = book.create_sheet()
    summary["A2"], summary["C1"] = "secret", "kept"
    place = table.Location(ref="A1:B3", firstHeaderRow=1, firstDataRow=1, firstDataCol=1)
    pivot = table.TableDefinition(name="p", cacheId=1, dataCaption="Values", location=place)
    items = cache.SharedItems(_fields=[fields.Text(v="secret")])
    pivot.cache = cache.CacheDefinition(
        cacheSource=cache.CacheSource(type="worksheet"), cacheFields=[cache.CacheField(items, name="text")]
    )
    summary.add_pivot(pivot)
    book.save(path)
    output, notices = rewrite(path)
    assert unpacked(path).count(b"secret") == 3 and b"secret" not in unpacked(output)
    assert b"kept" in unpacked(output) and "pivot tables are removed" in notices


@pytest.mark.parametrize("text", ["=1+1", "+a", "@a", "#N/A", "007", " a ", "a\x01\rb"])
def test_a_rewritten_cell_is_a_string(saved, rewrite, text):
    output, _ = rewrite(saved(["text"], ["old"]), lambda _: text)
    assert openpyxl.load_workbook(output).active["A2"].data_type == "s"
    assert user_files.read_table(str(output)).rows[0].fields == {"text": text}


def test_a_rewrite_that_looks_like_an_escape_is_escaped(saved, rewrite):
    assert b">_x005F_x0041_<" in unpacked(rewrite(saved(["text"], ["old"]), lambda _: "_x0041_")[0])


def test_formulas_in_the_text_column_become_strings(building, path, rewrite):
    with building(["text"], ["=) secret"]) as (_, sheet):
        sheet.write_formula("A3", '="sec"&"ret"', None, "secret")
        sheet.write_formula("A4", "=-my secret", None, "#NAME?")
        sheet.write_formula("A5", "=B5", None, "same")
    output, notices = rewrite(path)
    assert values(output) == [["text"], ["=) plain"], ["plain"], ["=-my plain"], ["same"]]
    assert b"<f>" not in unpacked(output) and "read as text, first on row 2" in notices


def test_a_rewrite_that_no_cell_can_hold_is_cut(saved, rewrite, caplog):
    output, _ = rewrite(saved(["text"], ["old"]), lambda _: "\U0001f600" * 20_000)
    assert values(output)[1] == ["\U0001f600" * 16_383] and "row 2: cut" in caplog.text


def test_every_sheet_with_the_column_is_rewritten(building, path, rewrite):
    with building(["Cover"]) as (book, _):
        hidden, shown, unsound = (book.add_worksheet() for _ in range(3))
        hidden.write_column("B2", ["text", "one secret"])
        shown.write_column("A1", ["Text ", "another secret"])
        unsound.write("A1", "Columns"), unsound.write("A2", "text")
        hidden.hide()
    table = user_files.read_table(str(path))
    assert [table.place(row) for row in table.rows] == [f"{path}, sheet 2, row 3", f"{path}, sheet 3, row 2"]
    output, notices = rewrite(path, status="done")
    _, hidden, shown, _ = openpyxl.load_workbook(output).worksheets
    assert [*hidden.values][1:] == [(None, "text", "status"), (None, "one plain", "done")]
    assert [*shown.values] == [("Text ", "status"), ("another plain", "done")]
    assert "sheet 4 names a text column" in notices


def test_no_typed_copy_stays_anywhere_in_the_workbook(building, path, rewrite):
    text = "my secret is out at long last"
    with building(["text", "flag"], [text, f'=A2="{text}"']) as (book, sheet):
        sheet.conditional_format("A2:A9", {"type": "text", "criteria": "containing", "value": text})
        sheet.data_validation("C2", {"validate": "list", "source": [text, "other"], "input_message": text})
        sheet.write_comment("B1", f"Ann: {text}")
        sheet.set_header(f"&C{text}")
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"name": text, "values": "=Posts!$B$2:$B$3"})
        chart.set_title({"name": text})
        sheet.insert_chart("E1", chart)
        book.define_name("first", f'="{text}"')
        book.set_properties({"title": text})
        book.set_custom_property("sample", text)
        (raw := book.add_worksheet()).write("A1", f"{text} (draft)")
        raw.very_hidden()
    output, _ = rewrite(path, lambda _: 'so "plain"')
    assert unpacked(path).count(b"secret") > 12 and b"secret" not in unpacked(output)
    assert values(output)[1] == ['so "plain"', '=A2="so ""plain"""']


def test_a_merged_text_and_a_far_cell(building, path, rewrite):
    with building(["id", "text"], [1], [2]) as (book, sheet):
        sheet.merge_range("B2:B3", "secret")
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
    output, _ = rewrite(path, lambda text: "new", status="done")
    assert [list(row.fields.values()) for row in user_files.read_table(str(output)).rows] == [
        ["1", "new", "done"],
        ["2", "", "done"],
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["id", "body"], [1, "secret"]], ": no column 'text'; one of the first 21 rows"),
        ([["text", "Text"], ["secret", "b"]], ": column 'text' is ambiguous"),
        ([["body", "kind"], ["secret", "text"], ["b", "c"]], ", row 2: this row names 'text', but row 1"),
    ],
)
def test_refusals(saved, refused, rows, message):
    assert refused(saved(*rows)).startswith(message)


def test_an_array_formula_in_the_text_column_is_refused(building, path, refused):
    with building(["text"]) as (_, sheet):
        sheet.write_array_formula("A2:A3", "{=C2:C3}", None, "secret")
    assert refused(path).startswith(", row 2: an array formula")


def test_other_files_are_refused(saved, path, refused):
    data = saved(["text"], ["secret"]).read_bytes()
    for content in (data[:-30], b"text\nsecret"):
        path.write_bytes(content)
        assert "not an Excel workbook" in refused(path)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        pytest.param(b" " * (2**20 + 1), "limit of 1 MB", id="bytes"),
        pytest.param(b"<c/>" * 1001, "limit of 1,000 cells", id="cells"),
        (b'<mergeCell ref="A1:XFD1048576"/>', "limit of 1,000 cells"),
        (b'<hyperlink ref="A:A"/>', "limit of 1,000 cells"),
    ],
)
def test_limits_apply_before_parsing(path, refused, monkeypatch, xml, message):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED", 2**20)
    monkeypatch.setattr(workbooks, "MAX_CELLS", 1000)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", xml)
    assert message in refused(path)
