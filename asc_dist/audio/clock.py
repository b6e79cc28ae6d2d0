"""The time at which a recording began, from its file's name."""

import re
from datetime import datetime

# The year comes first and the seconds are there. Anything less could be read in two ways, or be a counter.
_STAMP = re.compile(
    r"(?<!\d)(?P<year>19[7-9]\d|20\d\d)(?P<dash>[-_.]?)(?P<month>[01]\d)(?P=dash)(?P<day>[0-3]\d)"
    r"(?:[-_ T$.]|__| at |_at_)?"
    r"(?P<hour>[0-2]\d|(?<!\d)\d(?=[-_.:h]\d\d[-_.:m]))[-_.:h]?(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)s?"
    r"(?:\.?(?P<millisecond>\d{3}))?(?!\d)"
    r"(?:\s?(?P<half>[AP]M)(?![a-z])|(?P<zone>Z(?![a-z])|[-+](?:0\d|1[0-4]):?(?:00|30|45)(?!\d)))?",
    re.IGNORECASE,
)


def start_time(name: str) -> datetime | None:
    """As in AudioMoth's 20240131_235900.WAV, or 2024-01-31T23-59-00Z.flac. Of two times, the first."""
    if not (found := _STAMP.search(name)):
        return None
    hour, zone = int(found["hour"]), (found["zone"] or "").upper()
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].upper() == "PM")
    if zone.startswith("-") and "T" not in found[0].upper():  # outside ISO's form, -0100 may be a counter
        zone = ""
    time = f"{hour:02}:{found['minute']}:{found['second']}.{found['millisecond'] or 0}{zone}"
    try:
        return datetime.fromisoformat(f"{found['year']}-{found['month']}-{found['day']}T{time}")
    except ValueError:
        return None


def without_time(name: str) -> str:
    """What is left is the same for all the files of one recorder."""
    return _STAMP.sub("", name)
