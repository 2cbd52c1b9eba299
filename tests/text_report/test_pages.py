"""Pages in plain text, ALTO, PAGE and hOCR, as single files and in directories."""

import json
import re
import shutil

import jiwer
import pytest

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.io import load_transcripts
from tests.text_report.record_pages import COLUMNS, DIRECTORY, OUTPUT_NAMES


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write_files


@pytest.fixture
def read_page(write_files):
    def read_page(content, name="page.xml"):
        write_files({name: content})
        return load_transcripts(name, name).preds[0]

    return read_page


@pytest.mark.parametrize("name", OUTPUT_NAMES.values())
def test_every_output_of_tesseract_gives_the_same_result(write_files, tmp_path, capsys, name):
    target = " ".join(" ".join(COLUMNS).split())
    pred = " ".join((DIRECTORY / "page1.txt").read_text("utf-8").split())
    for directory, file_name in (("ref", "page1.gt.txt"), ("hyp", name)):
        write_files({f"{directory}/{file_name}": (DIRECTORY / file_name).read_bytes()})
    for paths in (("ref", "hyp"), ("ref/page1.gt.txt", f"hyp/{name}")):
        assert load_transcripts(*paths, format="text") == ([pred], [target], ["page1"])
    assert main(["text", "ref", "hyp", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["wer"] == jiwer.wer(target, pred) > 0
    assert result["cer"] == jiwer.cer(target, pred)


def format_alto(layout, order=""):
    """Wrap `layout`, in which `[a]` is a line with the word "a", in an ALTO file."""
    layout = re.sub(r"\[(\w+)]", r'<TextLine ID="L\1"><String CONTENT="\1"/></TextLine>', layout)
    return (
        f'<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#">{order}'
        f"<Layout><Page><PrintSpace>{layout}</PrintSpace></Page></Layout></alto>"
    )


def format_page(content):
    """Wrap `content`, in which `[a]` is the <TextEquiv> of "a", in a PAGE file."""
    content = re.sub(r"\[([^]]*)]", r"<TextEquiv><Unicode>\1</Unicode></TextEquiv>", content)
    content = re.sub(r"<(/?)", r"<\1pc:", content)
    return f'<pc:PcGts xmlns:pc="urn:page"><pc:Page>{content}</pc:Page></pc:PcGts>'


def test_alto_follows_its_reading_order(read_page):
    order = """<ReadingOrder><OrderedGroup><ElementRef REF="B3 gone"/>
        <UnorderedGroup><ElementRef REF="Lb"/><ElementRef REF="B1"/></UnorderedGroup>
        <ElementRef REF="B3"/></OrderedGroup></ReadingOrder>"""
    layout = """<TextBlock ID="B0" IDNEXT="B1">[e]</TextBlock><TextBlock ID="B1">[c][b][d]
        </TextBlock><ComposedBlock ID="B3"><TextBlock>[a]</TextBlock></ComposedBlock>"""
    assert read_page(format_alto(layout, order)) == "a b c d e"


def test_alto_follows_its_links(read_page):
    layout = """<TextBlock>[a]</TextBlock><TextBlock ID="D" IDNEXT="next-page">[d]</TextBlock>
        <ComposedBlock ID="B" IDNEXT="C"><TextBlock>[b]</TextBlock></ComposedBlock>
        <TextBlock>[e]</TextBlock><TextBlock ID="C" IDNEXT="D">[c]</TextBlock>"""
    assert read_page(format_alto(layout)) == "a b c d e"


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ('"ex" SUBS_TYPE="HypPart1" SUBS_CONTENT="exit"/><HYP CONTENT="-"/>', "ex- it"),
        ('"ex" SUBS_TYPE="HypPart1" SUBS_CONTENT="exit"/>', "ex- it"),
        ('"ex-"/><HYP CONTENT="-"/>', "ex- it"),
        ('"ex"/><HYP CONTENT="173"/>', "ex- it"),
        ('"ex"/><HYP CONTENT="¬"/>', "ex¬ it"),
        ('"ex" SUBS_TYPE="Abbreviation" SUBS_CONTENT="example"/>', "ex it"),
    ],
)
def test_alto_is_read_as_printed(read_page, end, expected):
    second = '<String CONTENT="it" SUBS_CONTENT="exit"><ALTERNATIVE>if</ALTERNATIVE></String>'
    lines = f"<TextLine><String CONTENT={end}</TextLine><TextLine>{second}</TextLine><TextLine/>"
    assert read_page(format_alto(f"<TextBlock>{lines}</TextBlock>")) == expected


