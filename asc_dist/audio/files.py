"""Where audio comes from: files, their bytes, and parts of long recordings."""

import io
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from asc_dist.errors import UserError

SUFFIXES = {".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"}
SUFFIXES |= {".aifc", ".au", ".caf", ".sph", ".m4a", ".m4b", ".m4r", ".mp4", ".aac", ".3gp", ".3ga", ".3gpp", ".amr"}
SUFFIXES |= {".awb", ".wma", ".webm", ".weba", ".mka", ".mkv", ".mov", ".wv", ".ape", ".mp2", ".ac3", ".spx", ".gsm"}
SUFFIXES |= {".qta"}
_SIGNATURE = re.compile(
    rb"(RIF[FX]|RF64|BW64)....(WAVE|AVI )|riff\.|FORM....AIF|fLaC|OggS|ID3[\2-\4]|caff\0|\.snd|#!AMR|NIST_1A|wvpk"
    rb"|....ftyp(?!hei|mif|avif|crx)|\x1aE\xdf\xa3|0&\xb2u|\xff[\xe3\xf1-\xf3\xf9-\xfb]",
    re.DOTALL,
)
PACKET_BYTES = 3 << 16
_OPTIONS = {
    # Playlists are left out, since they make FFmpeg open other files and addresses.
    "format_whitelist": "wav,w64,flac,ogg,mp3,aiff,au,caf,nistsphere,mov,aac,amr,asf,matroska,wv,ape,ac3,eac3,gsm,avi",
    "max_probe_packets": "1",  # or a WAV file is searched for compressed audio that poses as samples
    "max_size": str(PACKET_BYTES),  # of a WAV file's packets: the default makes many small ones
}
# The format is not known before the file is open, so every format is offered the options of WAV.
warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning, module=__name__)


class AudioError(UserError):
    """A file that gives no usable sound. `reason` is the message without the file's name."""

    def __init__(self, reason: str, name: object = "The audio") -> None:
        super().__init__(f"{name} {reason}.")
        self.reason, self.name = reason, name

    def __reduce__(self) -> tuple[type, tuple[str, object]]:
        return type(self), (self.reason, self.name)


@dataclass(frozen=True)
class Segment:
    """A part of a recording, in seconds from its beginning."""

    path: Path
    start: float
    end: float


@dataclass(frozen=True)
class Samples:
    """Audio that is decoded already."""

    blocks: Sequence[np.ndarray]  # each (frames,) float32
    sample_rate: int


Source = Path | bytes | Segment | Samples


def open_file(source: Path | bytes) -> BinaryIO:
    """A pipe is read to its end, because many formats keep their index there."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    file = Path(source).open("rb")  # noqa: SIM115
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


class _Nameless:
    """Hides a file's name, so that its content alone decides how it is read. `padding` overstates its size."""

    def __init__(self, file: BinaryIO, padding: int) -> None:
        self.file, self.position = file, 0
        self.real_size = file.seek(0, os.SEEK_END)
        self.size = self.real_size + padding
        self.header = _completed_aiff_header(file, self.real_size) or _endless_wav_header(file, self.real_size)

    def read(self, count: int) -> bytes:
        self.file.seek(min(self.position, self.real_size))
        content = self.file.read(count)
        if header := self.header[self.position : self.position + len(content)]:
            content = header + content[len(header) :]
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def tell(self) -> int:
        return self.position


def _completed_aiff_header(file: BinaryIO, size: int) -> bytes:
    """One that was written to a pipe states that its sound has no length. For any other file, nothing."""
    file.seek(0)
    if file.read(8) != b"FORM\0\0\0\0" or size >= 1 << 31:
        return b""
    chunks, found, _ = file.read(4096).partition(b"SSND\0\0\0\0")
    return b"FORM" + (size - 8).to_bytes(4) + chunks + b"SSND" + (size - 16 - len(chunks)).to_bytes(4) if found else b""


def _endless_wav_header(file: BinaryIO, size: int) -> bytes:
    """A WAV header can't state 4 GB. Some programs write on, and leave a wrong length. For any other file, nothing."""
    file.seek(0)
    if size < (1 << 32) + 8 or file.read(4) != b"RIFF":
        return b""
    chunks, found, _ = file.read(1 << 16).partition(b"data")
    return b"RIFF" + chunks + b"data\xff\xff\xff\xff" if found else b""


def open_container(file: BinaryIO, padding: int = 0) -> InputContainer:
    return _open(_Nameless(file, padding), {})


def open_stream(pipe: Any, ignore_length: bool) -> InputContainer:
    """Of anything that has `read`. Packets and probing are small, since FFmpeg waits until they are full."""
    return _open(pipe, {"max_size": "4096", "probesize": "16384", "ignore_length": str(int(ignore_length))})


def _open(file: Any, options: dict[str, str]) -> InputContainer:
    return av.open(file, "r", container_options=_OPTIONS | options)


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an archiver, a file server or an open Excel."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir")


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file in a folder and below it. Links to folders are followed, except in circles."""
    if (real := folder.resolve()) in above:
        return
    for entry in list(os.scandir(folder)):
        if not is_litter(entry.name):
            yield from walk(folder / entry.name, above | {real}) if entry.is_dir() else [folder / entry.name]


def is_audio(name: str | Path) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122


def holds_audio(path: Path) -> bool:
    """By its extension, or else by its first bytes. The recordings inside a data copy don't count."""
    if is_audio(path):
        return True
    if re.search(r"(^|/)recordings/[0-9a-f]{32}$", path.as_posix()) or not os.path.isfile(path):  # noqa: PTH113
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(_SIGNATURE.match(file.read(16)))
    return False


def find(folder: Path) -> list[Path]:
    """The audio files in a folder and below it, sorted."""
    return sorted(filter(holds_audio, walk(folder)))
