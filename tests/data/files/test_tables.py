import gzip
import io
import re
import struct
import tracemalloc
import zipfile
from contextlib import nullcontext

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.worksheet.formula import ArrayFormula

import kcef_graph as kg
from kcef_graph._common.errors import DataError, DataWarning
from kcef_graph._data import limits
from kcef_graph._data.files.tables import read_table
from kcef_graph._data.files.writing import write_table
from kcef_graph._data.infer import infer_schema

pytestmark = pytest.mark.filterwarnings("error::kcef_graph.DataWarning")

HEADER = "site,dose,n\n"
BODY = "São Paulo,-1.5,1200\nNice,,7\nNice,2.25,31\n"
CLEAN = HEADER + BODY
EXPECTED = pd.DataFrame(
    {"site": ["São Paulo", "Nice", "Nice"], "dose": [-1.5, np.nan, 2.25], "n": [1200, 7, 31]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u202f200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "separator hint": "sep=;\n" + EUROPEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Trial, phase 2\n\n" + CLEAN,
    "padded title": "Trial,,\nExported,today,\n,,\n" + CLEAN,
    "empty rows": HEADER + "\n,,\n" + BODY + ",,\n \n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "trailing separator": HEADER + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("7\n", "7\n" + HEADER),
    "spaces": CLEAN.replace("Nice", ' "Nice"').replace(",", " , "),
    "no-break space": CLEAN.replace("o P", "o\xa0P"),
    "split accent": CLEAN.replace("ã", "a\u0303"),
    "typographic minus": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-1.5", "(1.5)"),
    "trailing minus": CLEAN.replace("-1.5", "1.5-"),
    "currency and brackets": CLEAN.replace("-1.5", "$(1.5)").replace("2.25", "$2.25"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("7\n", "7\r\n"),
    "full-width digits": CLEAN.replace("-1.5", "－１．５"),
    "currency": CLEAN.replace("-1.5", "-$1.5").replace("2.25", "$2.25"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "-", ".", "NULL")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")},
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return read


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_variants_read_as_the_clean_file(read, content):
    pd.testing.assert_frame_equal(read(content), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "cp1252"),
        (HEADER + ",mg,-\n" + BODY.replace(",,", ",0,"), "Line 2.*units"),
        (HEADER + ",mg,\n" + BODY, "Line 2.*units"),
        (HEADER + "-,-,-\n" + BODY, "Line 2.*units"),
        (HEADER + ",[-],–\n" + BODY, "Line 2.*units"),
        (CLEAN + "Total,0.75,1238\n", "Line 5 is a total"),
        (CLEAN + "Total (n=3),0.75,1238\nMean,0.38,412.7\n", "Line [56] is a total"),
        (HEADER + "Total,0.75,1238\n" + BODY, "Line 2 is a total"),
        (CLEAN + "\nSource: trial,,\n", "line 6: Source"),
        (f"```csv\n{CLEAN}```\n", "notes"),
        (CLEAN.replace("-1.5", "-1.5%").replace("2.25", "2.25%"), "percentages"),
    ],
)
def test_judgements_come_with_a_warning(read, content, message):
    with pytest.warns(DataWarning, match=message):
        frame = read(content)
    pd.testing.assert_frame_equal(frame.fillna(0), EXPECTED.fillna(0))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.234;1\n2.500;2\n", "'1.234' on line 2.*1.234 or 1234"),
        ('a,b\n"1,234",1\n7,2\n', "'1,234' on line 2"),
        ("a;b\n1.5;1\n2,5;2\n", "mixes decimal points.*line 3"),
        (CLEAN + "Nice,1,5,3\n", "Line 5 has 4 cells"),
        (CLEAN + "Nice,1", "Line 5 has 2 cells"),
        (CLEAN + 'Nice,1,"2\nNice,1,2\n', "Line 5.*quotation"),
        (CLEAN.replace("7", "7\0"), "Line 3 holds a NUL"),
        (bytes(range(256)), "not valid utf-8"),
        (BODY, "column names"),
        ("a,a\n1,2\n", "'a' twice"),
        ("", "empty"),
        ('[{"a": 1}]', "JSON"),
        (b"$FL2@(#) SPSS DATA FILE", "SPSS.*read_spss"),
        ("% iris\n\n@RELATION iris\n@attribute a real\n", "ARFF.*loadarff"),
        (gzip.compress(CLEAN.encode()), "compressed"),
        (b"<stata_dta>cut", "not readable Stata"),
        (b"PK\x03\x04cut", "xlsx"),
        (b"PAR1\x15cut", "Parquet"),
        (workbook([["a", "b"], [1, "=A2"]]), "Row 2 has a formula"),
        (workbook([["a", "b"], [1, 2], ["=A2", "=B2"]]), "Row 3 has a formula"),
        (workbook([["a", "b", "=A1"], [1, 2, "=B2"]]), "Row 1 has a formula"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_files_name_the_file_and_cause(read, content, message):
    with pytest.raises(DataError, match=f"t.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1,5\n2\n3,25\n", {"x": [1.5, 2, 3.25]}),
        ("x\nNew York\nSan Jose\n", {"x": ["New York", "San Jose"]}),
        ("x  y\n1.5   2\n 3.5 4\n", {"x": [1.5, 3.5], "y": [2, 4]}),
        (",x\n0,1.234\n1,2.345\n", {"Unnamed: 0": [0, 1], "x": [1.234, 2.345]}),
        ('x,y\n$55,"$15,339"\n0,$7\n', {"x": [55, 0], "y": [15339, 7]}),
        ("x\n$55\n7\n", {"x": ["$55", "7"]}),
        ('x,y\r\n"a\r\nb",1\r\n', {"x": ["a\nb"], "y": [1]}),
        ("x\n(1)\n(2)\n", {"x": ["(1)", "(2)"]}),
        ("x\n0\n18-\n30-\n", {"x": ["0", "18-", "30-"]}),
        ("x,y\n(1),(1.5)\n2,(2.5)\n", {"x": [-1, 2], "y": [-1.5, -2.5]}),
        ("x\n1\n2-\n3\n", {"x": ["1", "2-", "3"]}),
        ("x\n2-\n1\n3\n4\n5\n6\n", {"x": [-2, 1, 3, 4, 5, 6]}),
        ("x\n10 mg\n20 mg\n", {"x": ["10 mg", "20 mg"]}),
        ("x,y\nR$ 5,₩7\n-R$ 6,₩8\n", {"x": [5, -6], "y": [7, 8]}),
        ("1st,2nd\n1,2\n", {"1st": [1], "2nd": [2]}),
        ("a,,c\nx,u,S\ny,u,L\n", {"a": ["x", "y"], "Unnamed: 1": ["u", "u"], "c": ["S", "L"]}),
        ("# run 4\n# x y\n1.5 2\n2.5 3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        (f"# x,y\n{1.5:.18e},{2:.18e}\n", {"x": [1.5], "y": [2]}),
        ("# of cars,y\n1,2\n", {"# of cars": [1], "y": [2]}),
        ("0,1\n1.5,2\n", {"0": [1.5], "1": [2]}),
        ("a,b\nNone,TRUE\n-,false\n", {"a": ["None", "-"], "b": [True, False]}),
        ("zip,b\n01234,'tis\n98765,10²\n", {"zip": ["01234", "98765"], "b": ["'tis", "10²"]}),
    ],
)
def test_small_shapes(read, content, expected):
    assert read(content).to_dict("list") == expected


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["AÇÃO", "NÃO"], "cp1252"),
        (["Zürich", "Genève"], "cp1252"),
        (["café", "tea"], "cp1252"),
        (["Århus", "Odense"], "cp1252"),
        (["Москва", "Казань"], "cp1251"),
        (["北京a区", "上海b区"], "gb18030"),
        (["北京", "上海"], "gb18030"),
        (["東京", "大阪"], "cp932"),
        (["서울", "부산"], "cp949"),
        (["AÇÃO", "été"], "utf-8"),
        (["да", "α", "→"], "utf-8"),
        (["北京", "é"], "utf-8"),
        (["≥5", "≤2", "±"], "utf-8"),
    ],
)
def test_labels_unlike_prose_keep_their_characters(read, labels, encoding, rows):
    text = "site,dose\n" + "".join(f"{label},1.5\n" for label in labels * rows)
    with nullcontext() if encoding == "utf-8" else pytest.warns(DataWarning, match=encoding):
        assert list(read(text.encode(encoding))["site"]) == labels * rows


