"""Checking labels by ear: the ranked table to fill in, and players for the worst mistakes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asc_dist.audio import AudioError
from asc_dist.data import corrections
from asc_dist.data.copy import Copy
from asc_dist.errors import UserError
from asc_dist.report.document import Player, Playlist
from asc_dist.report.excerpts import Excerpt, excerpt
from asc_dist.report.suspects import Suspect, labels_text, rank
from asc_dist.report.systems import System

MOST_PLAYERS = 12


def suspects_of(system: System) -> list[Suspect]:
    """Of all the clips that it has held out, whether or not they are the official test set."""
    filenames, classes = [clip.filename for clip in system.seeds[0].clips], sorted(system.seeds[0].classes)
    checked = {}
    with suppress(UserError, OSError):
        checked = corrections.stored(system.data) if system.data else {}
    return rank([scores.aligned(filenames, classes) for scores in system.seeds], checked)


def playlist(system: System, suspects: Sequence[Suspect], table: Path, audio: bool) -> Playlist:
    worst = [suspect for suspect in suspects if suspect.mistaken or suspect.disputed][: MOST_PLAYERS * audio]
    players = _players(system.data, worst) if system.data and worst else []
    text = [
        f"{table.name} ranks every label, the most doubtful first. Listen, and where one is wrong, write the right one",
        f"under `{corrections.ANSWER_COLUMN}`, or `{corrections.DROP}` to leave the clip out.",
        "Then repeat your `asc-dist prepare` command, and add `--corrections` with the path of that table.",
        corrections.FLATTERY,
    ]
    if players:
        text.append("Each spectrogram has time across and mel frequency upwards, to 16 kHz.")
    if len(players) < len(worst):
        text.append(f"{len(worst) - len(players)} clip(s) can't be played, since the data copy has moved or changed.")
    return Playlist("Check the labels by ear", players, " ".join(text))


def _players(folder: Path, suspects: Sequence[Suspect]) -> list[Player]:
    try:
        copy = Copy(folder)
    except (UserError, OSError):
        return []
    # By digest, so that other audio under the same name is never played.
    rows, players = {clip.digest: row for row, clip in enumerate(copy.clips)}, []
    for suspect in (suspect for suspect in suspects if suspect.clip.digest in rows):
        with suppress(UserError, AudioError, OSError):
            sound = excerpt(copy.audio(rows[suspect.clip.digest]))
            players.append(Player(suspect.clip.filename, _caption(suspect, sound), sound.mp3, sound.jpeg))
    return players


def _caption(suspect: Suspect, sound: Excerpt) -> list[str]:
    verdict = f"Labelled {labels_text(suspect.clip.labels)}, and taken for {labels_text(suspect.taken_for)}."
    if set(suspect.suggestion) != set(suspect.taken_for):
        verdict += f" The location's other labels suggest {labels_text(suspect.suggestion)}."
    notes = [f"The model gives the label {suspect.p_label:.1%}."]
    notes += ["You have checked it."] * suspect.checked
    notes += [f"Seconds {sound.span[0]:g} to {sound.span[1]:g}, the loudest."] if sound.span else []
    notes += [f"Amplified by {sound.gain:.0f} dB."] if sound.gain else []
    return [verdict, " ".join(notes)]
