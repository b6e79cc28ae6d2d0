"""What a table's columns mean."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from asc_dist.errors import UserError, listing, suggestion

# Each role has an option, --ROLE-column. Only `tags` is split at commas, so a class may have one in its name.
NAMES = {
    "file": ("filename", "file", "path", "fname", "file_name"),
    "label": ("scene_label", "label", "category"),
    "tags": ("labels",),
    "location": ("identifier", "location", "group", "source_id"),
    "device": ("source_label", "device"),
    "fold": ("fold",),
    "split": (),
    "start": (),
    "end": (),
}
_GROUPS = "location site place speaker spk patient participant subject person actor individual session video youtube"
_SPANS = "time t clip segment seg event call"
# Where a table has none of the above, the first of these that it has.
OTHER_NAMES = {
    "file": "filepath file_path audio_path audio_file audio_filepath audio_filename wav_filename begin_file begin_path",
    "label": "primary_label event_label class class_name classname class_label scene annotation species species_code "
    "common_name call_type tag",
    "tags": "tags classes event_labels categories",
    "location": "location_id site site_id speaker speaker_id client_id src_file fsid recording_id session session_id "
    + " ".join(f"{group}{ending}" for group in _GROUPS.split() for ending in ("_id", "_name", "")),
    "fold": "kfold cv_fold",
    "split": "split subset partition set",
    "start": "start start_time onset begin begin_time start_seconds t_min xmin from from_time t0 "
    + " ".join(f"{span}_{edge}" for span in _SPANS.split() for edge in ("start", "begin", "onset", "from")),
    "end": "end end_time offset stop stop_time end_seconds t_max xmax to to_time t1 "
    + " ".join(f"{span}_{edge}" for span in _SPANS.split() for edge in ("end", "stop", "offset", "to")),
}
TIMES = ("start", "end", "duration", "file_offset")
Columns = Mapping[str, str]  # role: the column's name, or "" to use none

# Zero-width characters come along with text that is pasted from the web, or joined from two files.
_EDGES = re.compile(r"^[\s\u200b\u2060\ufeff]+|[\s\u200b\u2060\ufeff]+$")
_UNIT = re.compile(r"(?<=.)(?!(?<=^[tx])_min)(?:_|_?[(\[])(s|secs?|seconds|ms|min|minutes)[)\]]?$")
_SECONDS_IN = {"ms": 0.001, "min": 60.0, "minutes": 60.0}


def trim(cell: object) -> str:
    if cell is None:
        return ""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.strip() if text.isascii() else _EDGES.sub("", text)


def tidy(name: str) -> str:
    """One spelling for names that look the same: macOS writes é as two characters, and the web has its own spaces."""
    return unicodedata.normalize("NFC", trim(name).replace("\xa0", " "))


def key(name: str) -> str:
    """Equal for names that differ only in letter case or width, or in what parts their words."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", tidy(name)).casefold())


def seconds_in(name: str) -> float:
    """The unit that a column of times names, as in `Start (ms)`."""
    return _SECONDS_IN.get(unit[1], 1.0) if (unit := _UNIT.search(key(name))) else 1.0


def candidates(header: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """For each role, the columns that could have it."""
    keys, named = [key(name) for name in header], {key(name) for name in columns.values()}
    found = {}
    for role, names in NAMES.items():
        if role in columns:
            wanted = {key(columns[role])} - {""}
        elif role in ("label", "tags") and (columns.get("label") or columns.get("tags")):
            continue
        else:
            wanted = set(names) - named
        if matches := [i for i, each in enumerate(keys) if each in wanted]:
            found[role] = matches
    plain = ["" if each in named else _UNIT.sub("", each).replace("_", "") for each in keys]
    for role, others in OTHER_NAMES.items():
        rivals = ("label", "tags") if role in ("label", "tags") else (role,)
        if role not in columns and not any(each in found or columns.get(each) for each in rivals):
            options = ([i for i, each in enumerate(plain) if each == name.replace("_", "")] for name in others.split())
            if matches := next(filter(None, options), []):
                found[role] = matches
    return _with_times(found, plain, columns)


def _with_times(found: dict[str, list[int]], plain: list[str], columns: Columns) -> dict[str, list[int]]:
    """Times come in pairs. `offset` is the end after an onset, and the start before a duration."""
    lengths = [i for i, name in enumerate(plain) if name in ("duration", "length", "deltatime")][:1]
    if "start" not in found and "start" not in columns and lengths and "offset" in plain and "end" not in columns:
        found["start"] = [plain.index("offset")]
        found.pop("end")
    if "start" in found and "end" not in found and "end" not in columns and lengths:
        return found | {"duration": lengths}
    if "start" in found and "start" not in columns and "fileoffset" in plain:
        found["file_offset"] = [plain.index("fileoffset")]  # Raven's times run on from one file to the next
    if ("start" in found and "end" in found) or columns.get("start") or columns.get("end"):
        return found
    return {role: matches for role, matches in found.items() if role not in TIMES}


def match(header: Sequence[str], columns: Columns, source: object) -> dict[str, int]:
    """The column of each role that the table has."""
    found = candidates(header, columns)
    for role, name in columns.items():
        if role not in NAMES:
            raise UserError(f"A column can't have the role {role}. {suggestion(role, NAMES)}")
        if name and role not in found:
            raise UserError(f"{source} has no column {name!r} for --{role}-column. {suggestion(name, header)}")
    rivals = found | {"label": found.get("label", []) + found.get("tags", [])}
    for role, matches in rivals.items():
        if len(matches) > 1:
            raise UserError(
                f"{source} has several columns that could be the {role}: {listing(header[i] for i in matches)}. "
                f"Choose with --{role}-column, or rename the others."
            )
    if ("start" in found) != ("end" in found or "duration" in found):
        raise UserError(f"Times in {source} need a start and an end. Give both --start-column and --end-column.")
    return {role: matches[0] for role, matches in found.items()}


def implied(header: Sequence[str], roles: Mapping[str, int], columns: Columns) -> tuple[str, ...]:
    """The roles that were found by one of the `OTHER_NAMES`."""
    return tuple(r for r, i in roles.items() if r not in columns and key(header[i]) not in NAMES.get(r, ()))


def describe(header: Sequence[str], roles: Mapping[str, int]) -> str:
    """Tell the user how the table was read, so that a column with an unexpected name is noticed."""
    used = ", ".join(f"{role} = {header[i]}" for role, i in roles.items())
    unused = [name for i, name in enumerate(header) if name and i not in roles.values()]
    advice = " If one names the recording, speaker or place, give it as --location-column." * ("location" not in roles)
    return f"Columns: {used or 'none'}." + (f" Kept only for cv.hold_out: {listing(unused)}.{advice}" if unused else "")
