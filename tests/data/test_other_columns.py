import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile

from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError


def test_a_column_can_be_added_and_changed_without_changing_the_copy(lay_out):
    lay_out("a.wav b.wav c.wav", {"t.csv": ["file,label", "a.wav,x", "b.wav,y", "c.wav,y"]})
    first = prepare("set", "copy")
    assert first.columns == {}
    lay_out("", {"t.csv": ["file,label,Weather Now", "a.wav,x,rain", "b.wav,y,", "c.wav,y,fog"]})
    second = prepare("set", "copy")
    assert second.columns == {"Weather Now": {"a.wav": "rain", "b.wav": "", "c.wav": "fog"}}
    assert (second.fingerprint, second.shards) == (first.fingerprint, first.shards)
    lay_out("", {"t.csv": ["file,label,Weather Now", "a.wav,x,sun", "b.wav,y,"]})
    assert prepare("set", "copy").columns == {"Weather Now": {"a.wav": "sun", "b.wav": ""}}
    assert Copy("copy", first.fingerprint).columns["Weather Now"]["c.wav"] == "fog"
    Path("copy/columns.json").write_text("{")
    with pytest.raises(UserError, match="prepare` again"):
        assert Copy("copy").columns
    assert prepare("set", "copy").columns["Weather Now"]["a.wav"] == "sun"


def test_a_segment_takes_the_cell_of_its_row(lay_out):
    lay_out("", {"t.csv": ["file,start,end,label,city,by", "r.wav,0,1,x,Oslo,Ann", "r.wav,2,3,y,Oslo,Bo"]})
    soundfile.write("set/r.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 24000), 8000)
    columns = prepare("set/t.csv", "copy", background="quiet").columns
    assert [list(cells.values()) for cells in columns.values()] == [["Oslo"] * 3, ["Ann", "", "Bo"]]


def test_a_data_set_keeps_its_plain_columns(tmp_path, wav):
    sounds = [{"bytes": wav(name), "path": name} for name in ("a.wav", "b.wav")]
    rows = {"audio": sounds, "label": ["x", "y"], "year": [2020, 2021], "vector": [[1.0], [2.0]]}
    datasets.Dataset.from_dict(rows).save_to_disk(str(tmp_path / "set"))
    assert prepare(tmp_path / "set", tmp_path / "copy").columns == {"year": {"a.wav": "2020", "b.wav": "2021"}}


def test_a_released_copy_gains_its_columns(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "samples/format1/data", tmp_path / "copy")
    old, rows = Copy(tmp_path / "copy"), ["file,label,location,device,fold,split,city"]
    for index, clip in enumerate(old.clips):
        (tmp_path / clip.filename).parent.mkdir(exist_ok=True)
        (tmp_path / clip.filename).write_bytes(old.audio(index))
        cells = clip.filename, clip.label, clip.location, clip.device, clip.fold, clip.split, "Oslo"
        rows.append(",".join(str(cell or "") for cell in cells))
    (tmp_path / "t.csv").write_text("\n".join(rows))
    now = prepare(tmp_path / "t.csv", tmp_path / "copy", synthetic=old.synthetic)
    assert (now.format, now.fingerprint, set(now.columns["city"].values())) == (1, old.fingerprint, {"Oslo"})
