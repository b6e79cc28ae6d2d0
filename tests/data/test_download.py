import hashlib
import random
import shutil
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from asc_dist.data import download as downloading
from asc_dist.data.catalogue import Archive, known, read_archive_table
from asc_dist.data.download import download
from asc_dist.errors import UserError

CONTENT = random.Random(0).randbytes(100_000)
STEP = 5_000


class Handler(BaseHTTPRequestHandler):
    """Meets each request with the next fault in the server's script, and behaves once that runs out."""

    def do_GET(self):
        fault = self.server.script.pop(0) if self.server.script else ""
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append(asked)
        if not self.headers["User-Agent"].startswith("asc-dist/"):
            fault = "403"
        if fault.isdigit():
            self.send_response(int(fault))
            if fault == "429":
                self.send_header("Retry-After", "1")
            return self.end_headers()
        if fault == "hang up":
            return None
        start = 0 if "ignore range" in fault else asked + 7 * (fault == "wrong range")
        body = {"corrupt": bytes(len(CONTENT)), "login": b"<html>"}.get(fault, CONTENT)[start:]
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        if "no length" not in fault:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:STEP] if "drop" in fault or fault == "stall" else body)
        return time.sleep(0.8 * (fault == "stall"))

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloading, "FIRST_PAUSE_SECONDS", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.asked = [], []
        Thread(target=server.serve_forever, args=[0.01]).start()

        def fetch(*script, names=("a.zip",)):
            server.script += script
            rows = [f"{name}\t{hashlib.md5(CONTENT).hexdigest()}\t{len(CONTENT)}" for name in names]
            (tmp_path / "archives.tsv").write_text("\n".join(["filename\tmd5\tbytes", *rows]))
            return download("test", tmp_path / "out", mirror=url, table=tmp_path / "archives.tsv")

        url = f"http://127.0.0.1:{server.server_port}"
        yield SimpleNamespace(fetch=fetch, asked=server.asked, url=url, out=tmp_path / "out")
        server.shutdown()


@pytest.mark.parametrize(
    ("script", "asked"),
    [
        (["drop", "drop"], [0, STEP, 2 * STEP]),
        (["drop"] * 12, [STEP * i for i in range(13)]),
        (["drop, no length"], [0, STEP]),
        (["hang up", "500", "drop", "503"], [0, 0, 0, STEP, STEP]),
        (["drop", "ignore range"], [0, STEP]),
        (["drop", "drop", "ignore range, drop"], [0, STEP, 2 * STEP, 2 * STEP]),
        (["drop", "wrong range"], [0, STEP, 0]),
        (["drop", "416"], [0, STEP, 0]),
        (["corrupt"], [0, 0]),
    ],
    ids=str,
)
def test_it_continues_through_a_servers_faults(site, script, asked):
    (path,) = site.fetch(*script)
    assert path.read_bytes() == CONTENT
    assert site.asked == asked


def test_a_stalled_transfer_is_taken_up_again(site, monkeypatch):
    monkeypatch.setattr(downloading, "TIMEOUT_SECONDS", 0.4)
    assert site.fetch("stall")[0].read_bytes() == CONTENT


def test_retry_after_is_honoured(site):
    start = time.monotonic()
    site.fetch("429")
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(
    ("script", "message"),
    [(["corrupt"] * 2, "checksum"), (["404"], "404"), (["503"] * 8, "503"), (["login"], "6 bytes instead of")],
)
def test_a_failure_is_named_and_leaves_no_archive(site, script, message):
    with pytest.raises(UserError, match=f"a.zip: .*{message}"):
        site.fetch(*script)
    assert not (site.out / "a.zip").exists()
    assert len(site.asked) == len(script)


def test_a_server_that_is_down_is_not_asked_for_every_archive(site):
    with pytest.raises(UserError, match=r"4\.zip: not tried"):
        site.fetch(*["503"] * 200, names=[f"{i}.zip" for i in range(12)])


def test_a_later_run_fetches_only_what_is_missing_or_damaged(site):
    with pytest.raises(UserError):
        site.fetch("drop", "404")
    site.asked.clear()
    (site.out / "good.zip").write_bytes(CONTENT)
    (site.out / "damaged.zip").write_bytes(bytes(len(CONTENT)))
    paths = site.fetch(names=["a.zip", "good.zip", "damaged.zip"])
    assert [path.read_bytes() for path in paths] == [CONTENT] * 3
    assert sorted(site.asked) == [0, STEP]


def test_the_licence_is_shown_and_space_checked_first(site, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(UserError, match=r"needs 27\.4 GB"):
        download("dcase2020", site.out, mirror=site.url)
    assert "non-commercial" in capsys.readouterr().err
    assert not site.asked


def test_a_disk_that_fills_up_meanwhile(site, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(downloading, "sync", full)
    with pytest.raises(UserError, match="No space left"):
        site.fetch()
    assert not (site.out / "a.zip").exists()


def test_mistaken_names(site):
    with pytest.raises(UserError, match="outside the folder"):
        site.fetch(names=["../a.zip"])
    with pytest.raises(UserError, match="Did you mean dcase2020"):
        known("dcase20")


def test_the_catalogue_is_the_published_one(real_data):
    assert known("dcase2020")[0] + known("dcase2020-eval")[0] == read_archive_table(real_data / "tau2020/archives.tsv")


def test_a_size_that_the_catalogue_lacks_is_asked_for_once(site, monkeypatch):
    archive = Archive("a.zip", "", hashlib.md5(CONTENT).hexdigest(), 0)
    monkeypatch.setattr(downloading, "known", lambda _: ([archive], None))
    for _ in range(2):
        assert download("test", site.out, mirror=site.url)[0].read_bytes() == CONTENT
    assert site.asked == [0, 0]
    assert [archive.size for archive in known("tau2022")[0]] == [0] * 18
