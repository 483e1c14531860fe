"""treadle.csv gives what Python's csv module does, or says why not."""

import csv
import datetime
import decimal
import gzip
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle

PIECE = 256 << 10
CLEAN = 'id,city,amount\n007,"Köln, Rhein",1.5\n2,Oslo,\n'
ROWS = [
    {"id": "007", "city": "Köln, Rhein", "amount": "1.5"},
    {"id": "2", "city": "Oslo", "amount": ""},
]


@pytest.fixture
def read(client, folder):
    def read(text, job=False, on_error="raise", **options):
        (folder / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        source = treadle.csv(folder / "in.csv", **options)
        started = client.options(on_error=on_error).map(lambda row: row, source)
        return started if job else started.result()

    return read


def written(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_python_reads(text, **dialect):
    """Each row with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    names, rows = next(reader), []
    while (line := reader.line_num + 1) and (fields := next(reader, None)) is not None:
        if fields:
            rows.append((line, dict(zip(names, fields, strict=True))))
    return rows


@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.text('a"\r\n,; é', max_size=6), st.just("z")), max_size=5),
    st.integers(0, 30),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_any_quoting_at_any_cut(read, rows, shift, delimiter, quoting, with_source):
    dialect = {"delimiter": delimiter, "quoting": quoting}
    filler = [("x" * (PIECE // 8 - 8), "y")] * 7
    size = len(written(filler, **dialect))
    rows = [("a", "b"), *filler, ("x" * (PIECE - size - 8 - shift), "y"), *rows]
    text = written(rows, **dialect)
    expected = as_python_reads(text, delimiter=delimiter)
    if with_source:
        assert [item[1:] for item in read(text, with_source=True)] == expected
    else:
        assert read(text) == [row for _, row in expected]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_quoted_line_breaks_and_stray_quotes_in_a_large_file(read, pack):
    rng = random.Random(1)
    notes = ['"1,2\n3,4\n\n5,6"', '5" disk', '"say ""hi""\r\n"', "plain", '"' + "7,8\n" * 300 + '"']
    lines = ["n,note", *(f"{n},{rng.choice(notes)}" for n in range(12_000))]
    lines.insert(5000, '0,"' + "9,9\n" * 400_000 + '"')
    csv.field_size_limit(1 << 30)
    text = "\n".join(lines)
    got = read(pack(text.encode()), with_source=True)
    assert [item[1:] for item in got] == as_python_reads(text)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n\n" + CLEAN.replace("\n", "\n\n"),
        ",,\n" + CLEAN.replace("\n", "\n,,\n \t\n"),
        CLEAN.replace("\n", ",\n"),
        "id;city;amount\n007;Köln, Rhein;1.5\n2;Oslo;\n",
        "sep=;\r\nid;city;amount\r\n007;Köln, Rhein;1.5\r\n2;Oslo;\r\n",
        "id\tcity\tamount\n007\tKöln, Rhein\t1.5\n2\tOslo\t\n",
        "id|city|amount\n007|Köln, Rhein|1.5\n2|Oslo|\n",
        'id, city, amount\n007, "Köln, Rhein", 1.5\n2, Oslo, \n',
        '"id","city","amount"\n"007","Köln, Rhein","1.5"\n"2","Oslo",""\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    assert read(text) == ROWS


@pytest.mark.parametrize(
    ("text", "complaint", "options"),
    [
        ("Sales, 2024\n\n" + CLEAN, "line 1, has 2 fields.*skip_rows=", {"skip_rows": 1}),
        ("Sales, May, 2024\n" + CLEAN, "line 1, has spaces.*skip_rows=", {"skip_rows": 1}),
        ("Sales\n" + CLEAN, "line 1, has one column.*skip_rows=", {"skip_rows": 1}),
        ("Sales,,\n" + CLEAN, "column 2 has no name.*skip_rows=", {"skip_rows": 1}),
        (
            CLEAN.replace("amount", "id"),
            "two columns are named 'id'; pass names= with skip_rows=1",
            {"skip_rows": 1, "names": ["id", "city", "amount"]},
        ),
        (CLEAN.encode("utf-16"), "line 1.*encoding=", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-be"), "line 1.*encoding=", {"encoding": "utf-16-be"}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, complaint, options):
    for on_error in ("raise", "skip"):
        with pytest.raises(ValueError, match=rf"in\.csv.*{complaint}"):
            read(text, on_error=on_error)
    assert read(text, **options) == ROWS


PEOPLE = "name,age\nAnn,3\nBob,4\n"


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n3,4\n",
        "1,2\n",
        "1.5\n2.5\n",
        "Ann,3\nBob,4\n",
        "Ann,ann@example.org\nBob,bob@example.org\n",
        "Ann,1990\nBob,1985\n",
        "Ann;-1,5\nBob;2\nCy;3\n",
        "2024-01-01T10:00:00Z,start\n2024-01-02T10:00:00Z,stop\n",
    ],
)
def test_a_first_row_of_data_is_not_lost_as_the_header(read, text):
    with pytest.raises(ValueError, match=r"in\.csv, line 1, .*pass names=.*header=True"):
        read(text, on_error="skip")
    assert len(read(text, header=True)) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("above", "table"),
    [
        ("Details,Values\n", PEOPLE),
        ("person,facts\n", PEOPLE),
        (",Values\n", PEOPLE),
        ("Staff,2024\n\n", PEOPLE),
        ("Staff, May\n", "name,age\nAnn,3\n"),
        ("# Exported by HR, in May\n", PEOPLE),
        ("Staff,2024\n", "name,city\nAnn,Oslo\n"),
        ("Staff, May\n", "name,city\nAnn,Oslo\n"),
        ("Staff, May\n", "Name,City\nAnn,Oslo\n"),
        ("Staff,May\n", "name,city\nAnn,Oslo\n"),
        ("staff,may\n", "First Name,E-mail\nAnn,none\nBob,none\n"),
        ("Who,Where,What\n", "user_id,Country,Mood\nann,Norway,glad\n"),
        ("Staff list\n", "name\nAnn\nBob\n"),
        ("Exported by:,Ann\n", "Fruit,Taste\nApple,Sweet\n"),
        ("# made by hand\n", "fruit\napple\n"),
        ("Ages\n", "age\n3\n4\n"),
    ],
)
def test_a_title_as_wide_as_the_table_is_not_taken_for_its_header(read, above, table):
    with pytest.raises(ValueError, match=r"in\.csv, line 1, .*title.*skip_rows="):
        read(above + table, on_error="skip")
    assert read(above + table, skip_rows=1) == [row for _, row in as_python_reads(table)]


def test_a_heading_above_a_blank_line_is_not_taken_for_the_header(read):
    with pytest.raises(ValueError, match=r"looks like a title.*pass skip_rows=2"):
        read("Fruit report,Spring\n\nFruit,Taste\nApple,Sweet\n")
    for text in ("First name,City\n\nAnn,Oslo\nBob,Rome\n", "A b,C\n\nAnn,Oslo\n\nBob,Rome\n"):
        assert len(read(text)) == 2


def test_a_row_of_units_is_not_taken_for_data(read):
    text = PEOPLE.replace("\n", "\n,years\n", 1)
    with pytest.raises(ValueError, match=r"line 2, looks like a row of units.*skip_rows=2"):
        read(text)
    assert read(text, skip_rows=2, names=["name", "age"]) == read(PEOPLE)
    assert read(text, header=True)[0] == {"name": "", "age": "years"}
    assert [row["age"] for row in read(text, on_error="skip", types={"age": int})] == [3, 4]


@pytest.mark.parametrize(
    "text",
    [
        "country,2023,2024\nNO,5.4,5.5\nSE,10,2000\n",
        "country,2024\nNO,5.5\n",
        "country,2024-01,2024-02\nNO,1,2\n",
        "country,1/22/20,1/23/20\nNO,1,2\n",
        ",0,1\n0,5,6\n1,7,8\n",
        "name,age\nAnn,NA\nBob,4\nCy,5\n",
        "name,age\nAnn,\nBob,4\nCy,5\n",
        "name,age\nAnn,unknown\nBob,4\nCy,5\n",
        "Name,Age\nAnn,#DIV/0!\nBob,4\nCy,5\n",
        "key,value\na,text\nb,4\nc,5\n",
        "Name,City\nAnn,Oslo\nBob,Rome\n",
        "Field,Kind\nname,title\ncity,text\n",
        "Name,Type\ncity,code\nx,y\n",
        "Word,Next\nname,the\nof,a\n",
        "word\nname\nthe\n",
        "Fruit:,Taste:\nApple,Sweet\nLime,Sour\n",
        "# fruit,taste\napple,sweet\nlime,sour\n",
        "1st,2nd\n1,2\n",
        'a,b\n"",""\n1,2\n',
    ],
)
def test_an_unusual_header_is_still_read(read, text):
    assert read(text) == [row for _, row in as_python_reads(text)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("table", "totals"),
    [
        (PEOPLE, "Total,7"),
        (PEOPLE, '\r\n"Grand total:", 7.00\r\n,\r\n\r\n'),
        ("id;city;net;note\n1;Oslo;1.200,5;a\n2;Rome;3;\n", ";Summe;1.203,5;\n"),
        ("name,age\n" + "Ann,3\n" * 50_000, "TOTAL,150000\n"),
        (PEOPLE, "Total (2 rows),7\n"),
        ("name,city,age\nAnn,Oslo,3\nBob,Rome,4\n", "All,-,7\n"),
    ],
    ids=range(6),
)
def test_a_row_of_totals_does_not_count_twice(read, table, totals, pack):
    text = pack((table + totals).encode())
    with pytest.raises(ValueError, match=r"in\.csv ends in a row .*totals='skip'.*totals='keep'"):
        read(text, on_error="skip")
    rows = read(table)
    assert read(text, totals="skip") == read(table, totals="skip") == rows
    assert read(text, totals="keep")[:-1] == rows


@pytest.mark.parametrize(
    "text",
    [
        "firm,staff\nShell,90\nTotal,100\n",
        "firm,city,staff\nShell,London,90\nTotal,Paris,90\n",
        "firm,staff\nTotal,100\n",
        "sex,count\nmen,1\nTotal,1\nmen,2\nTotal,4\n",
        "key,value\na,1\ntotal,1\n",
        "word,count\n" + "a,1\n" * 20_000 + "sum,5\n",
        'n,note\n1,a\n2,"b\nTotal,3"\n',
        "film,out\nAlien,1979-05-25\nTotal Recall,1990-06-01\n",
        "word,count\na,0\nb,0\nall,0\n",
    ],
    ids=range(9),
)
def test_data_with_the_name_of_a_total_is_still_read(read, text):
    assert read(text) == [row for _, row in as_python_reads(text)]


def test_a_time_keeps_its_nanoseconds(read):
    text, types = "at\n2024-02-01T03:04:05.1234567{}+01:00\n", {"at": datetime.datetime}
    [row] = read(text.format(""), types=types)
    assert (row["at"].microsecond, row["at"].nanosecond) == (123456, 700)
    with pytest.raises(ValueError, match="which is no datetime"):
        read(text.format("891"), types=types)


def test_a_header_is_trusted_if_an_option_names_its_columns(read):
    assert read("id,1\na,2\n", types={"1": int}) == [{"id": "a", "1": 2}]
    for options in ({"header": False}, {"header": True, "names": ["a"]}):
        with pytest.raises(ValueError, match="pass names="):
            treadle.csv("x", **options)


def test_only_the_header_may_have_spaces_after_its_delimiters(read):
    assert read("name, age\nAnn,3\n") == [{"name": "Ann", "age": "3"}]
    assert read('name, "city, town"\nAnn,Oslo\n') == [{"name": "Ann", "city, town": "Oslo"}]


@pytest.mark.parametrize("ending", ["", ",\n"], ids=["by Arrow", "by record"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [(kind, "1_0") for kind in (int, float, decimal.Decimal)]
    + [(int, text) for text in ("1.5", "1.2E+11", "12.000")],
)
def test_a_number_is_not_made_of_what_is_none(read, kind, text, ending):
    with pytest.raises(ValueError, match=f"line 3, has .* which is no {kind.__name__}"):
        read(f"x,y\n1,y\n{text},y\n{ending}", types={"x": kind})


def test_two_likely_delimiters_are_not_guessed_between(read):
    with pytest.raises(ValueError, match="pass delimiter="):
        read("a,b;c\n1,2;3\n")
    assert read("a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    assert read("price, net;n\n1,5;3\n2;4\n3;5\n")[0] == {"price, net": "1,5", "n": "3"}


def test_quotes_can_be_plain_text(read):
    rows = [{"a": '"Weird" Al', "b": '"1'}, {"a": "2", "b": '3"'}]
    for ending in ("", "\n\t"):
        assert read('a\tb\n"Weird" Al\t"1\n2\t3"' + ending, quoted=False) == rows


def test_a_bad_row_among_simple_ones(read):
    for bad, complaint in {'"5" pipe,1': "stray quote", "x,y": "repeats", "1,z": "no int"}.items():
        with pytest.raises(ValueError, match=f"line 4, .*{complaint}"):
            read(f'x,y\n"a ""b""",1\n\n{bad}\n', types={"y": int} if "z" in bad else None)


def test_small_shapes(read):
    assert read("") == read("\n\n") == read("a,b\n") == read("a,b") == []
    assert read('a\n1\n\n""\n') == [{"a": "1"}, {"a": ""}]
    assert read(",a\n0,x\n") == [{"": "0", "a": "x"}]
    assert read("1;2\n3;4\n", names=["a", "b"]) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    assert read(CLEAN, columns=["amount", "id"])[0] == {"amount": "1.5", "id": "007"}
    assert read(CLEAN, columns="id") == [{"id": "007"}, {"id": "2"}]


def test_another_encoding_is_named_or_handled_as_open_does(read):
    with pytest.raises(UnicodeDecodeError, match=r"in\.csv, line 2, is not utf-8; pass its encod"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("cp1252"), encoding="cp1252") == ROWS
    assert read(CLEAN.encode("cp1252"), errors="replace")[0]["city"] == "K\ufffdln, Rhein"
    assert read(CLEAN.encode("cp1252"), columns=["id"]) == [{"id": "007"}, {"id": "2"}]


@pytest.mark.parametrize("ending", ["", "\n,\n"], ids=["by Arrow", "by record"])
@pytest.mark.parametrize(
    ("kind", "texts", "values"),
    [
        (int, ["007", "-3", " 4", "9" * 30, ""], [7, -3, 4, int("9" * 30), None]),
        (float, ["0.1", "1e999", "-2", "1e-999"], [0.1, float("inf"), -2.0, 0.0]),
        (int, ["1.0", "-20.00", "3", "9" * 30 + ".0"], [1, -20, 3, int("9" * 30)]),
        (bool, ["TRUE", "false", "0"], [True, False, False]),
        (str, ["007", ""], ["007", ""]),
        (decimal.Decimal, ["1.10"], [decimal.Decimal("1.10")]),
        (datetime.date, ["2024-02-01"], [datetime.date(2024, 2, 1)]),
        (datetime.datetime, ["2024-02-01 03:04"], [datetime.datetime(2024, 2, 1, 3, 4)]),
    ],
)
def test_types(read, kind, texts, values, ending):
    text = "x,y\n" + "\n".join(f"{each},y" for each in texts) + ending
    assert repr([row["x"] for row in read(text, types={"x": kind})]) == repr(values)


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ("1,2,3", "has 3 fields, and there are 2 columns"),
        ("1", "has 1 fields"),
        ('1,"1,5"', "has '1,5' in column 'y', which is no float"),
        ('"5" pipe,1', "has a stray quote; if quotes are plain text here, pass quoted=False"),
        ('"a,"b,1', "has a stray quote"),
        ("\ufeffx,y", "repeats the header"),
        ("1,0x10", "has '0x10' in column 'y'"),
        ('"stray,1\n2,2\n"3,3', "has a stray quote, which joins it to line 200005"),
    ],
)
def test_a_bad_row_names_its_file_and_line_and_can_be_skipped(read, bad, complaint):
    text = 'x,y\n"two\nlines",1\n' + "1,2\n" * 199_999 + bad + "\n" + "1,2\n" * 5
    with pytest.raises(ValueError, match=rf"in\.csv, line 200003, {complaint}"):
        read(text, types={"y": float})
    job = read(text, job=True, on_error="skip", types={"y": float})
    assert len(job.result()) == 200_005
    assert job.status().failed_items == 1
    assert "line 200003" in str(next(job.errors()).exception)


