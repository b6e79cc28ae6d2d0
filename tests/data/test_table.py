import openpyxl
import pytest

from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

CLEAN = "filename,label,location,device,fold\na/1.wav,bus,x,p,1\na/2.wav,park,y,q,2\n"
EXPECTED = [("a/1.wav", ("bus",), "x", "p", 1), ("a/2.wav", ("park",), "y", "q", 2)]


@pytest.fixture
def read(tmp_path, wav):
    for number in range(1, 8):
        wav(f"a/{number}.wav", tmp_path)

    def read(content, name="labels.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return prepare(tmp_path / name, tmp_path / "copy", **options)

    return read


def facts(copy):
    return [(clip.filename, clip.labels, clip.location, clip.device, clip.fold) for clip in copy.clips]


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "My recordings; May, 2024\nfile\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " ,\xa0 "),
    "quotes": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "backslashes": CLEAN.replace("a/", ".\\a\\"),
    "other names": CLEAN.replace("filename,label,location,device", "Path,Scene Label,GROUP,Source_Label"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("a/2", CLEAN.splitlines()[0] + "\na/2"),
    "decimal folds": CLEAN.replace(",1\n", ",1.0\n").replace(",2\n", ",02\n"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    assert facts(read(SAVED_AS[way])) == EXPECTED


def test_a_workbook_reads_as_its_text_would(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("clips")
    for row in [["Title"], [], CLEAN.split()[0].split(","), *([n, *c, *rest] for n, c, *rest in EXPECTED)]:
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert facts(read(None, "labels.xlsx")) == EXPECTED


def test_labels_stay_text(read):
    labels = ["cafe/restaurant", "NA", "01", "=1+1", "<b>", "café", "bus, night"]
    copy = read("file\tlabel\n" + "".join(f"a/{i}.wav\t{label}\n" for i, label in enumerate(labels, 1)))
    assert [clip.label for clip in copy.clips] == labels
    assert not copy.multi_label


def test_both_spellings_of_an_accent_are_one_class(read):
    assert read("file,label\na/1.wav,caf\xe9\na/2.wav,cafe\u0301\n").classes == ["café"]


def test_names_that_look_alike_are_kept_apart_on_request(read):
    assert read("file,label\na/1.wav,AM\na/2.wav,Am\n", exact_names=True).classes == ["AM", "Am"]


def test_fsdkaggle_tables(read, tmp_path):
    copy = read('fname,labels\n1.wav,"Meow,Bark"\n2.wav,Bark\n', audio_dir=tmp_path / "a")
    assert [(clip.labels, clip.label) for clip in copy.clips] == [(("Bark", "Meow"), None), (("Bark",), "Bark")]
    assert copy.multi_label
    assert not copy.has_locations


def test_options_name_other_columns(read):
    columns = {"file": "clip", "label": "kind", "location": "device", "fold": ""}
    copy = read("clip,label,Kind,device,fold\na/1.wav,0,bus,x,first\n", columns=columns)
    assert facts(copy) == [("a/1.wav", ("bus",), "x", None, None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("filename,label\n", "lists no clips"),
        ("clip,kind\n1,bus\n", "no column called filename.*--file-column"),
        ("file,label\na/1.wav,café\n".encode("cp1252"), "line 2: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("file,label,category\na/1.wav,0,bus\n", "label, category.*--label-column"),
        ("file,label\na/1.wav,bus,night\n", "line 2: 'night' lies beyond"),
        ("fname,labels\na/1.wav,Meow,Bark\n", "line 2: 'Bark' lies beyond"),
        ('file,label\na/1.wav,"bus\na/2.wav,park\n', "line 2: a quote"),
        ('file,label\na/1.wav,"bus\na/2.wav,park"\n', "line 2: a quote swallows the rows up to 3"),
        ("file,label\na/1.wav,bus\n,park\n", "line 3: no file"),
        ("file,label\na/1.wav,bus\na/2.wav,\n", "no label.*line 3: a/2.wav"),
        ("file,fold\na/1.wav,1.5\n", "line 2: the fold is '1.5'"),
        ("file,fold\na/1.wav,1\na/2.wav\n", "no fold.*line 3"),
        ("file,label\n99.wav,bus\n", "--audio-dir"),
        (CLEAN + "a/3.wav,Park,y,q,2\n", r"--exact-names.*class 'park' \(line 3\) and 'Park' \(line 4\)"),
        (CLEAN + "a/3.wav,park.,y,q,2\n", r"class 'park' .* and 'park\.'"),
        ("file,location\na/1.wav,hyde park\na/2.wav,Hyde-Park\n", "location 'hyde park' .* and 'Hyde-Park'"),
        (CLEAN + "a/../a/1.wav,bus,x,p,1\n", "more than once.*a/1.wav: line 2, line 4"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(read, tmp_path, content, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        read(content)
    assert not (tmp_path / "copy").exists()


def test_a_location_left_blank_under_a_merged_cell_is_refused(read):
    with pytest.raises(UserError, match=r"(?s)no location.*line 3: a/2.wav"):
        read("file,label,location\na/1.wav,park,north\na/2.wav,park,\na/3.wav,bus,line 4\n")
