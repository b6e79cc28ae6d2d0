"""Small folders that are laid out as published sets are."""

import random
import re
import shlex
import zipfile
from pathlib import Path

import openpyxl
import pytest

from asc_dist.data.folds import make_folds
from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError


def facts(fields, source="set", **options):
    clips = sorted(prepare(source, "copy", **options).clips, key=lambda clip: clip.filename)
    rows = [tuple(getattr(clip, field) for field in fields.split()) for clip in clips]
    return rows if " " in fields else [row[0] for row in rows]


@pytest.mark.parametrize("source", ["set", "set/metadata/UrbanSound8K.csv"])
def test_urbansound8k_whose_times_are_those_of_the_original_recordings(lay_out, source):
    rows = ["7-3-0-0.wav,7,0,0.05,1,1,3,dog_bark", "8-2-0-9.wav,8,58.5,58.55,2,2,2,siren"]
    header = "slice_file_name,fsID,start,end,salience,fold,classID,class"
    lay_out("audio/fold1/7-3-0-0.wav audio/fold2/8-2-0-9.wav", {"metadata/UrbanSound8K.csv": [header, *rows]})
    assert facts("label location fold recording", source) == [("dog_bark", "7", 1, None), ("siren", "8", 2, None)]


def test_esc50_whose_folds_share_a_source(lay_out):
    rows = [f"{i}.wav,{1 + i // 3},{i % 2},{'ab'[i % 2]},True,{i % 5},A" for i in range(6)]
    table = ["filename,fold,target,category,esc10,src_file,take", *rows]
    lay_out(" ".join(f"audio/{i}.wav" for i in range(6)), {"meta/esc50.csv": table, "requirements.txt": ["numpy"]})
    folds = make_folds(prepare("set", "copy").clips)
    assert [(fold.train, fold.test) for fold in folds] == [([3, 4], [0, 1, 2]), ([1, 2], [3, 4, 5])]


@pytest.mark.parametrize("source", ["set", "set/meta.txt"])
def test_tut2017(lay_out, source):
    rows = [(f"audio/{c}{k}_0_10.wav", f"{c}/x", f"{c}{k}") for c in "ab" for k in "12"]
    tables = {"meta.txt": map("\t".join, rows), "error.txt": [f"{rows[0][0]}\t0.01\t0.02\tradio_interference"]}
    for k in "12":
        tables[f"evaluation_setup/fold{k}_train.txt"] = ["\t".join(row[:2]) for row in rows if k not in row[2]]
        tables[f"evaluation_setup/fold{k}_evaluate.txt"] = ["\t".join(row[:2]) for row in rows if k in row[2]]
        tables[f"evaluation_setup/fold{k}_test.txt"] = [row[0] for row in rows if k in row[2]]
    lay_out(" ".join(row[0] for row in rows), tables)
    assert facts("label location fold", source) == [(label, place, int(place[1])) for _, label, place in rows]


def test_fsd50k(lay_out):
    lay_out(
        "FSD50K.dev_audio/11.wav FSD50K.dev_audio/12.wav FSD50K.eval_audio/13.wav",
        {
            "FSD50K.ground_truth/dev.csv": ["fname,labels,mids,split", '11,"Bark,Dog",/m/1,train', "12,Dog,/m/2,val"],
            "FSD50K.ground_truth/eval.csv": ["fname,labels,mids", "13,Bark,/m/3"],
            "FSD50K.ground_truth/vocabulary.csv": ["0,Bark,/m/3", "1,Dog,/m/2"],
            "FSD50K.metadata/collection/collection_dev.csv": ["fname,labels,mids", "11,Yip,/m/4", "12,Dog,/m/2"],
        },
    )
    assert facts("labels split") == [(("Bark", "Dog"), "train"), (("Dog",), None), (("Bark",), "test")]


def test_birdclef(lay_out, capsys):
    rows = ["owl,[],['call'],Aves,owl/XC1.ogg", "wren,['owl'],[],Aves,wren/XC2.ogg"]
    tables = {"train.csv": ["primary_label,secondary_labels,type,class_name,filename", *rows]}
    tables |= {"taxonomy.csv": ["primary_label,class_name", "owl,Aves"], "sample_submission.csv": ["row_id,owl", "a,0"]}
    lay_out("train_audio/owl/XC1.ogg train_audio/wren/XC2.ogg train_soundscapes/H02.ogg", tables)
    assert facts("label split") == [("owl", None), ("wren", None)]
    assert "left out:\n  train_soundscapes/H02.ogg" in capsys.readouterr().err


