"""One fold's work, checked and ready: its clips, its features and the classifier to train."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from asc_dist.data.copy import Copy
from asc_dist.data.seen import seen_hashes_of
from asc_dist.data.split import Split, is_on, splits_of
from asc_dist.engine import cache, frozen, hardware
from asc_dist.engine.batches import Batches, Sampler
from asc_dist.engine.discriminant import start_head
from asc_dist.engine.earlier_models import check_size, load_pretrained, start_from, teacher_files
from asc_dist.engine.score import score_clips, score_encoded
from asc_dist.engine.teacher import Distillation, distil
from asc_dist.errors import UserError, listing
from asc_dist.features.augment import Augmenter
from asc_dist.features.bandwidth import common_top_hz
from asc_dist.features.crops import Spectrograms
from asc_dist.features.frontend import FrontEnd
from asc_dist.models import encoders
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FoldFolder
from asc_dist.runs.plan import is_multi_label
from asc_dist.scoring.metrics import targets
from asc_dist.scoring.scores import Scores, is_by_file, mean_per_clip
from asc_dist.system import source_code
from asc_dist.system.console import say_once

EXAMPLE_CLIPS = 16  # give a fine-tuned backbone its first statistics, which a short run wouldn't have time to learn


@dataclass(frozen=True)
class FoldSetup:
    recipe: Recipe
    copy: Copy
    split: Split
    spectrograms: Spectrograms
    classifier: Classifier
    encoded: frozen.Encoded | None = None  # by a frozen backbone
    distillation: Distillation | None = None

    @classmethod
    def of(cls, fold: FoldFolder, torch_device: torch.device) -> "FoldSetup":
        """By the settings in the fold's folder. Computes whatever the feature cache lacks."""
        recipe, copy = fold.recipe(), Copy(fold.origin()["data"], fold.origin()["fingerprint"])
        if copy.fingerprint != fold.origin()["fingerprint"]:
            raise UserError(f"The data in {copy.path} has changed since {fold.path} was asked for. Restore it.")
        if code := fold.changed_code():
            raise UserError(
                f"The code of {listing(code)} has changed since {fold.path} was asked for. "
                "Restore it, or choose another --out."
            )
        (split,) = splits_of(copy, recipe, [fold.number])
        check_size(recipe, copy)
        teachers = teacher_files(recipe, copy, split)
        tagger, parent = load_pretrained(recipe, copy, split)
        encoder = encoders.pretrained(recipe.model) if recipe.model.backbone else None
        features = encoder.features(recipe.features) if encoder else recipe.features
        spectrograms = cache.spectrograms(copy, features)
        top_hz = _top_hz(recipe, copy, split, spectrograms if features is recipe.features else None)
        if isinstance(tagger, Classifier):
            tagger.front_end.limit(top_hz)
        if tagger:
            tagger.place(torch_device)
            spectrograms = cache.spectrograms(copy, recipe.features, tagger)
        torch.default_generator.manual_seed(recipe.train.seed)
        classifier = Classifier(
            recipe.features,
            recipe.model,
            copy.classes,
            multi_label=is_multi_label(recipe, copy),
            tagger=tagger,
            tagger_size=None if spectrograms.tagger_embeddings is None else spectrograms.tagger_embeddings.shape[1],
            encoder=encoder,
        )
        classifier.front_end.limit(top_hz)
        classifier.by_file = is_by_file(copy.clips)
        classifier.code = source_code.digests([recipe.model.name] if recipe.model.is_users_own else [])
        inherited = [earlier.seen_hashes for earlier in (tagger, parent) if isinstance(earlier, Classifier)]
        # A trial is tested on its validation clips. If they counted as seen, no model could teach another trial.
        seen = (copy.clips[i] for i in split.train + split.validation if i not in split.test)
        classifier.seen_hashes = seen_hashes_of(seen).union(*inherited)
        if parent:
            start_from(classifier, parent)
        distillation = distil(teachers, classifier, fold, copy, split, torch_device) if teachers else None
        if distillation:
            classifier.seen_hashes |= distillation.seen_hashes
        if hardware.has_room(torch_device, spectrograms.nbytes):
            spectrograms = spectrograms.to(torch_device)
        classifier.place(torch_device)
        encoded = frozen.encode(copy, classifier, spectrograms, recipe.augment) if recipe.model.is_frozen else None
        return cls(recipe, copy, split, spectrograms, classifier, encoded, distillation)

    @functools.cached_property
    def truth(self) -> np.ndarray:
        """(training clips, classes), bool."""
        return targets([self.copy.clips[i] for i in self.split.train], self.copy.classes)

    def batches(self) -> Sampler:
        clips, recipe, torch_device = self.split.train, self.recipe, self.classifier.torch_device
        if self.encoded:
            return frozen.EncodedBatches(self.encoded, clips, self.truth, recipe, torch_device)
        augmenter = Augmenter(recipe.augment, self.classifier.front_end)
        if self.distillation:
            return self.distillation.batches(self.spectrograms, augmenter, recipe, torch_device)
        return Batches(self.spectrograms, clips, self.truth, augmenter, recipe, torch_device)

    def network_to_train(self) -> nn.Module:
        """The part of the classifier that learns, as it is before the first step."""
        classifier, clips = self.classifier, self.split.train
        if self.encoded:
            outputs, rows = self.encoded.of(clips).flatten(0, 1), self.encoded.counts[clips] * len(self.encoded.views)
            trained = [self.copy.clips[i] for i in clips]
            start_head(classifier, outputs, trained, self.truth, rows, self.recipe.data.balance)
        elif self.recipe.model.backbone:
            some = np.array(clips[:: -(-len(clips) // EXAMPLE_CLIPS)])
            crops = classifier.front_end(self.spectrograms.cut(some, np.zeros_like(some), classifier.torch_device)[0])
            classifier.backbone.freeze_unused(crops[:1, None])
            with torch.no_grad():
                classifier.backbone.set_statistics(
                    torch.cat([classifier.backbone.encoder(x[None, None]) for x in crops])
                )
        network = classifier.network
        return self.distillation.student(network, self.recipe) if self.distillation else network.learning_part()

    def score(self, clips: Sequence[int], advance: Callable[[int], None] | None = None) -> Scores:
        if encoded := self.encoded:
            crops = score_encoded(self.classifier, encoded.views[0][encoded.rows(clips)], encoded.counts[list(clips)])
            if advance:
                advance(len(crops.embeddings))
        else:
            crops = score_clips(self.classifier, self.spectrograms, clips, advance)
        tested = self.split.test
        if not tested.keys().isdisjoint(clips) and not np.isfinite(crops.probabilities).all():
            raise UserError("Training diverged: the scores are NaN. Start anew with a lower train.learning_rate.")
        return Scores(
            self.copy.classes,
            [replace(self.copy.clips[i], fold=tested.get(i)) for i in clips],
            np.array([i in tested for i in clips]),
            mean_per_clip(crops.probabilities, crops.counts),
            crops.embeddings,
            crops.counts,
            self.classifier.multi_label,
        )


def _top_hz(recipe: Recipe, copy: Copy, split: Split, spectrograms: Spectrograms | None) -> float | None:
    """From the training clips alone. A network that takes samples has no `spectrograms` yet."""
    if not is_on(recipe.data.equal_bandwidth, copy):
        return None
    clips = [copy.clips[i] for i in split.train]
    spectrograms = spectrograms or cache.spectrograms(copy, recipe.features)
    truth, locations = targets(clips, copy.classes), [clip.location for clip in clips]
    if top_hz := common_top_hz(FrontEnd(recipe.features), spectrograms, split.train, truth, locations):
        say_once(
            f"Some classes have more narrow-band recordings than others, so fold {split.number} uses only the sound "
            f"below {top_hz / 1000:.1f} kHz. If bandwidth is what you want to classify, set data.equal_bandwidth=false."
        )
    return top_hz