def test_page_follows_nested_groups_and_keeps_other_regions(read_page):
    content = """<ReadingOrder><OrderedGroup><Labels/>
          <RegionRefIndexed index="10" regionRef="e"/>
          <UnorderedGroupIndexed index="2"><RegionRef regionRef="c"/><RegionRef regionRef="gone"/>
            <OrderedGroup><RegionRefIndexed index="0" regionRef="d"/></OrderedGroup>
          </UnorderedGroupIndexed>
          <OrderedGroupIndexed index="1" regionRef="table">
            <RegionRefIndexed index="1" regionRef="b"/><RegionRefIndexed index="0" regionRef="a"/>
          </OrderedGroupIndexed>
        </OrderedGroup></ReadingOrder>
        <TextRegion id="f">[f]</TextRegion><TextRegion id="e">[e]</TextRegion>
        <TextRegion id="d">[d]</TextRegion><ImageRegion id="image"/>
        <TextRegion id="c"><TextRegion id="inner">[c]</TextRegion>[c]</TextRegion>
        <TableRegion id="table">
          <TextRegion id="b">[b]</TextRegion><TextRegion id="a">[a]</TextRegion>
        </TableRegion>"""
    assert read_page(format_page(content)) == "a b c d e f"


@pytest.mark.parametrize(
    "region",
    [
        '<TextLine index="1">[cd]</TextLine><TextLine index="0">[ab]</TextLine>[ab\ncd]',
        '<TextLine custom="readingOrder {index:10;}">[cd]</TextLine>'
        '<TextLine custom="readingOrder {index:9;}">[ab]</TextLine>',
        "<TextLine><Word>[ab]</Word><Word>[cd]</Word>[ab cd]</TextLine>",
        "<TextLine><Word>[ab]</Word><Word><Glyph>[c]</Glyph><Glyph>[d]</Glyph></Word></TextLine>",
        "<TextLine>[]</TextLine>[ab\ncd]",
        '<TextLine><TextEquiv index="2"><Unicode>x</Unicode></TextEquiv>'
        '<TextEquiv index="1"><PlainText>ab cd</PlainText></TextEquiv></TextLine>',
        "<TableCell><TextLine>[ab]</TextLine></TableCell><TableCell>[cd]</TableCell>",
    ],
)
def test_page_has_each_word_once(read_page, region):
    assert read_page(format_page(f'<TextRegion id="r">{region}</TextRegion>')) == "ab cd"


@pytest.mark.parametrize(
    "start",
    [
        "<!DOCTYPE html><html>",
        '<?xml version="1.0"?><!DOCTYPE html SYSTEM "xhtml.dtd"><html xmlns="urn:xhtml">',
    ],
)
@pytest.mark.parametrize(
    "body",
    [
        "<span class='ocr_line'>caf&eacute;</span><span class='ocr_line'>a&lt;b</span>",
        "<span class='ocr_pageno'>café</span>a&lt;b",
        "<span class='ocrx_word'><b>c</b>afé</span><span class='ocrx_word'>a&lt;b</span>",
        "<p title='order 2'>a&lt;b</p><script>x</script><p title='bbox 0 0 1 1; order 1'>café</p>",
        "<span class='alternatives'> <ins>ca</ins> <del>x</del> </span>fé<br/>a&lt;b",
        "<span class='ocrx_word'>\n <span class='ocrx_cinfo'>ca</span>\n <span class='ocrx_cinfo'"
        " id='lstm_choices_1'>x</span> <span class='ocrx_cinfo'>fé</span></span>a&lt;b",
    ],
)
def test_hocr_as_html_or_xhtml(read_page, start, body):
    content = f"{start}<head><title>x</title></head><body><div class='ocr_page'>{body}</div>"
    assert read_page(f"{content}</body></html>", "page.html") == "café a<b"


def test_hocr_without_optional_tags(read_page):
    lines = "<P><span class=ocr_line>a</span><br>b" * 300
    assert read_page(f"<meta charset=utf-8><title>x</title>{lines}", "a.txt") == " ".join(
        "ab" * 300
    )


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1"])
def test_xml_has_the_encoding_that_it_declares(read_page, encoding):
    content = f'<?xml version="1.0" encoding="{encoding}"?>' + format_alto("[café]")
    assert read_page(content.encode(encoding)) == "café"