def test_a_named_encoding_is_used_and_remembered(tmp_path):
    table = pd.DataFrame({"city": ["Łódź", "Plzeň", "Plzeň"] * 7})
    table.to_csv(polish := tmp_path / "polish.csv", index=False, encoding="cp1250")
    table.to_csv(unicode := tmp_path / "unicode.csv", index=False)
    table.to_csv(latin := tmp_path / "latin.csv", index=False, encoding="iso8859-2")
    kg.fit(polish, encoding="cp1250").save(tmp_path / "m.kcef")
    model = kg.load(tmp_path / "m.kcef")
    for path, encoding in ((polish, None), (unicode, None), (latin, "iso8859-2")):
        assert model.impute(path, encoding=encoding)["city"].tolist() == table["city"].tolist()
        refitted = model.refit(path, encoding=encoding)
        np.testing.assert_allclose(refitted.logpdf(table), model.logpdf(table))
    assert set(kg.synthesize(polish, encoding="cp1250")["city"]) == {"Łódź", "Plzeň"}
    for encoding, message in (("utf-8", "Line 2 is not valid utf-8"), ("x", "no text encoding")):
        with pytest.raises(DataError, match=f"polish.csv: .*{message}"):
            kg.fit(polish, encoding=encoding)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("c,x\nNA,1\nZA,\n", ["NA", "ZA"]),
        ("c,x\nNA,1\nEMEA,2\n,3\n", ["NA", "EMEA", "gap"]),
        ("c,x\nNA,1\nZA,NA\n", ["gap", "ZA"]),
        ("c,x\nNA,1\nGhana,\n", ["gap", "Ghana"]),
        ("c,x\nNA,1\nNO,\n", ["gap", "NO"]),
        ('"c","x"\nNA,1\n"NY",2\n', ["gap", "NY"]),
        ('"c","x"\n"NA",NA\n"ZA",2\nNA,3\n', ["NA", "ZA", "gap"]),
    ],
)
def test_na_is_a_code_unless_the_file_writes_its_gaps_so(read, content, expected):
    assert read(content)["c"].fillna("gap").tolist() == expected


