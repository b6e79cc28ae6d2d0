"""Fetches a data set's archives: in parallel, resumable, and under their own names only once verified."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from threading import Event
from urllib.parse import quote

import requests
import urllib3
from filelock import FileLock, Timeout
from rich.filesize import decimal
from tenacity import RetryCallState, Retrying, retry_if_exception_type

from asc_dist.data.catalogue import Archive, known, read_archive_table
from asc_dist.data.sources.entries import itemise
from asc_dist.errors import UserError
from asc_dist.system.console import progress, say
from asc_dist.system.disk import require_space
from asc_dist.system.files import sync

ATTEMPTS = 8  # in a row, without getting further
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, LONGEST_RETRY_AFTER_SECONDS = 1.0, 60.0, 3600.0
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 20
# Zenodo has refused the User-Agent that `requests` sends.
HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"asc-dist/{version('asc-dist')}"}


class _PassingError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def download(
    name: str, to: Path | str, *, mirror: str | None = None, table: Path | None = None, connections: int = 4
) -> list[Path]:
    """Bring the archives of `name`, or those that `table` lists, into the folder `to`, and return their paths."""
    to = Path(to).expanduser()
    archives, licence = (read_archive_table(table), None) if table else known(name)
    if mirror:
        archives = [replace(archive, url=f"{mirror.rstrip('/')}/{quote(archive.filename)}") for archive in archives]
    for archive in archives:
        if not archive.url.startswith(("http://", "https://")):
            raise UserError(f"The address of {archive.filename}, {archive.url!r}, must start with https:// or http://.")
    if licence:
        say(f"Licence: {licence}")
    archives = [archive if archive.size else replace(archive, size=_ask_size(archive, to)) for archive in archives]
    require_space(to, sum(archive.size - _present(archive, to) for archive in archives))
    to.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(to / f".{archives[0].filename}.lock", timeout=0):
            failures = _fetch_all(archives, to, connections)
    except Timeout:
        raise UserError(f"Another process is downloading {name} to {to}. Wait for it to end.") from None
    if failures:
        raise UserError(
            f"{len(failures)} of {len(archives)} archives were not downloaded:{itemise(failures)}\n"
            "Run the same command again to continue, or take another server with --mirror."
        )
    return [to / archive.filename for archive in archives]


def _ask_size(archive: Archive, to: Path) -> int:
    """An archive that is here already needs no network."""
    if _has_checksum(to / archive.filename, archive.md5):
        return _size(to / archive.filename)
    try:
        with requests.get(archive.url, headers=HEADERS, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            return int(response.headers["Content-Length"])
    except (requests.RequestException, KeyError, ValueError) as error:
        raise UserError(
            f"The size of {archive.url} is unknown ({error}). Try again later, or take another server with --mirror."
        ) from None


def _has_checksum(path: Path, md5: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _present(archive: Archive, to: Path) -> int:
    return min(archive.size, _size(to / archive.filename) or _size(to / f"{archive.filename}.part"))


def _fetch_all(archives: list[Archive], to: Path, connections: int) -> list[str]:
    total, done = sum(archive.size for archive in archives), sum(_present(archive, to) for archive in archives)
    stop, server_down = Event(), Event()
    with progress(f"Downloading {decimal(total)}", total, done) as advance, ThreadPoolExecutor(connections) as pool:
        try:
            outcomes = pool.map(lambda archive: _Transfer(archive, to, advance, stop).run(server_down), archives)
            return [failure for failure in outcomes if failure]
        finally:
            stop.set()  # after Ctrl-C, the threads must not go on for gigabytes


class _Transfer:
    """One archive, which grows as NAME.part."""

    def __init__(self, archive: Archive, to: Path, advance: Callable[[int], None], stop: Event) -> None:
        self.archive, self.advance, self.stop = archive, advance, stop
        self.path, self.part = to / archive.filename, to / f"{archive.filename}.part"
        self.shown = self.furthest = _present(archive, to)
        self.failures = 0

    def run(self, server_down: Event) -> str | None:
        """Return what went wrong, if anything did."""
        if self.stop.is_set() or (server_down.is_set() and not self.path.exists()):
            return f"{self.archive.filename}: not tried"
        try:
            self._complete()
        except _PassingError as error:
            server_down.set()  # or each waiting archive would take minutes to learn the same
            return f"{self.archive.filename}: {error}"
        except (UserError, requests.RequestException) as error:
            return f"{self.archive.filename}: {error}"
        except OSError as error:
            return f"{self.archive.filename}: can't be written to {self.path.parent} ({error.strerror})"
        return None

    def _complete(self) -> None:
        if self.path.exists() and self._is_right(self.path):
            return
        if self.path.exists():  # perhaps the beginning of it, from another download tool
            say(f"{self.path.name} is incomplete or damaged, and will be fetched again.")
            self.path.replace(self.part)
        retrying = Retrying(
            retry=retry_if_exception_type(_PassingError),
            after=self._count_failure,
            stop=lambda _: self.failures >= ATTEMPTS or self.stop.is_set(),
            wait=self._pause,
            before_sleep=self._announce,
            sleep=self._sleep,
            reraise=True,
        )
        # Twice, since the fault may lie in what an earlier run left, or in one bad transfer.
        for _ in range(2):
            retrying(self._receive)
            if self._is_right(self.part):
                sync(self.part)
                self.part.replace(self.path)
                return
            self.part.unlink()
            self.furthest = 0
        raise UserError(f"what {self.archive.url} sends doesn't have the checksum {self.archive.md5}, and was deleted")

    def _is_right(self, path: Path) -> bool:
        return _size(path) == self.archive.size and _has_checksum(path, self.archive.md5)

    def _count_failure(self, _: RetryCallState) -> None:
        size = _size(self.part)
        self.failures = 1 if size > self.furthest else self.failures + 1
        self.furthest = max(size, self.furthest)

    def _pause(self, state: RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
        return max(asked, min(FIRST_PAUSE_SECONDS * 2 ** (self.failures - 1), LONGEST_PAUSE_SECONDS))

    def _announce(self, state: RetryCallState) -> None:
        reason = state.outcome and state.outcome.exception()
        say(f"{self.path.name}: {reason}. Trying again in {state.upcoming_sleep:.0f} s.")

    def _sleep(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise UserError("interrupted")

    def _receive(self) -> None:
        """One request for all that is missing."""
        self.part.touch()
        have = _size(self.part)
        if have >= self.archive.size:
            return
        headers = HEADERS | ({"Range": f"bytes={have}-"} if have else {})
        try:
            with requests.get(self.archive.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
                self._store(response, self._start_of(response, have))
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE" in str(error):
                raise UserError("the server's certificate isn't trusted. Set REQUESTS_CA_BUNDLE to yours") from None
            raise _PassingError("the connection was lost") from None
        except (requests.ConnectionError, requests.Timeout):
            raise _PassingError(f"no answer from {self.archive.url}") from None
        except urllib3.exceptions.HTTPError:
            raise _PassingError("the connection was lost") from None
        if _size(self.part) < self.archive.size:
            raise _PassingError(f"the server stopped after {_size(self.part):,} of {self.archive.size:,} bytes")

    def _start_of(self, response: requests.Response, have: int) -> int:
        """Where in the file the response begins: at 0 if the server ignores Range."""
        status = response.status_code
        answer = f"the server answered {status} {response.reason}"
        if status in (408, 425, 429) or status >= 500:
            pause = 0.0
            with suppress(urllib3.exceptions.InvalidHeader):
                pause = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
            if pause > LONGEST_RETRY_AFTER_SECONDS:
                raise UserError(f"{answer} and asks for a pause of {pause / 3600:.1f} hours")
            raise _PassingError(answer, pause)
        if status not in (200, 206, 416) or (status == 416 and not have):
            raise UserError(f"{answer} for {self.archive.url}")
        first = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("-")[0]
        if status == 416 or (status == 206 and not (first.isdecimal() and int(first) <= have)):
            self.part.unlink()
            raise _PassingError("the server can't continue from where it was")
        start, length = int(first) if status == 206 else 0, response.headers.get("Content-Length", "")
        whole = status == 200 and length.isdecimal() and "Content-Encoding" not in response.headers
        if whole and int(length) != self.archive.size:  # such as a login page, which must not replace what is there
            raise UserError(f"{self.archive.url} has {int(length):,} bytes instead of {self.archive.size:,}")
        return start

    def _store(self, response: requests.Response, position: int) -> None:
        # Written in place, so a server that starts over and then drops takes nothing away.
        with self.part.open("r+b") as file:
            file.seek(position)
            while position <= self.archive.size and (chunk := response.raw.read1(CHUNK_BYTES, decode_content=True)):
                if self.stop.is_set():
                    raise UserError("interrupted")
                position += file.write(chunk)
                self.advance(position - self.shown)
                self.shown = position