def test_speech_commands(lay_out):
    speakers = {"0a7c2a8d": "train", "1b88bf70": None, "2c6d3924": "train", "3d794813": "test"}
    names = [f"{word}/{speaker}_nohash_0.wav" for word in ("no", "yes") for speaker in speakers]
    lay_out(" ".join(names), {"testing_list.txt": names[3::4], "validation_list.txt": names[1::4]})
    assert facts("label location split") == [(word, *speaker) for word in ("no", "yes") for speaker in speakers.items()]


def test_hugging_face_audio_folders(lay_out):
    line = '{"file_name": "1.wav", "label": "%s", "extra": {"a": [1]}}'
    lay_out(
        "train/1.wav validation/1.wav",
        {"train/metadata.jsonl": [line % "a"], "validation/metadata.jsonl": [line % "b"]},
    )
    assert facts("filename label split") == [("train/1.wav", "a", "train"), ("validation/1.wav", "b", "test")]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Testing/a/1.wav training_set/b/1.wav", [("a", "test", None), ("b", "train", None)]),
        ("dev/a/1.wav eval/b/1.wav", [("a", "train", None), ("b", "test", None)]),
        ("a/train/1.wav b/val/1.wav", [("a", "train", None), ("b", "test", None)]),
        ("audio/fold1/a/1.wav audio/fold2/b/1.wav", [("a", None, 1), ("b", None, 2)]),
        ("train/1.wav train_station/1.wav", [("train", None, None), ("train_station", None, None)]),
        ("fold1/1.wav fold2/1.wav", [(None, None, 1), (None, None, 2)]),
        ("audio/1.wav audio/2.wav", [(None, None, None)] * 2),
    ],
)
def test_folders_of_splits_folds_and_storage_are_no_classes(lay_out, names, expected):
    lay_out(names)
    assert facts("label split fold") == expected


def test_names_in_another_case_or_form_or_without_an_extension(lay_out):
    lay_out("A.WAV cafe\u0301.wav x.1.wav", {"t.csv": ["file,label", "a.wav,a", "caf\xe9.wav,b", "x.1,c"]})
    assert facts("label") == ["a", "b", "c"]


def test_a_missing_file_is_not_replaced_by_a_namesake(lay_out):
    lay_out("1.wav old/2.wav", {"t.csv": ["file,label", "1.wav,a", "2.wav,b"]})
    with pytest.raises(UserError, match=r"2\.wav is missing"):
        prepare("set/t.csv", "copy")


@pytest.mark.parametrize(
    "lines",
    [
        ["labels", "['a']", "\"['a', 'b']\"", "[]"],
        ["label", "['a']", "['a' 'b']", "[]"],
        ["tags", "a", "a; b", ""],
        ["a,b", "1,0", "TRUE,1", "0,0"],
    ],
)
def test_tags(lay_out, lines):
    lay_out("1.wav 2.wav 3.wav", {"t.csv": [f"{name},{line}" for name, line in zip(["file", "1", "2", "3"], lines)]})
    assert facts("labels") == [("a",), ("a", "b"), ()]


def test_one_tag_and_its_negatives_can_be_folded(lay_out):
    lay_out(
        " ".join(f"{i}.wav" for i in range(8)), {"t.csv": ["file,tags", *(f"{i},{'owl' * (i % 2)}" for i in range(8))]}
    )
    copy = prepare("set", "copy")
    assert copy.multi_label
    assert [sorted(len(copy.clips[i].labels) for i in fold.test) for fold in make_folds(copy.clips)] == [[0, 1]] * 4


