import csv
import io
import random
import time

import pytest

from anon_jax.errors import UserError
from anon_jax.files import user_files

CLEAN = 'id,text,author\n1,"Hi, ""you""\nthere",ann\n2,Zoë,bob\n'
TEXTS = ['Hi, "you"\nthere', "Zoë"]


@pytest.fixture
def read(tmp_path):
    def read(data, name="in.csv", **options):
        (tmp_path / name).write_bytes(data.encode())
        return user_files.read_table(str(tmp_path / name), **options)

    return read


@pytest.fixture
def write(tmp_path):
    def write(rows, format="csv", **options):
        user_files.write_table(str(tmp_path / "out"), format, rows, **options)
        return (tmp_path / "out").read_bytes().decode()

    return write


@pytest.fixture
def write_back(tmp_path):
    def write_back(table, changes, **added):
        table.write(str(tmp_path / "out"), changes, added)
        return (tmp_path / "out").read_bytes().decode()

    return write_back


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"Hi{separator}", "Hi,")


@pytest.mark.parametrize("name", ["in.CSV", "in.tsv"])
@pytest.mark.parametrize(
    ("data", "lines"),
    [
        *((separated(separator), [2, 4]) for separator in (",", ";", "\t", "|", ", ")),
        ("\ufeffsep=;\n" + separated(";"), [3, 5]),
        (CLEAN.replace("\n", "\r\n"), [2, 4]),
        (CLEAN.replace("\n", "\r").rstrip(), [2, 4]),
        (CLEAN.replace("text,author", " TEXT ,Author"), [2, 4]),
        (CLEAN.replace("text,", ' "text",'), [2, 4]),
        ("\n,,\n" + CLEAN.replace("ann\n", "ann\n \n,,\n") + ", ,,,\n", [4, 8]),
        ('"Best" posts, 2024\n"Two\nlines",,\n' + CLEAN, [5, 7]),
        ("From,March,May\n\n" + CLEAN, [4, 6]),
        ("a, b, c\n" + separated(";"), [3, 5]),
        (CLEAN.replace("author", "author,,").replace("ann", "ann,,").replace("bob", "bob,,"), [2, 4]),
        (CLEAN.replace("author", "author,,"), [2, 4]),
        (CLEAN.replace("ann", "ann,").replace("bob", "bob,"), [2, 4]),
        (CLEAN.replace("ann\n", "ann\nid,text,author\n"), [2, 5]),
        (CLEAN.replace("ann\n", 'ann\n\ufeff"ID",text,author\n'), [2, 5]),
    ],
)
def test_a_file_as_people_save_it(read, data, lines, name):
    table = read(data, name)
    assert (table.texts("text"), table.texts("author")) == (TEXTS, ["ann", "bob"])
    assert [(row.line, len(row.fields)) for row in table.rows] == [(line, 3) for line in lines]
    assert table.format == name[3:].lower()


@pytest.mark.parametrize(
    "rows",
    [
        [["a", '"Never" she said']],
        [["a", '"Never'], ["b", "c"], ["d", 'it is 12" long'], ["e", "f"]],
        [["a", '"Never'], ['12"', "d"]],
    ],
)
def test_a_tsv_file_without_quoting(read, write_back, rows):
    data = "".join("\t".join(row) + "\n" for row in [["title", "text"], *rows])
    table = read(data, "in.tsv")
    assert [list(row.fields.values()) for row in table.rows] == rows
    written = write_back(table, [{"text": '"x\ty\nz'} for _ in rows])
    assert written.splitlines()[1:] == [f'{title}\t"x y z' for title, _ in rows]


def test_a_quoted_header_settles_that_a_tsv_file_has_quoting(read):
    assert read('"id"\ttext\n1\t"Mine:\nJo\t12 High St"\n', "in.tsv").texts("text") == [
        "Mine:\nJo\t12 High St"
    ]


def test_a_row_that_holds_some_columns_names_is_data_with_one_doubt(read):
    table = read("id,type,user,text\n7,text,user,Hello there\n8,text,user,Bye\n")
    assert table.texts("text") == ["Hello there", "Bye"]
    assert [doubt.partition(",")[0] for doubt in table.doubts] == ["line 2 holds columns' names"]


def test_cells_keep_their_quotes_and_a_formula_after_any_separator_gains_them(read, write_back):
    table = read('"id";"text";n\n"1";"a";"007"\n2;b;"x"\n')
    written = write_back(table, [{"text": "c"}, {"text": "d,=1+1"}])
    assert written == '"id";"text";n\n"1";"c";"007"\n2;"d,=1+1";"x"\n'


def test_a_txt_file_with_a_header_between_tabs_is_a_table(read):
    assert read("id\tText\r\n1\ta\r\n", "in.txt").texts("text") == ["a"]
    assert read("my\twords\n", "in.txt").texts("text") == ["my\twords"]


