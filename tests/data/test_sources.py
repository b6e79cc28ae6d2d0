import zipfile

import datasets
import numpy as np
import pytest

from asc_dist import audio
from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

SPLITS = ["train", "train", "test", "test", None]


@pytest.fixture
def layout(tmp_path, wav):
    folder = tmp_path / "unzipped" / "TAU"
    rows = [(f"audio/{i}.wav", ["bus", "park"][i % 2], f"city-{i}", "a") for i in range(5)]
    tables = {
        "meta.csv": [("filename", "scene_label", "identifier", "source_label"), *rows],
        "evaluation_setup/fold1_train.csv": [("filename", "scene_label"), *(row[:2] for row in rows[:2])],
        "evaluation_setup/fold1_evaluate.csv": [("filename", "scene_label"), *(row[:2] for row in rows[2:4])],
    }
    (folder / "evaluation_setup").mkdir(parents=True)
    for name, table in tables.items():
        (folder / name).write_text("".join("\t".join(row) + "\n" for row in table))
    for row in rows:
        wav(row[0], folder)
    return folder


def archive(layout, folder, name="TAU"):
    folder.mkdir(exist_ok=True)
    for part, pattern in {"meta": "*.csv", "audio.1": "[0-2].wav", "audio.2": "[3-4].wav"}.items():
        with zipfile.ZipFile(folder / f"{name}.{part}.zip", "w") as file:
            for path in layout.rglob(pattern):
                file.write(path, path.relative_to(layout.parent))
    return folder


def test_dcase_gives_one_copy_however_it_is_named(layout, tmp_path):
    zips = archive(layout, tmp_path / "zips")
    sources = [layout, layout.parent, layout / "meta.csv", zips, zips / "TAU.audio.2.zip"]
    copies = [prepare(source, tmp_path / f"copy{i}") for i, source in enumerate(sources)]
    assert len({copy.fingerprint for copy in copies}) == 1
    assert [clip.split for clip in copies[0].clips] == SPLITS
    assert copies[0].name is None
    assert len(list(zips.iterdir())) == 3


def test_the_evaluation_set_keeps_its_order(tmp_path, wav):
    names = [f"audio/{i}.wav" for i in range(12)]
    for name in names:
        wav(name, tmp_path / "eval")
    (tmp_path / "eval/evaluation_setup").mkdir()
    (tmp_path / "eval/evaluation_setup/fold1_test.csv").write_text("\r\n".join(["filename", *names]))
    copy = prepare(tmp_path / "eval", tmp_path / "copy")
    assert [clip.filename for clip in copy.clips] == names
    assert copy.classes == []


@pytest.mark.parametrize(
    ("row", "message"),
    [("audio/9.wav\tbus", "not in meta.csv"), ("audio/4.wav\tpark", "meta.csv has bus"), ("audio/0.wav", "too")],
)
def test_official_lists_must_agree_with_the_table(layout, tmp_path, row, message):
    with (layout / "evaluation_setup/fold1_evaluate.csv").open("a") as file:
        file.write(row)
    with pytest.raises(UserError, match=f"line 4.*{message}"):
        prepare(layout, tmp_path / "copy")


def test_faulty_archives_are_named(layout, tmp_path):
    zips = archive(layout, tmp_path / "zips")
    second = zips / "TAU.audio.2.zip"
    content = second.read_bytes()
    for faulty, message in [(content[:900], "incomplete"), (content[:200] + bytes(9) + content[209:], "damaged")]:
        second.write_bytes(faulty)
        with pytest.raises(UserError, match=f"audio.2.zip is {message}"):
            prepare(zips, tmp_path / "copy")
    with zipfile.ZipFile(second, "w") as file:
        file.writestr("TAU/../../outside.wav", b"")
    with pytest.raises(UserError, match="outside its own folder"):
        prepare(zips, tmp_path / "copy")
    second.unlink()
    with pytest.raises(UserError, match=r"audio/3\.wav is missing"):
        prepare(zips, tmp_path / "copy")
    with pytest.raises(UserError, match="several data sets"):
        prepare(archive(layout, zips, "other"), tmp_path / "copy")


def test_a_folder_of_classes(tmp_path, wav):
    for name in ["bus/1.WAV", "train/deep/2.wav", "bus/._1.wav", "bus/.DS_Store", "__MACOSX/bus/1.wav"]:
        wav(name, tmp_path / "in")
    copy = prepare(tmp_path / "in", tmp_path / "copy")
    assert [(clip.filename, clip.label) for clip in copy.clips] == [("bus/1.WAV", "bus"), ("train/deep/2.wav", "train")]
    wav("loose.wav", tmp_path / "in")
    with pytest.raises(UserError, match=r"no class's folder: loose\.wav"):
        prepare(tmp_path / "in", tmp_path / "other")


