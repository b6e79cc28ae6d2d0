"""The models that a fold builds on: its frozen tagger, the model that it starts from, and its teachers."""

from collections.abc import Sequence
from pathlib import Path

from asc_dist.data.copy import Copy
from asc_dist.data.seen import has_seen
from asc_dist.data.split import Split, splits_of
from asc_dist.errors import UserError, listing
from asc_dist.models import encoders, model_file
from asc_dist.models.classifier import Classifier
from asc_dist.models.complexity import check_budget
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import MODEL, Run
from asc_dist.runs.resolve import EnsembleFolder, identify, model_for_fold
from asc_dist.system.console import say


def check_pretrained(recipe: Recipe, copy: Copy, numbers: Sequence[int]) -> None:
    """Find a missing or unfit earlier model, or a network over its budget, without computing any features."""
    check_size(recipe, copy)
    if recipe.model.backbone:
        encoders.pretrained(recipe.model).features(recipe.features)
    for split in splits_of(copy, recipe, numbers):
        load_pretrained(recipe, copy, split)
        teacher_files(recipe, copy, split)


def check_size(recipe: Recipe, copy: Copy) -> None:
    if recipe.budget.model_dump(exclude_none=True):
        check_budget(recipe.budget, recipe.model, recipe.features, len(copy.classes))


def teacher_files(recipe: Recipe, copy: Copy, split: Split) -> list[Path]:
    """Those of `train.teacher`'s networks that have never met the fold's test clips."""
    if not (name := recipe.train.teacher):
        return []
    match target := identify(Path(name).expanduser()):
        case Run():
            files = [fold.path / MODEL for fold in target.member_folds()]
        case EnsembleFolder():
            files = sorted(target.path.glob(f"members/*/{MODEL}"))
        case _:
            files = [model_for_fold(target, split.number)] if target else []
    if not files or not all(file.is_file() for file in files):
        raise UserError(
            f"train.teacher is {name}, which is no finished run, fold or ensemble. Train it first, for example with "
            "`asc-dist cv probe`."
        )
    met = {file: _met(model_file.seen_hashes(file), copy, split) for file in files}
    if fewest := min(met.values(), key=len):
        raise _leak(
            f"Every network of train.teacher, {name}, has trained on {len(fewest):,} or more", fewest, recipe, split
        )
    return [file for file in files if not met[file]]


def _met(seen_hashes: set[int], copy: Copy, split: Split) -> list[str]:
    return [copy.clips[i].filename for i in split.test if has_seen(seen_hashes, copy.clips[i])]


def _leak(who: str, met: list[str], recipe: Recipe, split: Split) -> UserError:
    if recipe.cv.purpose == "trial":
        share = f" --set data.validation={recipe.data.validation}" * bool(recipe.data.validation)
        clips = "the trials' validation clips"
        how = f"with `asc-dist cv RECIPE --set cv.purpose=trial{share} --out DIR`"
    else:
        clips = f"fold {split.number}'s test clips"
        how = (
            "on this fold, with the same [cv] settings and the data as it is now "
            "(an update can move locations between folds)"
        )
    return UserError(
        f"{who} of {clips} or their locations ({listing(met, 3)}), so the score would be too high. "
        f"Train it {how}, or on other data."
    )


def load_pretrained(
    recipe: Recipe, copy: Copy, split: Split
) -> tuple[Classifier | HubTagger | None, Classifier | None]:
    """The tagger and the model to start from, neither of which may have met the fold's test clips."""
    tagger: Classifier | HubTagger | None = None
    if (name := recipe.model.tagger) and identify(Path(name).expanduser()):
        tagger = _earlier_model("tagger", name, recipe, copy, split)
        if tagger.model.name != "tagger":
            raise UserError(f"model.tagger is {name}, a run of {tagger.model.name}. It must be one of tagger.toml.")
    elif name and Path(name).parts[0] == "runs" and not Path(name).exists():
        raise UserError(
            f"There is no tagger at {name}. Train one with `asc-dist train tagger --data DIR`, or name a pretrained "
            "one: --set model.tagger=MIT/ast-finetuned-audioset-10-10-0.4593"
        )
    elif name:
        tagger = HubTagger(name)
    start = recipe.model.start_from
    return tagger, _earlier_model("start_from", start, recipe, copy, split) if start else None


def _earlier_model(key: str, name: str, recipe: Recipe, copy: Copy, split: Split) -> Classifier:
    target = identify(Path(name).expanduser())
    if not target or not (path := model_for_fold(target, split.number)).is_file():
        raise UserError(f"model.{key} is {name}, which holds no finished model. Train it first.")
    model = model_file.load(path, trust_code=recipe.model.name)
    if met := _met(model.seen_hashes, copy, split):
        raise _leak(f"model.{key}, {path}, has trained on {len(met):,}", met, recipe, split)
    return model


def start_from(classifier: Classifier, parent: Classifier) -> None:
    """Take every layer that fits, and the last one only if the classes are the same."""
    ours, theirs = classifier.features.model_dump(), parent.features.model_dump()
    differences = [f"features.{key} = {value!r}" for key, value in theirs.items() if ours[key] != value]
    own, offered = classifier.network.state_dict(), parent.network.state_dict()
    if own.keys() != offered.keys():
        differences.append(f"model = {parent.model.model_dump(exclude_none=True)}")
    if differences:
        raise UserError(f"model.start_from was trained with {listing(differences)}. Use the same in this recipe.")
    same_classes = classifier.classes == parent.classes
    taken = {k: t for k, t in offered.items() if t.shape == own[k].shape and (same_classes or k[:5] != "head.")}
    classifier.network.load_state_dict(own | taken)
    if fresh := sorted(own.keys() - taken.keys()):
        say(f"Starting from {classifier.model.start_from}, except for {listing(fresh, 4)}.")
