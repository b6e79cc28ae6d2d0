"""The checks of a listing that need no audio."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from asc_dist.data.sources.columns import key
from asc_dist.data.sources.entries import Entry, check_count, grouped, itemise
from asc_dist.errors import UserError, listing

MAX_MEMBER_BYTES = 2**31 - 1  # of a file in an archive, which is read whole
MOST_FAULTS = 3  # kinds of fault in one message


def check(entries: Sequence[Entry], source: object, *, exact_names: bool = False) -> None:
    """Refuse a listing that is past the limits or contradicts itself, with the faults in one message."""
    if not entries:
        raise UserError(f"{source} lists no clips.")
    check_count(len(entries), source)
    faults = []

    def fault(title: str, lines: list[str]) -> None:
        if lines:
            faults.append((title, lines))

    def rows(chosen: Iterable[Entry]) -> list[str]:
        return [f"{entry.where}: {entry.filename}" for entry in chosen]

    def files(chosen: Iterable[list[Entry]]) -> list[str]:
        return [f"{same[0].filename}: {listing((entry.where for entry in same), 5)}" for same in chosen]

    repeated = [same for same in grouped(entries, lambda e: e.blob.place) if len(same) > 1]
    fault(
        "The same file is listed more than once. If the rows are parts of it, give each a start and an end "
        "(--start-column, --end-column). Otherwise make them one row, with all its classes in a `labels` column:",
        files(same for same in repeated if not all(entry.span for entry in same)),
    )
    fault(
        "The rows of a recording differ in location, device, fold or split. A recording stays together, so give "
        "it one of each, or ignore the column, as with --split-column '':",
        files(same for same in repeated if len({(e.location, e.device, e.fold, e.split) for e in same}) > 1),
    )
    if any(entry.labels for entry in entries):
        sides = {entry.split for entry in entries if entry.labels}
        unlabelled = (e for e in entries if not e.labels and not (e.tagged and e.split in sides))
        fault("Some clips have no label. Give each one, or remove its row:", rows(unlabelled))
    if any(entry.fold is not None for entry in entries):
        unplaced = (entry for entry in entries if entry.fold is None and entry.split in (None, "train"))
        fault("Some clips have no fold. Give each one, or remove its row:", rows(unplaced))
    if any(entry.location for entry in entries):
        fault(
            "Some clips have no location, so they could be tested beside their neighbours. Fill in each cell, also "
            "merged ones; a clip that stands alone can take its file's name. Or add --location-column '':",
            rows(entry for entry in entries if entry.location == ""),
        )
    if not exact_names:
        fault(
            "These names differ only in letter case, spacing or a full stop, and would count as different ones. "
            "Spell each one way, or add --exact-names if they are different:",
            [
                *_spellings(entries, "class", lambda e: e.labels),
                *_spellings(entries, "location", lambda e: [e.location]),
                *_spellings(entries, "device", lambda e: [e.device]),
            ],
        )
    fault(
        "A file in an archive must be smaller than 2 GiB. Unzip these, and prepare the folder:",
        [e.filename for e in entries if not e.blob.path and (e.blob.size or 0) > MAX_MEMBER_BYTES],
    )
    if faults:
        shown = [title + itemise(lines) for title, lines in faults[:MOST_FAULTS]]
        more = [f"There are {len(faults) - MOST_FAULTS} more kind(s) of fault."] * (len(faults) > MOST_FAULTS)
        raise UserError("\n".join([f"{source} can't be used as it is.", *shown, *more]))


def _spellings(entries: Sequence[Entry], what: str, names: Callable[[Entry], Iterable[str | None]]) -> list[str]:
    users = defaultdict(list)
    for entry in entries:
        for name in filter(None, names(entry)):
            users[name].append(entry.where)
    return [
        f"{what} " + " and ".join(f"{name!r} ({listing(dict.fromkeys(users[name]), 3)})" for name in spellings)
        for spellings in grouped(users, lambda name: key(name).rstrip("."))
        if len(spellings) > 1
    ]
