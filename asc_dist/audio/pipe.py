"""Audio from standard input or a named pipe, which can be read only once."""

import re
import sys
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from asc_dist.audio.completeness import is_placeholder
from asc_dist.audio.decode import Block, decode, decode_stream
from asc_dist.audio.files import AudioError

HEAD_BYTES = 4096
# WAV, FLAC, Ogg, MP3, ADTS, AU, AMR and Matroska. Other formats may keep their index at the end.
_IN_ORDER = re.compile(rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|\xff[\xe0-\xff]|\.snd|#!AMR|\x1aE\xdf\xa3", re.DOTALL)
_WAV_FORMAT = re.compile(rb"RIFF....WAVE.*?fmt .{12}(?P<byte_rate>....).*?data(?P<size>....)", re.DOTALL)


class Pipe:
    def __init__(self, path: Path | None) -> None:
        """Without a path, it is standard input. Nothing is read until it is needed."""
        self.path = path
        self._unread = b""

    @cached_property
    def _file(self) -> BinaryIO:
        # Unbuffered, so that a read returns what has arrived, and holds no lock when the program ends.
        if self.path is None:
            return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        file = self.path.open("rb", buffering=0)
        weakref.finalize(self, file.close)
        return file

    def read(self, count: int) -> bytes:
        content, self._unread = self._unread[:count], self._unread[count:]
        return content or self._file.read(count)

    @cached_property
    def saved(self) -> Path:
        """A temporary file with all of it."""
        with tempfile.NamedTemporaryFile(prefix="asc-dist-", delete=False) as file:
            weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            file.writelines(iter(lambda: self.read(1 << 20), b""))
        return Path(file.name)

    def as_it_arrives(self) -> Iterator[Block]:
        """`decode`, without waiting for the end if the format allows that."""
        while len(self._unread) < HEAD_BYTES and (more := self._file.read(HEAD_BYTES)):
            self._unread += more
        if len(self._unread) < HEAD_BYTES or not _IN_ORDER.match(self._unread):
            yield from decode(self.saved)
            return
        byte_rate = size = 0
        if wav := _WAV_FORMAT.match(self._unread):
            byte_rate, size = (int.from_bytes(field, "little") for field in wav.groups())
        endless, found = bool(wav) and (not size or is_placeholder(size)), 0.0
        for block in decode_stream(self, ignore_length=endless):
            found += len(block.samples) / block.sample_rate
            yield block
        if not found:
            raise AudioError("is empty: it has a header and no samples")
        if byte_rate and not endless and size > found * byte_rate * 1.001 + HEAD_BYTES:
            raise AudioError(f"is truncated: it has {found:,.2f} s of the {size / byte_rate:,.2f} s that it states")
