"""delineo features, classify, train-types and train-radiomics"""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from delineo_app.cli import options
from delineo_app.cli.console import print_result, show_progress
from delineo_app.cli.training import format_scores

_RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a shipped name.")]
_DataDirectory = Annotated[Path, Option("--data", help="The folder of the recipe's data.")]
_OutputDirectory = Annotated[Path, Option("--out", "-o", help="The folder for the model.")]
_Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key.")]


def write_features(
    image_path: options.ImagePath,
    mask: Annotated[Path, Argument(metavar="MASK", help="A label image or mask, or outlines.")],
    out: Annotated[Path, Option("--out", "-o", help="The .csv file to write.")],
    bin_width: Annotated[float, Option(help="Grey values to a level.")] = 25,
    in_plane: Annotated[bool, Option("--2d", help="Take neighbours within a slice only.")] = False,
    patch_px: Annotated[
        int | None, Option("--patch", min=2, max=5000, help="A row for each square of this side.")
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write 70 texture features for each nucleus, patch or lesion."""
    from delineo_engine.services.texture import TextureRequest, write_texture_features

    image = options.open_calibrated_image(image_path, volume, mpp, project_directory)
    request = TextureRequest(image, mask, out, overwrite, bin_width, in_plane, patch_px)
    with show_progress("Measuring texture") as on_progress:
        result = write_texture_features(request, on_progress)
    count = result.row_count
    print_result(
        as_json, f"{count:,} rows in {out}.", out=out, rows=count, warnings=result.warnings
    )


def run_classify(
    image_path: options.ImagePath,
    out: options.OutputPath,
    nuclei: Annotated[
        Path | None, Argument(metavar="[NUCLEI]", help="A file of nuclei, for the project's.")
    ] = None,
    classifier_name: Annotated[
        str | None,
        Option("--classifier", help="A kept one, or its file. By default, one is learned here."),
    ] = None,
    keep_as: Annotated[
        str | None,
        Option("--keep-as", metavar="NAME", help="Keep the classifier for other slides."),
    ] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
    rater: options.RaterName = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Type a slide's nuclei, from those that you classed or with a kept classifier."""
    from delineo_engine.services.images import ImageRequest, open_image
    from delineo_engine.services.nucleus_types import ClassifyToFileRequest, classify_to_file

    image = (
        options.open_calibrated_image(image_path, volume, mpp, project_directory)
        if nuclei
        else open_image(ImageRequest(image_path, volume, mpp))
    )
    with (
        nullcontext(nuclei) if nuclei else options.open_project(project_directory, rater) as source,
        show_progress("Typing") as on_progress,
    ):
        request = ClassifyToFileRequest(image, source, out, overwrite, classifier_name, keep_as)
        result = classify_to_file(request, on_progress)
    counts, classifier = result.counts, result.classifier
    summary = ", ".join(f"{count:,} {name}" for name, count in Counter(counts).most_common())
    print_result(
        as_json,
        f"{summary or 'No nucleus needed a type'}: not yet reviewed, in {out}.",
        out=out,
        typed=counts,
        examples={each.name: each.examples for each in classifier.types},
        accuracy=classifier.accuracy,
        kept=result.classifier_path,
        warnings=result.warnings,
    )


def show_classifiers(as_json: options.JsonFlag = False) -> None:
    """List the classifiers of nuclei that you have kept."""
    from delineo_engine.services.nucleus_types import list_classifiers

    result = list_classifiers()
    example_counts = {
        name: {each.name: each.examples for each in classifier.types}
        for name, classifier in result.classifiers.items()
    }
    lines = [
        f"{name}: " + ", ".join(f"{kind} ({count} examples)" for kind, count in types.items())
        for name, types in example_counts.items()
    ]
    directory = result.directory
    text = "\n".join([*lines, f"{len(example_counts)} kept in {directory}."])
    print_result(
        as_json, text, classifiers=example_counts, folder=directory, warnings=result.warnings
    )


def train_types(
    recipe_name: _RecipeName,
    data: _DataDirectory,
    out: _OutputDirectory,
    changes: _Overrides = None,
    test: Annotated[bool, Option("--test/--no-test", help="Score the test split.")] = True,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Make a model that outlines nuclei and types them."""
    from delineo_training.services.nucleus_types import TypeTrainingRequest, train_type_model

    request = TypeTrainingRequest(recipe_name, data, out, changes or (), test, overwrite)
    with show_progress(f"Training {recipe_name}") as on_progress:
        scores = train_type_model(request, on_progress).scores_by_split
    lines = [f"{split}: {format_scores(each)}" for split, each in scores.items()]
    print_result(as_json, "\n".join([*lines, f"The model is in {out}."]), out=out, scores=scores)


def train_radiomics(
    recipe_name: _RecipeName,
    data: _DataDirectory,
    out: _OutputDirectory,
    changes: _Overrides = None,
    device: options.DeviceName = "auto",
    as_json: options.JsonFlag = False,
) -> None:
    """Run the radiomics paper's three stages, cross-validated by patient."""
    from delineo_training.services.nucleus_types import RadiomicsRequest, train_radiomics_model

    request = RadiomicsRequest(recipe_name, data, out, changes or (), device)
    with show_progress("Patches, classifiers and networks") as on_progress:
        study = train_radiomics_model(request, on_progress)
    lines = [f"{study.patches:,} patches of {study.patients} patients."]
    lines += [
        "{features}{0}, {classifier}: accuracy {accuracy:.3f}".format(
            " after LASSO" * row["lasso"], **row
        )
        for row in study.classifiers
    ]
    lines += [
        f"{row['trained on']}: {format_scores(dict([*row.items()][2:]))}" for row in study.networks
    ]
    text = "\n".join([*lines, f"The tables and the model are in {out}."])
    print_result(as_json, text, out=out, **vars(study))