@pytest.mark.parametrize(
    "tables",
    [
        {"credits.txt": [f"{i}.wav,{'ab'[i % 2]}" for i in range(4)]},
        {"t.csv": ["file,label", *(f"{i}.wav,{['mon', 'tue'][i % 2]}" for i in range(4))]},
        {"t.csv": ["file,kind", *(f"{i}.wav,{'ab'[i % 2]}" for i in range(4))]},
        {"t.txt": [f"{i}.wav\t{'ab'[i % 2]}\tloud" for i in range(4)]},
        {"t.csv": ["file,a,b,weather", *(f"{i}.wav,{1 - i % 2},{i % 2},{i < 2}x" for i in range(4))]},
        {
            name: ["file,label", *(f"{i}.wav,{ab[i % 2]}" for i in range(4))]
            for name, ab in (("t.csv", "ab"), ("u.csv", "ba"))
        },
    ],
)
def test_where_it_cannot_tell_its_advice_works(lay_out, command, tables):
    lay_out("mon/0.wav mon/1.wav tue/2.wav tue/3.wav", tables)
    refused = command("prepare", "set", "--to", "copy")
    assert refused.returncode == 1
    whole, option = re.search(r"`asc-dist (.*) --to DIR`|(--\w+-column [^\s.]+)", refused.stderr).groups()
    advised = command(*shlex.split(whole or f"prepare set {option}"), "--to", "copy")
    assert "Classes: 2;" in advised.stdout, advised.stderr


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!"])
def test_a_spreadsheet_error_is_no_label(lay_out, cell):
    lay_out("a/1.wav b/2.wav", {"t.csv": ["file,label", "a/1.wav,a", f"b/2.wav,{cell}"]})
    with pytest.raises(UserError, match="line 3: the label is the spreadsheet error"):
        prepare("set", "copy")


def test_ditto_marks_lose_no_row(lay_out):
    lay_out("1.wav 2.wav 3.wav", {"t.tsv": ["file\tlabel\tnote", '1\ta\t"', "2\ta\t", '3\tb\t"']})
    with pytest.raises(UserError, match="line 2: a quote swallows the rows up to 4"):
        prepare("set/t.tsv", "copy")


@pytest.mark.parametrize(
    "part", ["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml", "[Content_Types].xml"]
)
def test_a_damaged_workbook(lay_out, part):
    lay_out("1.wav")
    book = openpyxl.Workbook()
    book.active.append(["file", "label"])
    book.save("whole.xlsx")
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("set/t.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name)[: -40 if name == part else None])
    with pytest.raises(UserError, match=r"t\.xlsx is damaged"):
        prepare("set", "copy")


def test_a_long_list_of_faults_goes_into_a_file(lay_out):
    lay_out("0.wav", {"t.csv": ["file,label", *(f"{i}.wav,a" for i in range(200))]})
    with pytest.raises(UserError, match=r"All are in copy/bad-files\.txt") as caught:
        prepare("set", "copy")
    assert len(str(caught.value).splitlines()) < 12
    assert len(Path("copy/bad-files.txt").read_text().splitlines()) == 199


def test_class_folders_keep_their_classes_among_other_files(lay_out):
    tables = {"sites.csv": ["file,site", "a/1.wav,north", "b/2.wav,south"], "a/1.txt": ['"Hello, she said']}
    tables |= {"runs/r/run.json": ["{}"], "runs/r/predictions.csv": ["filename,label", "a/1.wav,b", "b/2.wav,a"]}
    lay_out("a/1.wav b/2.wav", tables)
    assert facts("label location") == [("a", "north"), ("b", "south")]


def test_a_table_of_files_in_split_folders_keeps_the_split(lay_out):
    lay_out("test/1.wav train/2.wav", {"t.csv": ["file,label", "test/1.wav,a", "train/2.wav,b"]})
    assert facts("split", "set/t.csv") == ["test", "train"]


@pytest.mark.parametrize("seed", range(2, 5))
def test_any_text_in_a_folder_is_read_or_refused(lay_out, seed):
    lay_out("a/1.wav b/2.wav")
    draw = random.Random(seed)
    words = [
        "file",
        "label",
        "labels",
        "start",
        "end",
        "offset",
        "duration",
        "split",
        "fold",
        "a/1.wav",
        "2.wav",
        "x.wav",
    ]
    words += ["", "", "0", "1", "0.02", "1e9", "²", "a", "b", "train", "test", "[", "['a']", '"', "\\", "..", "/", "{}"]
    outcomes = set()
    for attempt in range(60):
        table, width = Path("set", draw.choice(["t.csv", "a/1.txt", "fold1_test.txt", "t.jsonl"])), draw.randint(1, 4)
        table.write_text("\n".join(",".join(draw.choices(words, k=width)) for _ in range(draw.randint(1, 3))), "utf-8")
        columns = draw.choice([{}, {}, {"label": "2"}, {"start": ""}, {"end": ""}, {"tags": "1,2"}, {"file": ""}])
        try:
            outcomes.add(bool(prepare(draw.choice(["set", table]), f"copy{attempt}", columns=columns).clips))
        except UserError:
            outcomes.add("refused")
        table.unlink()
    assert outcomes == {True, "refused"}
