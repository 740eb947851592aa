import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from journeyman.documents import SUFFIXES, Unreadable, html_markdown, pdf_pages, read
from journeyman.knowledge import Knowledge

OFFICE = "http://schemas.openxmlformats.org"
SCAN = " 600 0 0 780 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"


def pdf(*pages, trailer=""):
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        stream = f"BT /F 12 Tf 20 700 Td ({text.removesuffix(SCAN)}) Tj ET"
        stream += SCAN * text.endswith(SCAN)
        objects += [
            f"<</Type/Page/Parent 2 0 R{font}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{one}\nendobj\n" for n, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def zipped(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return data.getvalue()


def docx(*paragraphs):
    body = "".join(
        f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'
        for style, text in paragraphs
    )
    space = f'xmlns:w="{OFFICE}/wordprocessingml/2006/main"'
    return zipped(
        {"word/document.xml": f"<w:document {space}><w:body>{body}</w:body></w:document>"}
    )


def xlsx(merged="Z1:Z2", code="General", **cells):
    """Column C has the format `code`, and column D the built-in one for percentages."""
    rows = "".join(
        f'<row><c s="{"CD".find(at[0]) + 1}" r="{at}" t="{"str" if isinstance(v, str) else "n"}">'
        f"<v>{v}</v></c></row>"
        for at, v in cells.items()
    )
    formats = f"<numFmts><numFmt numFmtId='164' formatCode='{code}'/></numFmts>"
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in (0, 164, 9))
    rows += '<row><c r="XFD999998" s="0"/><c r="XFD999999" s="0"></c></row>'  # only formatted
    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
    kinds = f"{OFFICE}/officeDocument/2006/relationships"

    def link(kind, target):
        one = f'<Relationship Id="r" Type="{kinds}/{kind}" Target="{target}"/>'
        return f"<Relationships>{one}</Relationships>"

    sheets = '<sheets><sheet name="Stock" sheetId="1" r:id="r"/></sheets>'
    return zipped(
        {
            "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="{kinds}">{sheets}</workbook>',
            "xl/styles.xml": f"<styleSheet>{formats}<cellXfs>{styles}</cellXfs></styleSheet>",
            "xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/s.xml"),
            "xl/worksheets/s.xml": f"<worksheet><sheetData>{rows}</sheetData>{merges}</worksheet>",
        }
    )


def passages(data, suffix):
    data = data.encode() if isinstance(data, str) else data
    return [(one.text, *one.place.values()) for one in read(data, suffix)]


def test_markdown_keeps_its_headings():
    text = "---\ntitle: T\n---\nIntro\n# A\n## B\nb\n```\n# code\n```\n\nC\n--\nc\n# Only this\n"
    assert passages(text, ".md") == [
        ("title: T",),
        ("Intro",),
        ("b\n```\n# code\n```", "A > B"),
        ("c", "A > C"),
        ("Only this", "Only this"),
    ]


def test_html_keeps_what_a_reader_sees():
    page = "<nav>Menu</nav><h1>Café</h1><script>x</script><p hidden>No<p><a href=/a>10</a><sup>2"
    assert passages(page, ".html") == [("10^2^", "Café")]
    assert html_markdown(page) == "# Café\n\n[10](/a)^2^"
    russian = "<meta charset=windows-1251><p>Правила отпуска"
    assert passages(russian.encode("cp1251"), ".HTM") == [("Правила отпуска",)]
    assert html_markdown("<p>x" * 2000).count("x") == 2000


def test_links_are_made_absolute_within_a_limit():
    page = '<base href=/a/><a href=" b?x&amp;y">1</a> <img src=../c> <a href=//[>2</a> <a>3</a>'
    text = "[1](http://h/a/b?x&y) ![](http://h/c) [2](//[) 3"
    assert html_markdown(page, base="http://h/z") == text
    with pytest.raises(Unreadable, match="long links"):
        html_markdown("<a href=x>x</a>" * 6000, base=f"http://h/{'a' * 2000}/")