def test_na_among_codes_in_a_file_with_no_gap_is_kept_with_a_warning(read):
    with pytest.warns(DataWarning, match="na_values={'c': 'NA'}"):
        assert read("c,x\nNA,1\nZA,2\n")["c"].tolist() == ["NA", "ZA"]


@pytest.mark.parametrize("cell", ["1234567890123456789", "+442079460001", "00420"])
def test_digits_that_a_float_would_change_stay_text(read, cell):
    assert read(f"a,x\n{cell},1\n,2\n")["a"][0] == cell


def test_a_file_is_read_by_the_labels_that_a_model_knows(tmp_path):
    (path := tmp_path / "t.csv").write_text("version,x\n" + "1.1,1\n1.10,2\n" * 5)
    model = kg.fit(path, columns={"version": kg.Categorical()})
    assert set(model.sample(50, rng=0)["version"]) == {"1.1", "1.10"}
    path.write_text("version,x,other\n1.10,,2.50\n1.10,2,2.5\n")
    filled = model.impute(path, rng=0)
    assert filled[["version", "other"]].to_numpy().tolist() == [["1.10", "2.50"], ["1.10", "2.5"]]


@pytest.mark.parametrize("cell", ["{} kg", "{}°C", "{} kg/m²", "{} years"])
def test_a_unit_in_every_cell_is_removed(read, cell):
    with pytest.warns(DataWarning, match="without their unit"):
        frame = read("\n".join(["x", "0", *map(cell.format, range(50, 70))]))
    assert list(frame["x"]) == [0, *range(50, 70)]


def test_other_units_are_named(read):
    cells = [f"{n} kg" for n in range(50, 70)]
    with pytest.warns(DataWarning, match="without their unit"):
        frame = read("\n".join(["x", *cells, "120 lb"]))
    with pytest.raises(DataError, match="'120 lb'"):
        infer_schema(frame)
    for others in (["55"], [f"{n} lb" for n in range(20)]):
        with pytest.warns(DataWarning, match="mixes units, as in '69 kg'"):
            assert list(read("\n".join(["x", *cells, *others]))["x"]) == cells + others