def test_a_run_of_white_space_is_one_space(write_files):
    write_files({"a.txt": "\ufeff a \r\n\r\nb\tc\xa0d\n\f", "b.txt": "a\n"})
    assert load_transcripts("a.txt", "b.txt", format="text").target == ["a b c\xa0d"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE alto [<!ENTITY a "b">]><alto>&a;</alto>', "declares XML entities"),
        ('<!DOCTYPE html [<!ENTITY a SYSTEM "a.txt">]><html>&a;</html>', "declares XML entities"),
        ("<alto><Layout>", "cannot be parsed as XML"),
        ("", "cannot be parsed as XML"),
        ("<TEI>a</TEI>", "root element <TEI>"),
        ("<html><p>a</p></html>", "without hOCR's classes"),
        ("<html><div class='ocr_page'>a", "may be truncated"),
        (b"<html><div class='ocr_page'>\xe9</div>", "not UTF-8"),
        pytest.param("<div>" * 5000, "nested too deeply", id="deep-html"),
        pytest.param(
            format_page("<TextRegion>" * 2000 + "</TextRegion>" * 2000), "too deeply", id="deep-xml"
        ),
        (format_alto('<TextBlock ID="A" IDNEXT="B"/><TextBlock ID="B" IDNEXT="A"/>'), "a cycle"),
        (format_page('<TextRegion><TextLine index="x"/></TextRegion>'), "'x' as the index"),
    ],
)
def test_invalid_pages_are_reported(read_page, content, message):
    with pytest.raises(ValueError, match=rf"^page\.xml.*{message}"):
        read_page(content)


def test_files_are_paired_by_name(write_files, tmp_path):
    write_files(
        {
            "ref/a/1.gt.txt": "one",
            "ref/b/1.GT.TXT": "two",
            "ref/1.2.txt": "three",
            "ref/caf\xe9.txt": "four (a-1)",
            "ref/1.2.png": b"\x89PNG",
            "ref/.hidden.txt": "x",
            "hyp/a/1.alto.xml": format_alto("[won]"),
            "hyp/b/1.png.txt": "",
            "hyp/1.2.txt": "tree",
            "hyp/cafe\u0301.pred.txt": "for",
            "hyp/METS.xml": "<mets/>",
        }
    )
    shutil.make_archive("hyp", "zip", "hyp")
    for hypotheses in ("hyp", "hyp.zip"):
        texts = load_transcripts(tmp_path / "ref", hypotheses)
        assert texts.ids == ["1.2", "a/1", "b/1", "caf\xe9"]
        assert texts.target == ["three", "one", "two", "four (a-1)"]
        assert texts.preds == ["tree", "won", "", "for"]
    assert am.text_report(*texts).worst(1)[0]["id"] == "caf\xe9"


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        ({"ref/b.txt": ""}, "ref hyp", "hyp lacks 1 of the 2 samples of ref: 'b'. An empty text"),
        ({"hyp/b.txt": ""}, "ref hyp", "ref lacks 1 of the 2 samples of hyp: 'b'. Add them"),
        ({"ref/b.txt": "", "hyp/b_ocr.txt": ""}, "ref hyp", "and it has 'b_ocr'"),
        ({"hyp/a.hocr": ""}, "ref hyp", "are both the sample 'a'"),
        ({"new/a.json": ""}, "ref hyp --compare new", "new has no .xml"),
        ({"new/mets.xml": ""}, "new new", "new has no texts"),
        ({"hyp/a.txt": "m 1 0.0 0.3 a\n" * 3}, "ref hyp", "is in the format CTM"),
        ({"hyp/a.txt": '{"text": "a"}'}, "ref hyp", "is in the format jsonl"),
        ({"a.tsv": "a\tb", "a.xml": "<alto/>"}, "a.tsv a.xml", "is in the format tsv"),
        ({"a.xml": "<alto/>"}, "a.xml a.xml --format kaldi", "--format kaldi does not apply"),
        ({}, "ref hyp --header", "--header does not apply"),
        ({}, "ref hyp/a.txt", "a.txt is a single file"),
        ({}, "ref missing", "missing: No such file"),
        ({"hyp/b.html": ""}, "ref hyp --html hyp/b.html", "would overwrite it"),
    ],
)
def test_invalid_directories_are_reported(write_files, capsys, contents, arguments, message):
    write_files({"ref/a.txt": "a", "hyp/a.txt": "a"} | contents)
    assert main(["text", *arguments.split()]) == 1
    assert message in capsys.readouterr().err


def test_an_unknown_format_raises():
    with pytest.raises(ValueError, match="format"):
        load_transcripts("a", "b", format="alto")


def test_a_zip_file_may_contain_its_directory(write_files):
    write_files({"gt/book/1.txt": "a b", "hyp/book/1.txt": "a c"})
    shutil.make_archive("hyp", "zip", ".", "hyp")
    assert load_transcripts("gt", "hyp.zip") == (["a c"], ["a b"], ["book/1"])


def test_declared_text_may_start_like_markup(write_files):
    text = "<html><table>a</table></html>"
    write_files({"gt/1.txt": text, "hyp/1.txt": text})
    assert load_transcripts("gt", "hyp", format="text").preds == [text]