def test_a_cell_that_spans_rows_moves_no_other_to_a_wrong_column():
    page = (
        "<table><tr><th>team<th>name<th>floor<tr><td rowspan=2>Sales<td>Bo<td rowspan=3>4"
        "<tr><td>Li<tr><td colspan=2 rowspan=2>Empty<tr><td>5<tr><td>IT<td>Al<td>6</table>"
    )
    assert [line.replace(" ", "") for line in html_markdown(page).splitlines()[2:]] == [
        "|Sales|Bo|4|",
        "|Sales|Li|4|",
        "|Empty||4|",
        "|Empty||5|",
        "|IT|Al|6|",
    ]


@pytest.mark.parametrize(
    "page",
    [
        "<table><tr><td colspan=²>x</table><ol start=½><li>x",
        f"<ol start={'9' * 4000}>" + "<li>x" * 100,
        "<blockquote>" * 200 + "x<br>" * 1000,
    ],
    ids=["odd numbers", "a long number", "deep quotes"],
)
def test_odd_markup_keeps_its_text_and_does_not_swell(page):
    text = html_markdown(page)
    assert text.count("x") == page.count("x")
    assert len(text) < 6 * len(page)


async def test_scanned_pages_among_others_are_named_each_time(tmp_path):
    data = pdf("The plan", SCAN, "", f"Exhibit 4{SCAN}")
    assert ["picture" in page for page in pdf_pages(data)] == [False, True, False, True]
    (tmp_path / "plan.pdf").write_bytes(data)
    knowledge = Knowledge()
    for _ in range(2):
        report = await knowledge.add(tmp_path)
        assert report.incomplete == {"plan.pdf": "it has pictures for pages (2, 4); run OCR on it"}
    assert [item.text for item in await knowledge.index.items()] == ["The plan", "Exhibit 4"]


def test_a_pdf_keeps_its_page_numbers_in_any_thread():
    data = pdf("One", "", "Three")
    assert passages(data, ".pdf") == [("One", 1), ("Three", 3)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pdf_pages, [data] * 50)) == [["One", "", "Three"]] * 50


def test_word_keeps_its_headings():
    data = docx(("Heading1", "Leave"), ("Heading2", "Sick"), ("Normal", "Call by 9."))
    assert passages(data, ".docx") == [("Call by 9.", "Leave > Sick")]


def test_a_workbook_keeps_its_sheets_and_rows():
    data = xlsx(B2="Tools", B4="item", C4="count", B5="saw", C5=12, B7="glue", C7=0.1 + 0.2)
    assert passages(data, ".xlsx") == [
        ("Tools", "Stock", 2),
        ("item: saw\ncount: 12", "Stock", 5),
        ("item: glue\ncount: 0.3", "Stock", 7),
    ]


@pytest.mark.parametrize(
    ("code", "shown"), [("0.0%;[Red]-0.0%", "7%"), ('0.00"%"', "0.07"), (r"0.00\%", "0.07")]
)
def test_a_percentage_reads_as_one(code, shown):
    data = xlsx(code=code, B1="price", C1="tax", D1="off", B2=0.5, C2=0.07, D2=0.155)
    assert passages(data, ".xlsx") == [(f"price: 0.5\ntax: {shown}\noff: 15.5%", "Stock", 2)]


def test_a_merged_cell_belongs_to_each_of_its_rows():
    data = xlsx("A2:A3", A1="team", B1="name", A2="Sales", B2="Bo", B3="Li")
    assert passages(data, ".xlsx")[-1] == ("team: Sales\nname: Li", "Stock", 3)


