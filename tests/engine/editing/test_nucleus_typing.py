"""A person's few examples, and the classes that are then proposed for the other nuclei."""

import json
import threading

import numpy as np
import pytest
import shapely
from PIL import Image

from delineo_engine.core.errors import Cancelled, DelineoError, MissingPixelSizeError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.editing import nucleus_typing as slide_typing
from delineo_engine.editing import slide_nuclei_edits as edits
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.models.nucleus_types import saved as saved
from delineo_engine.models.nucleus_types.classifier import NucleusType
from delineo_engine.models.nucleus_types.features import (
    NUCLEUS_FEATURE_NAMES,
    compute_nucleus_features,
)
from delineo_engine.models.nucleus_types.fitting import fit_classifier
from delineo_engine.storage.project import Project
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation

COUNT, WIDTH, HEIGHT = 96, 720, 120
X, Y = 15 + 30 * (np.arange(COUNT) % 24), 15 + 30 * (np.arange(COUNT) // 24)
IS_SMALL = np.random.default_rng(0).random(COUNT) < 0.5
TRUTH = np.where(IS_SMALL, "Small", "Large")
RADII = np.where(IS_SMALL, 5, 9)


def synthetic_image(directory, zoom=1):
    """Small dark discs and large pale ones, at half a micron a pixel unless zoomed."""
    y, x = np.indices((HEIGHT * zoom, WIDTH * zoom)) // zoom + 0.5
    labels = (x // 30 + 24 * (y // 30)).astype(int)
    inside = np.hypot(x - X[labels], y - Y[labels]) < RADII[labels]
    rgb = np.where(IS_SMALL[labels, None], (60, 30, 110), (150, 110, 180))
    rgb = np.where(inside[..., None], rgb, (230, 180, 210))
    noise = np.random.default_rng(zoom).integers(-9, 9, (HEIGHT, WIDTH, 1))
    noise = noise.repeat(zoom, 0).repeat(zoom, 1)
    Image.fromarray(np.uint8(rgb + noise)).save(directory / f"he{zoom}.png")
    Image.fromarray(np.uint16(inside * (labels + 1))).save(directory / f"nuclei{zoom}.png")
    return directory / f"he{zoom}.png"


@pytest.fixture
def case(project, tmp_path):
    """A finished run of two tiles, in which a person has classed the first twelve nuclei."""
    annotation = SlideAnnotation(project, open_slide(synthetic_image(tmp_path)).with_mpp(0.5))
    settings = {"area": annotation.whole_area.wkb_hex, "grid": [(360, 360), (0, 0)]}
    run = annotation.runs.start_run("discs", "1", 1, RunSettings(**settings))
    discs = Nuclei.from_geometries(shapely.buffer(shapely.points(X, Y), RADII))
    for column in (0, 1):
        annotation.nuclei.add_run_tile(
            run, (column, 0), discs.select_by_mask(column == X // 360), column
        )
    for index in range(12):
        assign_classes(annotation, index, TRUTH[index])
    return annotation


def assign_classes(annotation, index, name):
    nucleus = annotation.nuclei.query_bounds((X[index], Y[index]) * 2)
    edits.reclassify_nuclei(
        annotation, nucleus, annotation.classes.get_or_create_class("nucleus", name).id
    )


def read_classes_and_origins(annotation):
    """Each disc's class name and origin."""
    nuclei, classes = (
        Nuclei.concatenate_batches(list(annotation.nuclei.iter_batches())),
        annotation.classes.get_classes_by_id(),
    )
    traits = nuclei.records[np.lexsort(nuclei.centres.round().T)]
    return [classes[each].name for each in traits["class_id"]], traits["origin"].tolist()


def swap_types(classifier):
    return classifier.model_copy(update={"types": classifier.types[::-1]})


def test_unclassified_nuclei_get_a_persistent_proposal_in_one_step(case, project):
    before, step = read_classes_and_origins(case), case.history.get_latest_step_id()
    assert sum(slide_typing.count_examples(case).values()) == 12
    classifier = slide_typing.train_classifier(case)
    assert (classifier.accuracy, case.history.get_latest_step_id()) == (1, step)
    counts = slide_typing.propose_types(case, classifier)
    assert counts == {name: (TRUTH[12:] == name).sum() for name in ("Small", "Large")}
    assert read_classes_and_origins(case) == (list(TRUTH), before[1])
    assert sum(slide_typing.count_examples(case).values()) == 12
    assert case.nuclei.get_classifier_names() == {f"own classifier {classifier.version}"}
    with Project(project.directory) as reopened:
        again = SlideAnnotation(reopened, case.slide)
        assert read_classes_and_origins(again) == read_classes_and_origins(case)
        assert again.history.undo() == "type nuclei"
        assert (read_classes_and_origins(again), again.history.get_latest_step_id()) == (
            before,
            step,
        )
        again.history.redo()
        assert read_classes_and_origins(again)[0] == list(TRUTH)


def test_manual_class_is_preserved_even_if_set_during_typing(case):
    classifier = slide_typing.train_classifier(case)
    assign_classes(case, 20, "Odd")

    def meanwhile(done):
        other = threading.Thread(target=assign_classes, args=(case, 30, "Odd"))
        other.start()
        other.join(20)
        assert not other.is_alive(), "The project is locked"

    slide_typing.propose_types(case, swap_types(classifier), on_progress=meanwhile)
    names, origins = read_classes_and_origins(case)
    assert [i for i in range(COUNT) if names[i] == TRUTH[i]] == list(range(12))
    assert (names[20], names[30], origins[30]) == ("Odd", "Odd", Origin.HAND)


def test_accepting_outlines_does_not_accept_later_types_and_accepted_types_stay(case):
    case.apply_verdict(Verdict.ACCEPTED)
    classifier = slide_typing.train_classifier(case)
    slide_typing.propose_types(case, classifier)
    assert (set(read_classes_and_origins(case)[1][12:]), case.runs.get_verdict()) == (
        {Origin.MODEL},
        None,
    )
    case.apply_verdict(Verdict.ACCEPTED, shapely.box(0, 0, WIDTH, 60))
    slide_typing.propose_types(case, swap_types(classifier))
    names, origins = read_classes_and_origins(case)
    assert (np.array(names) == TRUTH).tolist() == [True] * 48 + [False] * 48
    assert origins[12:] == [Origin.REVIEWED_MODEL] * 36 + [Origin.MODEL] * 48


def test_only_the_area_is_typed_and_locks_hold(case):
    classifier = slide_typing.train_classifier(case)
    slide_typing.propose_types(case, classifier, shapely.box(0, 0, WIDTH, 60))
    assert read_classes_and_origins(case)[0] == [*TRUTH[:48], *["Nucleus"] * 48]
    case.classes.update_class(LabelClass(1, "nucleus", "Nucleus", "#000000", locked=True))
    slide_typing.propose_types(case, classifier)
    assert read_classes_and_origins(case)[0][48:] == ["Nucleus"] * 48
    small = case.classes.get_or_create_class("nucleus", "Small")
    case.classes.update_class(LabelClass(small.id, "nucleus", "Small", "#000000", locked=True))
    with pytest.raises(DelineoError, match="'Small' is locked"):
        slide_typing.propose_types(case, classifier)


def test_cancelling_or_accepting_meanwhile_leaves_no_proposal(case):
    classifier, before = slide_typing.train_classifier(case), read_classes_and_origins(case)[0]

    def cancel(done):
        if done == 1:
            raise Cancelled

    with pytest.raises(Cancelled):
        slide_typing.propose_types(case, classifier, on_progress=cancel)
    with pytest.raises(DelineoError, match="meanwhile"):
        slide_typing.propose_types(
            case, classifier, None, lambda _: case.apply_verdict(Verdict.ACCEPTED)
        )
    assert read_classes_and_origins(case)[0] == before


def test_too_few_examples_and_the_wrong_scale_are_refused(case, project):
    classifier = slide_typing.train_classifier(case)
    unknown = SlideAnnotation(project, open_slide(case.slide.source), case.history)
    with pytest.raises(MissingPixelSizeError):
        slide_typing.propose_types(unknown, classifier)
    with pytest.raises(DelineoError, match="unknown pixel size"):
        saved.save_classifier(slide_typing.train_classifier(unknown), "Mine")
    with pytest.raises(DelineoError, match="or finer"):
        slide_typing.train_classifier(
            SlideAnnotation(project, case.slide.with_mpp(1.1), case.history)
        )
    for _ in range(8):
        case.history.undo()
    with pytest.raises(DelineoError, match="at least 3"):
        slide_typing.train_classifier(case)


def test_a_nucleus_has_the_same_features_alone_as_among_others(case):
    nuclei = case.nuclei.query_bounds(case.slide.bounds)
    together = compute_nucleus_features(case.slide, nuclei, nuclei.select_by_bounds)
    for index in (0, 41, 95):
        alone = compute_nucleus_features(
            case.slide, nuclei.select_by_mask(np.arange(COUNT) == index), nuclei.select_by_bounds
        )
        np.testing.assert_allclose(alone[0], together[index], atol=1e-3)
    radii = np.exp(together[:, NUCLEUS_FEATURE_NAMES.index("shape_area")] / 2) / np.sqrt(np.pi)
    np.testing.assert_allclose(radii, np.ptp(nuclei.boxes[:, ::2], axis=1) / 2, atol=0.2)


@pytest.mark.parametrize(("count", "hidden"), [(2, 0), (3, 0), (2, 8)])
def test_stored_weights_match_scikit_learn_predictions(monkeypatch, count, hidden):
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    kind, seen = MLPClassifier if hidden else LogisticRegression, []
    fit = kind.fit
    monkeypatch.setattr(kind, "fit", lambda m, x, y: seen.append((m, x)) or fit(m, x, y))
    features = np.random.default_rng(0).normal(3, 2, (30, len(NUCLEUS_FEATURE_NAMES)))
    types = [NucleusType(name=str(n), examples=1) for n in range(count)]
    classifier = fit_classifier("", types, features, np.arange(30) % count, 0.5, hidden)
    expected = seen[0][0].predict_proba(seen[0][1])
    type_indices, sureness = classifier.predict_types(features)
    assert type_indices.tolist() == expected.argmax(axis=1).tolist()
    np.testing.assert_allclose(sureness, expected.max(axis=1), atol=1e-4)


def test_classifier_saved_at_20x_types_a_40x_scan_from_the_command_line(
    case, project, delineo, tmp_path
):
    out = tmp_path / "typed.geojson"
    options = "--project", project.directory, "--out", out, "--json"
    delineo("calibrate", case.slide.source, "--mpp", 0.5, "--project", project.directory)
    learned = delineo("classify", case.slide.source, "--keep-as", "Côlon 1", *options).json
    assert sum(learned["typed"].values()) == COUNT - 12
    assert delineo("classifiers", "--json").json["classifiers"] == {"Côlon 1": learned["examples"]}
    files = synthetic_image(tmp_path, zoom=2), tmp_path / "nuclei2.png"
    options = "--classifier", "côlon 1", "--out", out, "--overwrite"
    assert "--mpp" in delineo("classify", *files, *options).error_message
    assert delineo("classify", *files, *options, "--mpp", 0.25).exit_code == 0
    features = json.loads(out.read_text("utf-8"))["features"]
    assert len(features) == COUNT
    for each in features:
        is_small = shapely.geometry.shape(each["geometry"]).area < 600
        assert each["properties"]["classification"]["name"] == ("Small" if is_small else "Large")
        assert each["properties"]["metadata"]["source"] == "model, not reviewed"


def test_bad_names_and_damaged_classifiers_are_refused(case):
    classifier = slide_typing.train_classifier(case)
    path = saved.save_classifier(classifier, "Mine")
    assert saved.load_classifier(path).version == classifier.version
    for name in ("", "../up", "a/b", "MINE", "ends."):
        with pytest.raises(DelineoError, match=r"cannot name|already"):
            saved.save_classifier(classifier, name)
    assert saved.list_classifier_names() == ["Mine"]
    good = json.loads(path.read_text())
    for change, message in [
        ({"format_version": 2, "new": 1}, "newer Delineo"),
        ({"means": good["means"][1:]}, "do not match"),
        ({"layers": [{"weights": [[1.0], [2.0]], "biases": [0, 0]}]}, "do not match"),
        ({"scales": [0] * len(NUCLEUS_FEATURE_NAMES)}, "greater than 0"),
        ({"types": good["types"][:1] * 2}, "same name"),
        ({"mpp": None}, "no pixel size"),
        ({"features": ["mood", *NUCLEUS_FEATURE_NAMES[1:]]}, "unknown feature 'mood'"),
    ]:
        path.write_text(json.dumps(good | change))
        with pytest.raises(DelineoError, match=message):
            slide_typing.propose_types(case, saved.load_classifier("mine"))
    path.write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(DelineoError, match="not a classifier"):
        saved.load_classifier("mine")
