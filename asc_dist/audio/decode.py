"""From a file's packets to checked mono samples."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer

from asc_dist.audio.completeness import Tally, check_complete
from asc_dist.audio.files import AudioError, Samples, Segment, Source, open_container, open_file, open_stream

BLOCK_FRAMES, STREAM_BLOCK_FRAMES = 1 << 16, 1 << 13
MP3_DELAY_FRAMES = 529  # of every decoder
OPPOSITE_PHASE = -0.8  # the correlation below which a channel counts as wired the wrong way round
WARM_UP_SECONDS = 0.5  # a lossy decoder needs the packets before a segment too
# To seek in these, FFmpeg indexes the whole file first. So the file is kept open for the next segment.
_SLOW_TO_SEEK = {"mp3", "mp4", "aac", "amr", "ac3", "eac3"}
_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_idle: deque[tuple[object, BinaryIO, InputContainer]] = deque(maxlen=32)
os.register_at_fork(after_in_child=_idle.clear)  # or two processes would move one file's position


class Block(NamedTuple):
    samples: np.ndarray  # (frames,) float32, never empty
    sample_rate: int
    time: float | None  # of the first sample, by the file's own timestamps


def decode(source: Source) -> Iterator[Block]:
    if isinstance(source, Samples):
        yield from (Block(samples, source.sample_rate, None) for samples in source.blocks)
        return
    name = "The audio" if isinstance(source, bytes) else source.path if isinstance(source, Segment) else source
    with _explained(name):
        if isinstance(source, Segment):
            yield from _segment(source)
        else:
            with open_file(source) as file:
                yield from _whole(file)


def decode_stream(pipe: Any, *, ignore_length: bool) -> Iterator[Block]:
    """Of anything that has `read`, in a format that needs no seeking."""
    with _explained("The audio"), _checked(lambda: open_stream(pipe, ignore_length)) as container:
        yield from _blocks(None, container, Tally())


@contextmanager
def _explained(name: object) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise AudioError(error.reason, name) from None
    except av.FFmpegError as error:
        raise AudioError(f"is truncated or damaged ({error.strerror})", name) from None
    except FileNotFoundError:
        raise AudioError("is missing", name) from None
    except OSError as error:
        raise AudioError(f"can't be read ({error.strerror})", name) from None


def _open(file: BinaryIO) -> InputContainer:
    if not file.seek(0, os.SEEK_END):
        raise AudioError("is empty")
    return _checked(lambda: open_container(file))


def _checked(opener: Callable[[], InputContainer]) -> InputContainer:
    try:
        container = opener()
    except av.FFmpegError:
        raise AudioError("is not audio in a known format, or is truncated") from None
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        container.close()
        raise AudioError("has no sound track that can be read")
    codec = container.streams.audio[0].codec_context
    codec.thread_count = 1  # files are decoded side by side instead
    if container.format.name == "caf" and codec.name == "alac":
        codec.options["flags2"] = "+skip_manual"  # or FFmpeg takes the last packet's padding off twice
    return container


def _whole(file: BinaryIO) -> Iterator[Block]:
    tally = Tally()
    with _open(file) as container:
        blocks = _blocks(file, container, tally)
        for block in _trimmed(blocks, container) if _is_short_vorbis(file, container) else blocks:
            tally.seconds += len(block.samples) / block.sample_rate
            yield block
        check_complete(file, container, tally)
    if not tally.seconds:
        raise AudioError("is empty: it has a header and no samples")


def _is_short_vorbis(file: BinaryIO, container: InputContainer) -> bool:
    """FFmpeg puts the end in the wrong place if all the sound is in one Ogg page, as that of a quiet clip may be."""
    stream = container.streams.audio[0]
    if stream.codec_context.name != "vorbis" or container.format.name != "ogg" or file.seek(0, os.SEEK_END) > 1 << 17:
        return False
    with open_container(file) as again:
        return len({packet.pos for packet in islice(again.demux(audio=0), 256) if packet.size} - {None}) == 1


def _trimmed(blocks: Iterator[Block], container: InputContainer) -> Iterator[Block]:
    """The stated number of samples. Left untrimmed, the decoder also gives its first packet, which is no sound."""
    stream = container.streams.audio[0]
    stream.codec_context.options["flags2"] = "+skip_manual"
    next(container.demux(stream)).decode()
    if parts := [block.samples for block in blocks]:
        yield Block(np.concatenate(parts)[: stream.duration or None], stream.codec_context.sample_rate, 0)


def _segment(segment: Segment) -> Iterator[Block]:
    file, container = (segment.start > WARM_UP_SECONDS and _take_idle(segment.path)) or _open_anew(segment)
    stream, position, keep = container.streams.audio[0], None, False
    try:
        if segment.start > WARM_UP_SECONDS and stream.time_base:
            target = int((segment.start - WARM_UP_SECONDS) / stream.time_base) + (stream.start_time or 0)
            container.seek(target, stream=stream)
        else:
            position = 0
        for samples, rate, time in _blocks(file, container, Tally(), segment.end + WARM_UP_SECONDS):
            position = round((time or 0) * rate) if position is None else position
            first = round(segment.start * rate) - position
            last = max(first + 1, round(segment.end * rate) - position)
            if len(part := samples[max(0, first) : max(0, last)]):
                keep = True
                yield Block(part, rate, None)
            position += len(samples)
            if last <= len(samples):
                break
        if not keep:
            raise AudioError(f"is truncated or damaged: it has no samples at {segment.start:g} s")
    finally:
        if keep and _SLOW_TO_SEEK & {*container.format.name.split(",")}:
            _idle.append((segment.path, file, container))
        else:
            container.close()
            file.close()


def _open_anew(segment: Segment) -> tuple[BinaryIO, InputContainer]:
    file = open_file(segment.path)
    return file, _open(file)


def _take_idle(path: object) -> tuple[BinaryIO, InputContainer] | None:
    for item in _idle.copy():
        if item[0] == path:
            with suppress(ValueError, IndexError, RuntimeError):  # another thread was quicker
                _idle.remove(item)
                return item[1:]
    return None


def _blocks(file: BinaryIO | None, container: InputContainer, tally: Tally, until: float = np.inf) -> Iterator[Block]:
    """A pipe has no `file`."""
    stream, mixer, first_rate = container.streams.audio[0], _Mixer(), None
    origin = float((stream.start_time or 0) * (stream.time_base or 0))
    frames = _frames(file, container, tally, origin + until)
    for frame, time in _joined(frames, BLOCK_FRAMES if file else STREAM_BLOCK_FRAMES):
        if frame.sample_rate != (first_rate := first_rate or frame.sample_rate):
            raise AudioError("changes its sample rate part of the way through. Save its parts as separate files")
        samples, rate = mixer.mono(_floats(frame)), frame.sample_rate
        if time is not None and container.format.name == "mp3" and not origin:  # it has no header that states the delay
            early = max(0, MP3_DELAY_FRAMES - round(time * rate))
            samples, time = samples[early:], time + (early - MP3_DELAY_FRAMES) / rate
        if len(samples):
            yield Block(samples, rate, None if time is None else time - origin)


def _frames(file: BinaryIO | None, container: InputContainer, tally: Tally, until: float) -> Iterator[av.AudioFrame]:
    stream = container.streams.audio[0]
    # Tags lie between the frames of joined MP3s, and a header that overstates its length ends in half a sample.
    tolerant = container.format.name == "mp3" or stream.codec_context.name.startswith("pcm")
    decoder = stream.codec_context
    if decoder.name == "aac" and decoder.is_open:  # the noise that it makes up must not depend on earlier segments
        decoder, setup = av.AudioCodecContext.create("aac", "r"), decoder.extradata
        decoder.extradata = setup
    elif file and decoder.name.endswith("le") and file.seek(0) == 0 and file.read(4) == b"RIFX":
        # FFmpeg overlooks the order.
        decoder = cast(av.AudioCodecContext, av.CodecContext.create(decoder.name.removesuffix("le") + "be", "r"))
        decoder.sample_rate, decoder.layout = stream.codec_context.sample_rate, stream.codec_context.layout
    for packet in container.demux(stream):
        tally.add(packet)
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            if tolerant:
                continue
            raise
        yield from (frame for frame in frames if isinstance(frame, av.AudioFrame) and frame.samples)
        if until < np.inf and packet.pts is not None and packet.pts * packet.time_base > until:
            return


def _joined(frames: Iterable[av.AudioFrame], length: int) -> Iterator[tuple[av.AudioFrame, float | None]]:
    """Frames of some length, each with its time. A codec's own are so short that NumPy's overhead would dominate."""
    queue, kind, time = av.AudioFifo(), None, None
    for frame in frames:
        if kind != (kind := (frame.format.name, frame.layout.name, frame.sample_rate)):
            if queue.samples and (rest := queue.read()):
                yield rest, time
            queue = av.AudioFifo()
        if not queue.samples:
            time = frame.time
            if frame.samples >= length // 8:
                yield frame, time
                continue
        frame.pts = None
        queue.write(frame)
        if queue.samples >= length and (full := queue.read()):
            yield full, time
    if queue.samples and (rest := queue.read()):
        yield rest, time


def _floats(frame: av.AudioFrame) -> np.ndarray:
    """(channels, frames) float32."""
    if frame.format.is_planar and frame.layout.nb_channels >= 8:  # older PyAV miscounts so many planes
        (frame,) = av.AudioResampler(frame.format.packed).resample(frame)
    kind, channels = _TYPES[frame.format.packed.name], frame.layout.nb_channels
    if frame.format.is_planar:
        raw = np.stack([np.frombuffer(memoryview(plane), kind, frame.samples) for plane in frame.planes])
    else:
        raw = np.frombuffer(memoryview(frame.planes[0]), kind, frame.samples * channels).reshape(-1, channels).T
    samples = raw.astype(np.float32)
    if raw.dtype.kind == "u":
        samples -= 128
    if raw.dtype.kind != "f":
        samples *= 2.0 ** (1 - 8 * raw.itemsize)
    elif not np.isfinite(samples).all():
        raise AudioError("has samples that are NaN or infinite")
    return samples


class _Mixer:
    """Averages the channels, after turning over any that would cancel the first one with sound in it."""

    def __init__(self) -> None:
        self.covariance = np.zeros(0)  # of all blocks so far, so that a pause doesn't change the decision

    def mono(self, channels: np.ndarray) -> np.ndarray:
        if len(channels) == 1:
            return channels[0]
        some = channels[:, ::13].astype(np.float64, order="C")
        some -= some.mean(1, keepdims=True)
        self.covariance = some @ some.T + (self.covariance if len(self.covariance) == len(channels) else 0)
        level = np.sqrt(self.covariance.diagonal())
        first = np.argmax(level >= level.max() / 10)
        opposite = self.covariance[first] < OPPOSITE_PHASE * level[first] * level
        # Adding rows is many times faster than a mean over so short an axis.
        total = reduce(np.add, (-row if flip else row for row, flip in zip(channels, opposite)))
        return total / np.float32(len(channels))