@pytest.mark.parametrize(
    "saved",
    [
        b'name,price\nRen\xc3\xa9e,"1,5"\n',
        "name;price\r\nRenée;1,5\r\n;\r\n".encode("cp1252"),
        "name\tprice\rRenée\t1,5".encode("utf-16"),
        "sep=|\nname | price \nRene\u0301e\xa0| 1,5".encode("utf-8-sig"),
        b'```csv\nname, price,\n\x1b[32mRen\xc3\xa9e\x1b[0m, "1,5",\n```\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved):
    assert passages(saved, ".csv") == [("name: Renée\nprice: 1,5", 2)]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("Exported,today\na,b,c\nx,y,z", "a: x\nb: y\nc: z"),
        ("saw,12\nglue,3", "glue\n3"),
        ("saw,12%\nglue,3%", "glue\n3%"),
        ("item,2023,2024\nsaw,1,7", "item: saw\n2023: 1\n2024: 7"),
        (",b,b\nx,y,z", "x\nb: y\nb (2): z"),
        ("a,b\nx,y\nx,y\nx,y,extra", "a: x\nb: y\nextra"),
    ],
)
def test_cells_get_only_their_own_columns_names(text, last):
    assert passages(text, ".csv")[-1][0] == last


@pytest.mark.parametrize("form", ["[%s,\n%s]", "%s\n\n%s\n", '{"items": [%s, %s]}'])
def test_records_keep_their_ids(form):
    text = form % ('{"_id": "k7", "title": "Saw", "text": "Sharp."}', '{"a": {"b": [1, true]}}')
    assert passages(text, ".json") == [("Sharp.\n_id: k7", "k7", "Saw"), ("a.b: 1\na.b: true", "2")]


def test_a_long_table_repeats_its_head():
    head = "| item | price |\n| --- | --- |\n"
    found = passages(head + "".join(f"| thing {n} | {n} |\n" for n in range(200)), ".md")
    assert len(found) > 3
    assert all(text.startswith(head + "| thing") and text.endswith("|") for (text,) in found)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text("ab中。. \n", min_size=1, max_size=8), st.integers(1, 400))))
def test_cutting_loses_no_text_and_bounds_each_passage(runs):
    text = "".join(run * count for run, count in runs)
    found = [text for (text,) in passages(text, ".txt")]
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(0 < len(one) <= 1000 for one in found)


LOCKED = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>"


@pytest.mark.parametrize(
    ("suffix", "make", "cause"),
    [
        (".pdf", lambda: pdf("x")[:40], "damaged"),
        (".pdf", lambda: pdf("x", trailer=LOCKED), "encrypted"),
        (".pdf", lambda: pdf("", SCAN), "scanned"),
        (".docx", lambda: docx(("Normal", "x"))[:-30], "damaged"),
        (".docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        (".docx", lambda: zipped({"word/document.xml": bytes(61 << 20)}), "unpacks to more"),
        (".xlsx", lambda: xlsx(A1="a", XFD1048576="z"), "spans more"),
        (".csv", lambda: b'a,b\n1,2\n"3,4\n5,6\n', "quote in row 3"),
        (".csv", lambda: b"1\n" * 250_002, "more than 250,000"),
        (".jsonl", lambda: b'{"a": 1}\n{"a": 2,}\n', "line 2"),
        (".json", lambda: b"[" * 100_000, "nested"),
        (".html", lambda: b"<div>" * 5000, "nested"),
        (".html", lambda: b"<table><tr>" + b"<td colspan=1000>x" * 2000, "merged cells"),
        (".html", lambda: b"<table><tr><td colspan=999 rowspan=999>" + b"<tr>" * 999, "merged"),
        (".txt", lambda: "Правила отпуска для сотрудников".encode("cp1251"), "save it as UTF-8"),
        (".md", lambda: bytes(range(256)) * 9, "not text"),
    ],
)
def test_an_unreadable_file_says_why(suffix, make, cause):
    with pytest.raises(Unreadable, match=cause):
        read(make(), suffix)


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(SUFFIXES)),
    st.binary() | st.text('ab1,;"\n\r#|-<>{}[]:`').map(str.encode),
)
def test_any_bytes_give_passages_or_a_reason(suffix, data):
    try:
        assert all(section.text.strip() for section in read(data, suffix))
    except Unreadable as error:
        assert str(error).startswith("it")
        assert "damaged" not in str(error) or suffix in (".pdf", ".docx", ".xlsx", ".xlsm")
