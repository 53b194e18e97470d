"""Every front end lists the same models."""

import pytest

import delineo
from phantoms import make_geometry, make_noise, write_dicom_series


def list_titles(combo):
    """The chooser's titles, without the suffix that marks a model with a warning."""
    return sorted(
        combo.itemText(index).removesuffix(", no better") for index in range(combo.count())
    )


def run_window(front_ends, image_path):
    front_ends.user.open_paths(image_path)
    return list_titles(front_ends.user.window.segment_panel.model_combo)


def run_napari(front_ends, image_path):
    panel = front_ends.create_panel("segment")
    front_ends.viewer.open(image_path, plugin="delineo")
    panel.reset_choices()
    return list_titles(panel.panel.model_combo)


@pytest.mark.parametrize("run_front_end", [run_window, run_napari])
@pytest.mark.parametrize(("kind", "model"), [("slide", "nuclei"), ("volume", "liver-ct")])
def test_model_chooser_matches_api(front_ends, small_slide_path, run_front_end, kind, model):
    image_path = small_slide_path if kind == "slide" else front_ends.directory / "ct"
    if kind == "volume":
        write_dicom_series(image_path, make_noise((4, 20, 20)), make_geometry(4))
    cards = delineo.models(delineo.open(image_path))
    assert model in cards and len(cards) < len(delineo.models())
    assert run_front_end(front_ends, image_path) == sorted(card.title for card in cards.values())


def test_command_matches_api(front_ends):
    rows = front_ends.run_command("models", "list")["models"]
    expected = [(name, card.title, card.scores) for name, card in delineo.models().items()]
    assert expected and [(row["name"], row["title"], row["scores"]) for row in rows] == expected