def test_a_quote_that_never_closes_loses_no_row_in_silence(read):
    with pytest.raises(ValueError, match="line 3: a quote is not closed"):
        read('a,b\n1,2\n3,"4\n' + "5,6\n" * 500_000, on_error="skip")


def test_bad_options_are_named(read):
    for options in ({"columns": ["town"]}, {"types": {"town": int}}):
        with pytest.raises(ValueError, match=r"has no column 'town'; it has \['id', 'city'"):
            read(CLEAN, **options)
    for name, value in {"delimiter": "::", "skip_rows": -1, "names": "", "columns": []}.items():
        with pytest.raises(ValueError, match=name):
            treadle.csv("x", **{name: ["a", "a"] if name == "names" else value})
    with pytest.raises(ValueError, match="totals must be"):
        treadle.csv("x", totals=True)
    with pytest.raises(ValueError, match="type of 'a' must be one of"):
        treadle.csv("x", types={"a": list})


def test_each_file_has_its_own_header_and_a_retry_gets_a_fresh_row(client, folder):
    (folder / "a.csv").write_text("x,y\n1,2\n")
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"y;x\n3;4\n"))

    def take(row):
        return row.pop("x") * (1 // (treadle.current().attempt - 1))

    assert client.options(retries=1).map(take, treadle.csv(folder)).result() == ["1", "4"]


@pytest.fixture(scope="module")
def one_worker():
    with treadle.local(1) as client:
        yield client


@pytest.mark.parametrize(
    "meddle",
    [
        lambda row, kept: kept.append(row),
        lambda row, kept: kept.append(row["a"]),
        lambda row, kept: kept.append(row.values()),
        lambda row, kept: kept.append({row["a"]: None}),
        lambda row, kept: row.update(a=row.pop("a")),
        lambda row, kept: row.update(a=row["b"], c=1),
        lambda row, kept: row.update(a=row["b"]),
        lambda row, kept: row.clear(),
        lambda row, kept: hash(row["a"]),
    ],
)
def test_a_row_is_its_own_whatever_became_of_the_one_before(one_worker, folder, meddle):
    rows = [{"a": f"a{n:03}", "b": f"é{n}" if n % 7 == 0 else f"b{n:03}"} for n in range(300)]
    (folder / "in.csv").write_text("a,b\n" + "".join(f"{it['a']},{it['b']}\n" for it in rows))

    def look(row, kept=[]):  # noqa: B006
        seen = repr(row), {row["a"].encode().decode(): True}.get(row["a"]), repr(kept[-3:])
        meddle(row, kept)
        return seen

    assert one_worker.map(look, treadle.csv(folder / "in.csv")).result() == list(map(look, rows))