def test_train_and_test_folders_are_no_classes(tmp_path, wav):
    for name in ["test/bus/1.wav", "train/bus/1.wav", "train/park/1.wav"]:
        wav(name, tmp_path / "in")
    clips = prepare(tmp_path / "in", tmp_path / "copy").clips
    assert [(clip.split, clip.label) for clip in clips] == [("test", "bus"), ("train", "bus"), ("train", "park")]


def test_a_folder_with_a_table_is_read_by_the_table(tmp_path, wav):
    wav("audio/1.wav", tmp_path / "in")
    (tmp_path / "in/labels.csv").write_text("file,label\naudio/1.wav,bus\n")
    (tmp_path / "in/~$labels.xlsx").write_text("Excel's mark on an open workbook")
    assert prepare(tmp_path / "in", tmp_path / "copy").classes == ["bus"]


def test_folders_are_not_taken_for_classes_against_a_table_beside_them(tmp_path, wav):
    for name in ["phone/1.wav", "zoom/2.wav"]:
        wav(name, tmp_path / "in")
    (tmp_path / "in/costs.csv").write_text("item,price\nzoom,200\n")
    (tmp_path / "in/labels.csv").write_text("file,label\nphone/1.wav,bus\nzoom/2.wav,park\n")
    assert prepare(tmp_path / "in", tmp_path / "copy").classes == ["bus", "park"]
    (tmp_path / "in/labels.csv").write_text("file,label\nphone/1.wav,phone\nzoom/2.wav,zoom\n")
    assert prepare(tmp_path / "in", tmp_path / "copy").classes == ["phone", "zoom"]


@pytest.fixture
def data_set(wav, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    sounds = [{"bytes": wav(str(i)), "path": "same.wav" if i else None} for i in range(4)]
    plain = datasets.Dataset.from_dict({"sound": sounds, "label": [1, 0, 1, 0], "group": [7, 7, 8, 8]})
    named = plain.cast_column("label", datasets.ClassLabel(names=["park", "bus"]))
    return named.cast_column("sound", datasets.Audio(decode=False))


@pytest.mark.parametrize("form", ["saved", "parquet", "splits", "repository"])
def test_a_hugging_face_data_set(data_set, tmp_path, wav, form):
    source = tmp_path / ("in.parquet" if form == "parquet" else "in")
    parts = datasets.DatasetDict(train=data_set.select([0, 1]), test=data_set.select([2, 3]))
    if form == "parquet":
        data_set.to_parquet(source)
    elif form == "repository":
        for name, part in parts.items():
            part.to_parquet(source / f"data/{name}-00000-of-00001.parquet")
    else:
        (parts if form == "splits" else data_set).save_to_disk(source)
    copy = prepare(source, tmp_path / "copy")
    assert [(clip.label, clip.location) for clip in copy.clips] == list(zip(["bus", "park"] * 2, "7788"))
    assert [copy.audio(i) for i in range(4)] == [wav(str(i)) for i in range(4)]
    assert len({clip.filename for clip in copy.clips}) == 4
    assert [clip.split for clip in copy.clips] == (SPLITS[:4] if form in ("splits", "repository") else [None] * 4)


def test_a_data_set_of_arrays_and_lists_of_labels(tmp_path):
    rows = [{"audio": {"array": [0.5, -0.25], "sampling_rate": 8000}, "labels": ["b", "a, c"]}]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "in")
    copy = prepare(tmp_path / "in", tmp_path / "copy")
    assert copy.classes == ["a, c", "b"]
    assert np.array_equal(audio.read(copy.audio(0), 8000), [0.5, -0.25])


def test_a_hub_name_goes_to_the_datasets_loader(data_set, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "load_dataset", {"owner/scenes": {"train": data_set, "extra": data_set}}.__getitem__)
    assert len(prepare("hf://owner/scenes", tmp_path / "copy", split="extra").clips) == 4
    with pytest.raises(UserError, match=r"doesn't exist.*hf://"):
        prepare("owner/scenes", tmp_path / "other")


def test_a_data_set_with_configs(data_set, tmp_path):
    card = "".join(f"- config_name: {name}\n  data_files: {name}/*.parquet\n" for name in "ab")
    for name, rows in (("a", [0]), ("b", [1, 2])):
        data_set.select(rows).to_parquet(tmp_path / f"in/{name}/part.parquet")
    (tmp_path / "in/README.md").write_text(f"---\nconfigs:\n{card}---\n")
    with pytest.raises(UserError, match=r"--config: \['a', 'b'\]"):
        prepare(tmp_path / "in", tmp_path / "copy")
    assert len(prepare(tmp_path / "in", tmp_path / "copy", config="b").clips) == 2