@pytest.mark.parametrize("label", ["", "All", "合计"])
def test_a_total_is_known_by_its_sums(read, label):
    text = "site,a,b\n" + "".join(f"s,{n},{n * n}\n" for n in range(1, 9))
    with pytest.warns(DataWarning, match="Line 10 is a total"):
        assert len(read(f"{text}{label},36,204\n")) == 8
    assert len(read(f"{text}{label},35,200\n")) == 9
    with pytest.warns(DataWarning, match="Line 10 is labelled 'Subtotal'.*kept"):
        assert len(read(f"{text}Subtotal,15,113\n")) == 9


def test_labels_that_differ_in_case_are_named_unless_declared(read):
    frame = read("sex\n" + "Male\nmale\nFemale\n" * 3)
    with pytest.warns(DataWarning, match="'Male' and 'male'"):
        infer_schema(frame)
    assert len(infer_schema(frame, None, {"sex": kg.Categorical()})["sex"].levels) == 3


def test_parquet_gives_a_named_index_as_a_column(read):
    pd.testing.assert_frame_equal(read(EXPECTED.set_index("site").to_parquet()), EXPECTED)


@pytest.mark.parametrize("version", [114, 118])
def test_stata(read, version):
    frame = pd.DataFrame({"sex": [1, 2], "age": [31, 99], "note": ["a", ""], "x": [0.1, np.nan]})
    labels = {"sex": {1: "male", 2: "female"}, "age": {99: "refused"}}
    frame.to_stata(stream := io.BytesIO(), write_index=False, version=version, value_labels=labels)
    found = read(stream.getvalue(), "t.dta")
    assert found.iloc[0].tolist() == ["male", 31, "a", 0.1]
    assert found.iloc[1].isna().tolist() == [False, False, True, True]
    assert (found["sex"].cat.ordered, found["age"].dtype) == (False, object)


def test_sas_transport(read):
    def card(kind, digits="0" * 30):
        return f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{digits}  "

    date = "01JAN20:00:00:00"
    cards = [card("LIBRARY"), f"{'SAS     SAS     SASLIB':64}{date}", date]
    cards += [card("MEMBER", "000000000000000001600000000140"), card("DSCRPTR")]
    cards += [f"{'SAS     T       SASDATA':64}{date}", date, card("NAMESTR", f"{1:010}{0:020}")]
    column = struct.pack(">4h8s", 1, 0, 8, 1, b"x       ").ljust(160, b"\0")
    # IBM's floating-point forms of 1, 0, 2.5 and a missing value.
    cells = b"".join(start.ljust(8, b"\0") for start in (b"\x41\x10", b"", b"\x41\x28", b"."))
    head = "".join(line.ljust(80) for line in cards).encode()
    found = read(head + column + card("OBS").encode() + cells.ljust(80), "t.xpt")
    np.testing.assert_array_equal(found["x"], [1, 0, 2.5, np.nan])


def test_a_wide_file_is_refused_at_its_header_unless_columns_are_named(tmp_path):
    names = [f"c{k}" for k in range(limits.MAX_COLUMNS + 10)]
    lines = [names, *([label] * len(names) for label in "ab" * 7)]
    (path := tmp_path / "t.csv").write_text(text := "".join(",".join(c) + "\n" for c in lines))
    assert kg.fit(path, "c3 -> c2005").columns == ("c3", "c2005")
    path.write_text(text + "a ragged line,that is never reached\n")
    for call in (kg.fit, kg.learn_graph):
        with pytest.raises(DataError, match="2,010 columns"):
            call(path)


def test_a_coloured_cell_far_from_the_table_costs_little_memory(read):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active["XFD2000"].fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
    book.save(stream := io.BytesIO())
    tracemalloc.start()
    try:
        assert read(stream.getvalue(), "t.xlsx").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_remark_far_from_the_table_adds_one_column(read):
    frame = read(workbook([["x", "y"], [1, 2], {1: 3, 2: 4, 16384: "check"}]), "t.xlsx")
    assert list(frame) == ["x", "y", "Unnamed: 100"]


