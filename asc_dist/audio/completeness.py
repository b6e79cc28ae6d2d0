"""Tells a file that was cut short from one whose header is merely inexact. FFmpeg reads both without complaint."""

import os
from dataclasses import dataclass
from typing import BinaryIO

import av
from av.container import InputContainer

from asc_dist.audio.files import PACKET_BYTES, AudioError, open_container

PADDING_FRAMES = 2048  # encoders count their first and last packets in different ways
OGG_SPARE_BYTES = 512  # a page's header, and a tag after the last page
_FAR = 1 << 40
# Programs that write to a pipe state a size next to one of these, because they can't go back to fill it in.
_PLACEHOLDERS = (0x7F000000, 1 << 31, 1 << 32)


@dataclass
class Tally:
    """What has been read of a stream."""

    seconds: float = 0
    size: int = 0
    position: int = 0  # in the file, of the end of the last packet
    last: av.Packet | None = None

    def add(self, packet: av.Packet) -> None:
        if size := packet.size:
            self.size, self.last = self.size + size, packet
            self.position = max(self.position, packet.pos or 0) + size


def check_complete(file: BinaryIO, container: InputContainer, tally: Tally) -> None:
    stream, kind, size = container.streams.audio[0], container.format.name, file.seek(0, os.SEEK_END)
    stated, found, byte_rate = _stated_seconds(container), tally.seconds, (stream.codec_context.bit_rate or 0) / 8
    if kind.startswith("matroska") and tally.last and tally.last.pts:  # calls and browsers leave out silence
        found = max(found, float((tally.last.pts + (tally.last.duration or 0)) * tally.last.time_base))
    short = (stated - found) * (stream.codec_context.sample_rate or 0) > PADDING_FRAMES
    if kind == "ogg":
        # Messaging apps leave out the end-of-stream mark, so only a broken page shows a cut.
        if tally.size and (size - tally.position > OGG_SPARE_BYTES or _ends_in_a_new_page(file, size)):
            raise AudioError("is truncated: it ends in the middle of a page")
    elif kind == "w64":  # whose stated length FFmpeg keeps to itself
        if tally.last and tally.last.is_corrupt:
            raise AudioError("is truncated: it ends before its header says")
    elif stream.codec_context.name.startswith("pcm") and not kind.startswith("matroska"):
        if kind == "caf":
            stated = stream.frames / stream.codec_context.sample_rate
        elif kind != "wav" or not tally.last or tally.last.is_corrupt or tally.last.size > PACKET_BYTES - 1024:
            stated = _header_seconds(file) or stated  # not needed where a WAV file's last packet was meant to be short
        # Some recorders count the header among the samples.
        short = (stated - found) * byte_rate > size - tally.size + 8 and not is_placeholder(stated * byte_rate)
    elif byte_rate:  # a wrong count of frames, or a length that FFmpeg guessed, misses no bytes
        short = short and 0.99 * stated * byte_rate > size
    if short:
        raise AudioError(f"is truncated or damaged: it has {found:,.2f} s of the {stated:,.2f} s that it states")


def _ends_in_a_new_page(file: BinaryIO, size: int) -> bool:
    """An Ogg page has 27 bytes that end in a count, then as many lengths, then the data."""
    file.seek(max(0, size - OGG_SPARE_BYTES))
    _, start, rest = file.read().rpartition(b"OggS\0")
    page = start + rest
    return bool(start) and (len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]))


def is_placeholder(size: float) -> bool:
    return any(abs(size - mark) <= 1 << 16 for mark in _PLACEHOLDERS)


def stated_seconds(file: BinaryIO) -> float:
    """The length by the header where that can be trusted, or else 0."""
    try:
        with open_container(file) as container:
            exact = container.streams.audio and container.format.name in ("wav", "w64", "flac", "aiff", "ogg")
            return _stated_seconds(container) if exact else 0
    except av.FFmpegError:
        return 0


def _stated_seconds(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _header_seconds(file: BinaryIO) -> float:
    """FFmpeg shortens a stated length to fit the file, so it is shown a file with room for any length."""
    try:
        with open_container(file, padding=_FAR) as container:
            seconds = _stated_seconds(container)
            return seconds if seconds * (container.streams.audio[0].codec_context.bit_rate or 0) / 8 < _FAR / 2 else 0
    except av.FFmpegError:
        return 0
