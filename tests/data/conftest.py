import io
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile


@pytest.fixture
def wav():
    """`wav(name)` is a short sound that depends on the name; `wav(name, folder)` also saves it there."""

    def make(name, folder=None):
        file = io.BytesIO()
        noise = np.random.default_rng(zlib.crc32(name.encode())).uniform(-0.5, 0.5, 400)
        soundfile.write(file, noise, 8000, format="WAV")
        if folder:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.getvalue())
        return file.getvalue()

    return make


@pytest.fixture
def lay_out(tmp_path, wav, monkeypatch):
    """Makes the folder `set` from audio files' names, and tables' names with their lines."""
    monkeypatch.chdir(tmp_path)

    def make(names, tables=None):
        for name in names.split():
            wav(name, Path("set"))
        for name, lines in (tables or {}).items():
            Path("set", name).parent.mkdir(parents=True, exist_ok=True)
            Path("set", name).write_text("\n".join(lines), encoding="utf-8")

    return make
