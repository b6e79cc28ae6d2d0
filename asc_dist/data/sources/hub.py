"""Hugging Face audio data sets: saved folders, Parquet files and names on the Hub.

Rows are taken from the Arrow tables, because going through `datasets` would decode audio with torchcodec.
"""

import io
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from asc_dist.audio.files import is_audio, walk
from asc_dist.data.sources.cells import to_entry
from asc_dist.data.sources.columns import TIMES, Columns, describe, implied, match, tidy, trim
from asc_dist.data.sources.entries import Blob, Entry, check_count, on_disk
from asc_dist.data.sources.splits import split_kind
from asc_dist.errors import UserError, listing, suggestion
from asc_dist.system.console import say


def _hub_name(path: Path) -> str | None:
    """OWNER/NAME from hf://OWNER/NAME. The prefix keeps a mistyped path from being looked up on the network."""
    parts = path.parts
    return "/".join(parts[1:]).removeprefix("datasets/") if parts and parts[0] == "hf:" else None


def _is_saved(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "dataset_info.json").is_file()


def is_data_set(path: Path) -> bool:
    if _hub_name(path) or _is_saved(path) or (path.suffix == ".parquet" and path.is_file()):
        return True
    if any(path.glob("*.parquet")) or any(path.glob("data/*.parquet")):
        return True
    return (path / "README.md").is_file() and any(path.rglob("*.parquet")) and not any(map(is_audio, walk(path)))


def read_data_set(
    path: Path, columns: Columns, audio_dir: Path | None, split: str | None, config: str | None
) -> list[Entry]:
    """All splits as one listing, with `train` and `test` as the official lists, or only `split`."""
    parts = _load(path, config)
    if split:
        if split not in parts:
            raise UserError(f"{path} has no split {split}. {suggestion(split, parts)}")
        parts = {split: parts[split]}
    check_count(sum(map(len, parts.values())), path)
    sides = {name: split_kind(name, exact=False) for name in parts if len(parts) > 1}
    folder = audio_dir or (path if path.is_dir() else path.parent)
    listed = {name: _entries(part, name, sides.get(name), columns, folder, path) for name, part in parts.items()}
    unlabelled = [name for name, entries in listed.items() if entries and not any(e.labels for e in entries)]
    if 0 < len(unlabelled) < len(listed):
        raise UserError(f"{path} has no labels in {listing(unlabelled)}. Prepare one split at a time, with --split.")
    entries = [entry for part in listed.values() for entry in part]
    # Data sets often keep only the last part of a file's name, and results are joined by name.
    uses = Counter(entry.filename for entry in entries)
    return [replace(e, filename=f"{i}/{e.filename}") if uses[e.filename] > 1 else e for i, e in enumerate(entries)]


def _load(path: Path, config: str | None) -> dict[str, Any]:
    import datasets

    if config and (_is_saved(path) or path.is_file()):
        raise UserError(f"{path} has no configs to choose from. Leave out --config.")
    try:
        if _is_saved(path):
            loaded = datasets.load_from_disk(str(path))
        elif path.is_file():
            loaded = datasets.load_dataset("parquet", data_files=str(path))
        else:
            loaded = datasets.load_dataset(_hub_name(path) or str(path.absolute()), *[config] if config else [])
    except Exception as error:  # its loaders and their network clients share no base class
        cause = str(error.__cause__ or error)
        if "torchcodec" in cause:
            fetch = f"hf download --repo-type dataset {_hub_name(path) or 'OWNER/NAME'} --local-dir DIR"
            cause = f"it consists of loose audio files. Fetch them with `{fetch}`, then prepare DIR or its table."
        elif "Config name is missing" in cause or "BuilderConfig" in cause:
            names = re.search(r"(?:configs|Available): (\[.*?\])", cause)
            cause = f"choose one of its configs with --config: {names[1][:500] if names else 'see its card'}."
        raise UserError(f"The Hugging Face data set {path} can't be loaded: {cause}") from error
    return dict(loaded) if isinstance(loaded, dict) else {"train": loaded}