def test_one_column_takes_a_separator_that_splits_no_row(read):
    assert read('text\na, b\n"c; d"').texts("text") == ["a, b", "c; d"]
    assert read("text\na; b|c\ntext").texts("text") == ["a; b|c", "text"]
    assert read("text\na, b", "in.tsv").texts("text") == read("sep=;\ntext\na, b").texts("text") == ["a, b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id,text\n1,a\n2,secret, secret", "line 3: 3 cells, but the header names 2; .* a comma in quotes"),
        ("id,text\n1,a\nText,id\nsecret,2", "line 3: a second header"),
        ("id,text\n1,a\nid,more,text\n2,b,secret", "line 3: a second header"),
        ('id\ttext\n1\t"Mine:\nsecret\t12 High St"\n', "line 2: quotes may make one row .* down to 3"),
        ('id\ttext\n"secret\ta\nb\tc\n12"\td\n', "line 2: quotes may make one row .* down to 4"),
        ("id;text;;\n1;secret; secret;", "line 2: 4 cells.* a semicolon"),
        ("text,note\na,\nsecret,secret,", "line 3: 3 cells"),
        ("text,note\nsecret,secret,", "line 2: 3 cells"),
        ("text,note\nsecret, a,\nsecret, b,", "line 2: 3 cells"),
        ("text,note,\na,b\nsecret,secret,", "line 3: 3 cells"),
        ("id,text\n1,a\nsecret\n", "line 3: only 1 of the header's 2 cells"),
        ('id,text\n1,"secret\n2,b\n', "line 2: a quote in this row is not closed"),
        ('id,text\n1,"secret\n2,"b"\n', "line 2: a quote in this row is not closed"),
        ('id,text\n1,a\n2,"secret" she said\n', "line 3: text follows a closing quote"),
        ("1,secret\n2,secret", "no column 'text'; .* must be a header"),
        ("secret\n" * 21 + "text\na", "no column 'text'"),
        ("id,body,kind\n1,secret,text\n2,secret,image", "line 2: .* line 1 looks like the header"),
        (",body,kind\n\n1,secret,text\n\n2,secret,image", "line 3: .* line 1 looks like the header"),
        ("id;body\n1;secret, text, secret", "line 2: .* is the last"),
        ("text,Text\nsecret,b", "'text' is ambiguous"),
        ("text,text\nsecret,b", "'text' is ambiguous"),
        ("secret,text\nsecret,b", "no column 'rewrite' in the header"),
    ],
)
def test_refusals_name_the_cause_and_hold_no_text(read, data, message):
    with pytest.raises(UserError, match=message) as caught:
        table = read(data)
        table.texts("text"), table.texts("rewrite")
    cause = str(caught.value).rpartition("in.csv")[2]
    assert "secret" not in cause and "\n" not in cause and caught.value.__context__ is None


@pytest.mark.parametrize("data", ["", "\n,,\n", "id,text\n"])
def test_no_rows(read, write_back, data):
    table = read(data)
    assert table.texts("text") == []
    assert write_back(table, []) == (data if "text" in data else "")


def test_long_cells_and_wide_or_long_files(read):
    limit, start = csv.field_size_limit(), time.process_time()
    assert read('text\n"' + "a, \n" * 200_000 + '"').texts("text") == ["a, \n" * 200_000]
    assert len(read("text" + ",x" * 50_000 + "\na" + ",b" * 50_000).rows[0].fields) == 50_001
    assert len(read("id,text" + "," * 50_000 + "\n1,a" * 50_000).rows) == 50_000
    assert csv.field_size_limit() == limit and time.process_time() - start < 20


def test_untouched_cells_and_the_layout_are_written_back(read, write_back):
    top = '\ufeff"My" posts;;\r\n\r\n;note; Text ;note;note (column 4);=sum'
    table = read(f"{top}\r\n0;=a;-old; b ;c;+1\r\n1;@d;-same;e;f;007\r\n")
    written = write_back(table, [{" Text ": "-new;"}, {"more": "@x"}], more=str)
    assert written == f"{top};more\r\n0;=a;\"'-new;\"; b ;c;+1;\r\n1;@d;-same;e;f;007;'@x\r\n"


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " =", "\n@"])
def test_new_rows_hold_no_formula(write, start):
    written = write([{"text": f"{start}a", f"{start}key": "a=b"}])
    assert list(csv.reader(io.StringIO(written, newline=""))) == [
        ["text", f"'{start}key"],
        [f"'{start}a", "a=b"],
    ]


def test_new_rows_give_the_header(write):
    rows = iter([{"text": "a,b", "n": -1.5}, {"text": None, "o": {"k": [True]}}])
    assert write(rows, "tsv") == 'text\tn\to\na,b\t-1.5\t\n\t\t"{""k"": [true]}"\n'
    assert write([], text_column="body") == "body\n"


@pytest.mark.parametrize("seed", range(100))
def test_round_trip_against_the_csv_module(read, write_back, seed):
    rng = random.Random(seed)
    pieces = [*",;\t|\"' =é\n\r\u2028\\", "\r\n", "word", "text"]
    separator, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    header = rng.sample(["id", "a, b", "c;d", "e\nf", '"g"'], rng.randint(1, 4))
    header.insert(rng.randint(0, len(header)), "text")
    rows = [["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in header] for _ in range(8)]
    rows = [row for row in rows if "".join(row).strip()]
    data, starts, quoting = "", [], rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    for row in [header, *rows]:
        starts.append(len(data.encode().splitlines()) + 1)
        csv.writer(out := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        data += out.getvalue()[:-2] + end

    table = read(data)
    assert [row.fields for row in table.rows] == [dict(zip(header, row, strict=True)) for row in rows]
    assert [row.line for row in table.rows] == starts[1:]
    assert write_back(table, [{}] * len(rows)) == data
