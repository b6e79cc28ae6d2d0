import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from asc_dist.errors import UserError
from asc_dist.inference.recordings import Recording


def test_floats_on_the_scale_of_int16_are_refused_but_an_overshoot_is_not():
    wave = np.sin(np.arange(800))
    assert np.concatenate(list(Recording.of(1.5 * wave, 8000).blocks(8000))).max() > 1.4
    with pytest.raises(UserError, match="divide them by 32768"):
        list(Recording.of(300 * wave, 8000).blocks(8000))


def test_standard_input_can_be_decoded_twice(wav, monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(wav("a"))))
    recording = Recording.of("-")
    assert [sum(map(len, recording.blocks(rate))) for rate in (8000, 16000)] == [400, 800]
