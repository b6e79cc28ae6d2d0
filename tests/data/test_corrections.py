from pathlib import Path

import numpy as np
import openpyxl
import pytest
import soundfile

from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

SOURCE = ["file,label", "a.wav,bus", "b.wav,park", "=c.wav,park", "d.wav,-x", "e.wav,bus"]


def correct(*rows, source="set", **options):
    Path("fix.csv").write_text("\n".join(["filename,correct_label", *rows]), encoding="utf-8")
    return labels(prepare(source, "copy", corrections="fix.csv", **options))


def labels(copy):
    return {clip.filename: "+".join(clip.labels) for clip in copy.clips}


@pytest.fixture
def first(lay_out):
    lay_out("a.wav b.wav =c.wav d.wav e.wav", {"t.csv": SOURCE})
    return prepare("set", "copy")


def test_rounds_add_up_and_outlast_updates_until_the_source_changes(first, lay_out, capsys):
    expected = {"a.wav": "park", "=c.wav": "-x", "d.wav": "-x", "e.wav": "bus"}
    assert correct("a.wav,Park ", "b.wav,(drop)", "'=c.wav,'-x", "d.wav,", "e.wav,bus") == expected
    assert "2 clip(s) relabelled, 1 clip(s) dropped, 1 clip(s) confirmed" in capsys.readouterr().err
    assert labels(Copy("copy", first.fingerprint)) == labels(first)
    assert correct("d.wav,new: tram", "e.wav,tram") == expected | {"d.wav": "tram", "e.wav": "tram"}
    lay_out("f.wav", {"t.csv": [line.replace("a.wav,bus", "a.wav,-x") for line in (*SOURCE, "f.wav,bus")]})
    assert labels(prepare("set", "copy")) == {"a.wav": "-x", "=c.wav": "-x", "d.wav": "tram", "e.wav": "tram"} | {
        "f.wav": "bus"
    }
    assert "1 earlier correction(s) no longer apply" in capsys.readouterr().err
    assert correct("b.wav,bus")["b.wav"] == "bus"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a.wav,parc"], "line 2: There is no class 'parc'. Did you mean park?"),
        (["a.wav,park", "z.wav,bus"], "line 3: z.wav"),
        (["a.wav,park", "a.wav,drop"], "another answer on line 2"),
        (["a.wav,bus; park"], "exactly one label"),
        (["a.wav,"], "nothing in the column correct_label"),
        (["a.wav,#NAME?"], "spreadsheet error"),
    ],
)
def test_a_faulty_table_changes_nothing(first, rows, message):
    with pytest.raises(UserError) as refusal:
        correct(*rows)
    assert message in str(refusal.value)
    assert prepare("set", "copy").fingerprint == first.fingerprint


def test_a_table_as_excel_saves_it_may_lie_among_the_recordings(first, command):
    rows = [["filename", "label", "suggestion", "p(label)", "Correct label"], ["a.wav", "bus", "park", "0,1", "park"]]
    Path("set/check.csv").write_text("".join(";".join(row) + "\r\n" for row in rows), encoding="utf-8-sig")
    result = command("prepare", "set", "--to", "copy", "--corrections", "set/check.csv")
    assert "asc-dist cv RECIPE --data copy --out runs/corrected" in result.stdout
    book = openpyxl.Workbook()
    for row in (rows[0], ["b.wav", "park", "bus", 0.1, "bus"]):
        book.active.append(row)
    book.save("set/check.xlsx")
    now = labels(prepare("set", "copy", corrections="set/check.xlsx"))
    assert (now["a.wav"], now["b.wav"]) == ("park", "bus")


def test_segments_and_tags(lay_out):
    lay_out("", {"t.csv": ["file,start,end,label", "r.wav,0,2,owl", "r.wav,1,3,wren", "r.wav,3,4,owl"]})
    soundfile.write("set/r.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 32000), 8000)
    one, two, three, four = labels(prepare("set/t.csv", "copy"))
    now = correct(f"{one},wren; owl", f"{two},(none)", f"{three},(drop)", source="set/t.csv")
    assert now == {one: "owl+wren", two: "", four: "owl"}