def test_a_stray_word_among_decimal_commas_is_the_one_reported(read):
    frame = read("x;y\n1,5;a\n2,5;a\noops;b\n3,5;b\n4;a\n")
    assert infer_schema(frame, ["y"]).names == ("y",)
    with pytest.raises(DataError, match="'oops' in row 2"):
        infer_schema(frame)


def test_workbook_with_a_title_and_a_cover_sheet(read):
    rows = [["Trial"], [], [None, "x", "y"], [None, 1.234, "1,5"], [None, 2.345, "2,5"]]
    with pytest.warns(DataWarning, match="largest sheet"):
        frame = read(workbook([["Read me"]], rows), "t.xlsx")
    assert frame.to_dict("list") == {"x": [1.234, 2.345], "y": [1.5, 2.5]}


@pytest.mark.parametrize("formula", ["=A3*2", ArrayFormula("B3", "=A3*2")], ids=["plain", "array"])
def test_a_formula_is_read_as_its_stored_result(read, formula):
    source = zipfile.ZipFile(io.BytesIO(workbook([["a", "b"], [1, 2], [3, formula]])))
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as saved:
        for name in source.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>6</v>", source.read(name)))
    assert read(stream.getvalue(), "t.xlsx").to_dict("list") == {"a": [1, 3], "b": [2, 6]}


def test_gzip_and_the_size_limit(read, monkeypatch, tmp_path):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "t.csv.gz"), EXPECTED)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 200)
    with pytest.raises(DataError, match="over the limit"):
        read(gzip.compress(CLEAN.encode() * 20), "t.csv.gz")
    with pytest.raises(DataError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_floats_and_names_round_trip(tmp_path, suffix):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(700, 2)) * 10.0 ** rng.integers(-200, 200, (700, 2))
    values[3] = np.nan
    write_table(pd.DataFrame({7: values[:, 0], ("a", 1): values[:, 1]}), tmp_path / f"t{suffix}")
    frame = read_table(tmp_path / f"t{suffix}")
    assert list(frame.columns) == ["7", "('a', 1)"]
    np.testing.assert_array_equal(frame, values)


@pytest.mark.parametrize(
    "labels",
    [
        ["=1+1", "@a", "-x", "+", "'=b", "NA", "", " a ", 'say "hi"', "two\nlines"],
        ["1.1", "1.10", "01", "1,5", "5%", "None", "-1"],
        ["true", "TRUE"],
        ["a;b", "c;d", "e;f"],
        ["None", "-"],
    ],
)
def test_labels_round_trip(tmp_path, labels):
    write_table(pd.DataFrame({"=x": labels}), tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"=x": labels}


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n", "\v", "\f", "\x1e", "\x85", "\u2028"])
@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
@pytest.mark.parametrize("place", ["name", "label"])
def test_a_line_end_stays_inside_its_cell(tmp_path, end, suffix, separator, place):
    text = f"a{end}=1+1"
    name, label = (text, "a") if place == "name" else ("note", text)
    frame = pd.DataFrame({name: [label, "b"], "x": [0.1, np.nan]})
    write_table(frame, path := tmp_path / f"t{suffix}")
    assert f'"{text}"'.encode() in path.read_bytes()
    pd.testing.assert_frame_equal(pd.read_csv(path, sep=separator), frame)
    pd.testing.assert_frame_equal(read_table(path), frame)


def test_streams_get_csv_with_no_live_formula():
    write_table(pd.DataFrame({"a": ["=1+1", None], "b": [-1.5, 2]}), stream := io.StringIO())
    assert stream.getvalue() == "a,b\n'=1+1,-1.5\n,2.0\n"


def test_parquet_takes_interval_and_mixed_labels(tmp_path):
    write_table(
        pd.DataFrame({"a": pd.cut([1, 2], [0, 1, 2]), "b": [1, "x"]}), tmp_path / "t.parquet"
    )
    frame = read_table(tmp_path / "t.parquet")
    assert frame.to_dict("list") == {"a": ["(0, 1]", "(1, 2]"], "b": ["1", "x"]}


def test_unknown_output_format(tmp_path):
    with pytest.raises(DataError, match=r"\.parquet"):
        write_table(EXPECTED, tmp_path / "t.doc")