def _entries(part: Any, name: str, side: str | None, columns: Columns, folder: Path, source: Path) -> list[Entry]:
    table, header = part.data.table, part.column_names
    sounds = [field.name for field in table.schema if _members(field.type) & {"bytes", "array"}]
    sounds = [column for column in sounds if type(part.features[column]).__name__ not in ("Image", "Video", "Pdf")]
    if len(sounds) > 1 and "file" not in columns:
        raise UserError(f"{source} has several audio columns ({listing(sounds)}). Choose with --file-column.")
    roles = match(header, {**dict(zip(["file"], sounds)), **columns}, source)
    if "file" not in roles:
        raise UserError(f"{source} has no audio column among {listing(header)}. Name it with --file-column.")
    if roles["file"] in map(header.index, sounds) and not columns.get("start"):  # each row has audio of its own
        roles = {role: i for role, i in roles.items() if role not in TIMES}
    say(describe(header, roles))
    values = {role: _values(table.column(i), part.features[header[i]]) for role, i in roles.items() if role != "file"}
    others = {
        field.name: _values(table.column(i), part.features[field.name])
        for i, field in enumerate(table.schema)
        if i not in roles.values() and _is_plain(field.type)
    }
    files = _files(table.column(roles["file"]), f"{source}/{name}", part._fingerprint, folder)
    entries, new = [], (*implied(header, roles, columns), *["split"] * bool(side))
    for row, (filename, blob) in enumerate(files):
        cells = {role: column[row] for role, column in values.items()}
        tags = next((cells[role] for role in ("label", "tags") if isinstance(cells.get(role), list)), None)
        if side and "fold" not in cells and not columns.get("split"):
            cells["split"] = side
        entry = to_entry(cells, filename or f"{name}-{row}", blob, f"{name} row {row}", source, tags, new)
        entries.append(replace(entry, others=tuple((column, tidy(own[row])) for column, own in others.items())))
    return entries


def _is_plain(kind: pa.DataType) -> bool:
    """Text, a number or a date, and no image or array."""
    return pa.types.is_primitive(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _members(kind: pa.DataType) -> set[str]:
    return {field.name for field in kind} if pa.types.is_struct(kind) else set()


def _values(column: pa.ChunkedArray, feature: Any) -> list[Any]:
    """Cells as text, or as lists of text. Class numbers become their names, and -1 means none."""
    names = getattr(getattr(feature, "feature", feature), "names", None)

    def text(value: Any) -> str:
        return trim(value) if names is None or value is None else names[value] if value >= 0 else ""

    return [list(map(text, cell)) if isinstance(cell, list) else text(cell) for cell in column.to_pylist()]


def _files(column: pa.ChunkedArray, place: str, stamp: str, folder: Path) -> list[tuple[str | None, Blob]]:
    members = _members(column.type)
    sizes, load = [None] * len(column), _stored
    if "bytes" in members:
        sizes = pc.binary_length(pc.struct_field(column, "bytes")).to_pylist()
    elif members >= {"array", "sampling_rate"}:
        sizes, load = pc.multiply(pc.list_value_length(pc.struct_field(column, "array")), 4).to_pylist(), _encoded
    if "path" in members:
        names = pc.struct_field(column, "path").to_pylist()
    else:
        names = [None] * len(column) if members else [trim(name) for name in column.to_pylist()]
    files = []
    for row, (name, size) in enumerate(zip(names, sizes)):
        if size is not None:
            blob = Blob(partial(load, column, row), size, f"{stamp} {row} {size}", f"{place}/{row}")
        else:
            blob = on_disk(folder / (name or f"row {row}"))
        files.append((name, blob))
    return files


def _stored(column: pa.ChunkedArray, row: int) -> bytes:
    return column[row]["bytes"].as_py()


def _encoded(column: pa.ChunkedArray, row: int) -> bytes:
    """Samples as a float AU file, whose header, unlike a float WAV's, has no time in it to make equal sounds differ."""
    cell, file = column[row], io.BytesIO()
    samples = np.asarray(cell["array"].values.to_numpy(zero_copy_only=False))
    if samples.dtype.kind != "f":
        raise OSError(None, "its array is not one channel of floats")
    soundfile.write(file, samples, cell["sampling_rate"].as_py(), format="AU", subtype="FLOAT")
    return file.getvalue()
