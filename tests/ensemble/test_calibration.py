import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist.data.clip import Clip
from asc_dist.ensemble import calibration, card
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.combine import Vote, combine
from asc_dist.ensemble.gather import gather
from asc_dist.runs.folder import SCORES, Run
from asc_dist.scoring.calibration import calibration_error, coverage
from asc_dist.scoring.scores import Scores, targets
from tests.toys import RATE

NAMES = list("abcde")


def made_up(scale, count=1500, members=1, seed=0):
    """Labels drawn from known probabilities, and members whose logits are those times `scale`, with noise."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (count, len(NAMES)))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    clips = [Clip(str(i), (NAMES[k],), f"place {i // 3}", None, 1, None, 1.0, str(i)) for i, k in enumerate(labels)]
    outputs = torch.tensor(scale * (logits + random.normal(0, 1, (members, *logits.shape)))).softmax(2).numpy()
    votes = [Vote(NAMES, each, novelty=random.normal(0, 0.2, count)) for each in outputs]
    return combine(votes, NAMES, count), clips


def fitted(evidence, clips):
    return calibration.fit(evidence, clips, targets(clips, NAMES), False)


@pytest.mark.parametrize("scale", [0.3, 3])
@pytest.mark.parametrize("members", [1, 4])
def test_a_calibration_of_single_members_holds_for_their_vote_and_keeps_its_labels(scale, members):
    evidence, clips = made_up(scale, members=members, seed=1)
    probabilities = fitted(*made_up(scale))(evidence).numpy()
    scores = Scores.held_out(NAMES, clips, probabilities, False)
    assert (probabilities.argmax(1) == evidence.probabilities.argmax(1).numpy()).all()
    assert probabilities.max(1).mean() == pytest.approx(coverage(scores).accuracy[-1], abs=0.06)
    assert calibration_error(scores) < 0.08 and np.allclose(probabilities.sum(1), 1)


def test_a_clips_figure_does_not_depend_on_the_labels_of_its_location():
    evidence, clips = made_up(1, count=12)
    wrong = [replace(clip, labels=(NAMES[row.argmin()],)) for clip, row in zip(clips[:3], evidence.probabilities)]
    before, after = (fitted(evidence, each).held_out(evidence, clips) for each in (clips, wrong + clips[3:]))
    assert (before[:3] == after[:3]).all() and not np.allclose(before[3:], after[3:])


def test_an_official_test_set_never_chooses_the_calibration(toy_run, tmp_path):
    def temperature(name, relabel):
        run = Run(shutil.copytree(toy_run.path, tmp_path / name))
        scores = Scores.read(run.fold(1).path / SCORES)
        clips = [replace(c, split="test", labels=relabel(c)) if t else c for c, t in zip(scores.clips, scores.is_test)]
        replace(scores, clips=clips).write(run.fold(1).path / SCORES)
        return ensemble_folder.read_calibration(gather([run]))

    assert temperature("true", lambda clip: clip.labels) == temperature("scrambled", lambda clip: ("bus",))


def test_unfamiliar_sound_falls_below_the_threshold_and_the_data_does_not(toy_run, toy_data):
    model, threshold = asc_dist.load(toy_run.path), ensemble_folder.info(toy_run.ensemble)["threshold"]
    clicks = (np.arange(RATE) % 2000 < 300) * np.random.default_rng(0).normal(0, 0.2, RATE)
    assert model.predict(clicks, RATE).top(1)[0][1] < threshold
    assert np.mean([each.top(1)[0][1] >= threshold for each in model.predict_all(toy_data)]) >= 0.9


def test_the_card_keeps_what_its_user_wrote_and_names_stay_text(toy_run, tmp_path):
    run = Run(shutil.copytree(toy_run.path, tmp_path / "run"))
    path = run.ensemble / card.CARD
    path.write_text(path.read_text() + "Recorded in spring.\n")
    text = (gather([run], kernels=["rbf"]) / card.CARD).read_text()
    assert text.startswith("---") and text.endswith("Recorded in spring.\n") and text.count("## Scores") == 1
    assert "4 network(s) with SVMs" in text and "| tram | 16 |" in text and "place-" not in text
    assert not set(card._text("<b>[a](http://b)|`c`")) & set("<>[]|`:")


def test_predict_loads_an_uploaded_ensemble_from_the_hub(toy_run, toy_data, tmp_path):
    ignored = (toy_run.ensemble / card.IGNORED).read_text().splitlines()
    paths = (path for path in toy_run.ensemble.rglob("*") if path.is_file() and not any(map(path.match, ignored)))
    files, commit = {path.relative_to(toy_run.ensemble).as_posix(): path.read_bytes() for path in paths}, "a" * 40
    assert not any(
        b"place-" in content or b".wav" in content.replace(b"recording.wav", b"") for content in files.values()
    )

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if "/tree/" in self.path:
                rows = [
                    {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                    for k, v in files.items()
                ]
                content = json.dumps(rows).encode()
            elif self.path.startswith("/api/"):
                content = json.dumps(
                    {"id": "me/scenes", "sha": commit, "siblings": [{"rfilename": k} for k in files]}
                ).encode()
            else:
                content = files[self.path.partition(f"{commit}/")[2]]
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    audio = toy_data.parent / "audio/1-0-a.wav"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        words = [sys.executable, "-m", "asc_dist", "predict", "hf://me/scenes", audio, "--json"]
        result = subprocess.run(words, env=os.environ | own, capture_output=True, text=True)
        server.shutdown()
    assert result.returncode == 0, result.stderr
    expected = asc_dist.load(toy_run.path).predict(audio).probabilities
    assert json.loads(result.stdout)["probabilities"] == pytest.approx(expected, abs=1e-6)
