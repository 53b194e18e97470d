from dataclasses import replace

import numpy as np

from delineo_engine.core.label_class import ClassCategory
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.models.card import Card
from delineo_engine.models.inference.volume import VolumeResult
from delineo_engine.models.registry import Model, load_model
from delineo_engine.storage.class_roles import set_organ
from measured_shapes import SHAPE, create_study

STRUCTURES = [
    {"name": "A", "value": 1},
    {"name": "Kidney", "value": 2, "kind": "lesion"},
    {"name": "Spleen", "value": 3, "kind": "lesion", "parent": "Kidney"},
]


def test_slide_classes_have_the_category_of_their_kind(annotation):
    classes = annotation.classes.list_by_kind("nucleus", "region")
    assert {(each.kind, each.category) for each in classes} == {
        ("nucleus", ClassCategory.CELL_TYPE),
        ("region", ClassCategory.REGION),
    }


def test_category_from_a_card_overrides_names_until_the_user_chooses(project, tmp_path):
    annotation, liver = create_study(project, tmp_path / "ct", []), load_model("liver-ct")
    table = liver.card.model_dump()
    table["task"]["structures"] = STRUCTURES
    segments = []
    for margin, structure in enumerate(STRUCTURES, 1):
        mask = np.zeros(SHAPE, bool)
        mask[margin:-margin, 10 * margin : -10 * margin, 10 * margin : -10 * margin] = True
        segments.append(Segment.from_dense_mask(structure["name"], None, mask))
    model = Model(liver.directory, Card.model_validate(table))
    annotation.store_run(model, VolumeResult(segments, []), annotation.whole_box, False)
    organ, lesion, subregion = annotation.classes.list_by_kind("volume")[-3:]
    assert [(each.category, each.parent_id) for each in (organ, lesion, subregion)] == [
        ("organ", None),
        ("lesion", None),
        ("sub-region", lesion.id),
    ]
    annotation.classes.update_class(replace(lesion, name="Pancreas"))
    assert [each.label.id for each in measure_volume(annotation, None).lesions] == [lesion.id]
    set_organ(annotation, lesion, True)
    assert [each.label.id for each in measure_volume(annotation, None).lesions] == [subregion.id]
