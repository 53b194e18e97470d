import numpy as np
import pytest

from delineo_engine.core.errors import Cancelled
from delineo_engine.services.cases import (
    AddImagesRequest,
    LinkRequest,
    LinkRole,
    LoadCaseRequest,
    PatientRequest,
    add_images,
    assign_patient,
    link_image,
    list_worklist,
    load_case,
    open_annotation,
)
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti


@pytest.fixture
def study_directory(tmp_path):
    for name, slice_count in (("Localiser", 2), ("T2", 5)):
        write_dicom_series(
            tmp_path / "study" / name,
            np.zeros((slice_count, 8, 8)),
            make_geometry(slice_count),
            "MR",
            SeriesDescription=name,
            PatientName="Doe",
            PatientID="7",
            StudyInstanceUID="1.2.3",
            FrameOfReferenceUID="1.2.4",
        )
    return tmp_path / "study"


def test_adding_links_the_series_and_reports_an_unreadable_path(project, study_directory):
    added = add_images(AddImagesRequest(project, [study_directory / "absent", study_directory]))
    assert len(added.warnings) == 1 and "absent" in added.warnings[0]
    assert added.preferred_case.name == "MR T2 (5)"
    (link,) = project.list_linked_images(added.preferred_case)
    assert (link.role, link.sequence) == (LinkRole.SEQUENCE, "Localiser")
    request = LoadCaseRequest(project, link.case, project.rater, project.create_image_opener())
    assert open_annotation(project, link.case, load_case(request).image).image.shape == (2, 8, 8)


def test_cancelled_adding_stores_nothing(project, study_directory):
    def cancel_after_reading(fraction):
        if fraction:
            raise Cancelled

    with pytest.raises(Cancelled):
        add_images(AddImagesRequest(project, [study_directory]), cancel_after_reading)
    assert list_worklist(project) == []


def test_worklist_gives_each_case_its_patient_and_study(project, study_directory, tmp_path):
    write_nifti(path := tmp_path / "registered.nii", make_noise((3, 8, 8)), make_geometry(3))
    series, _, registered = add_images(AddImagesRequest(project, [study_directory, path])).cases
    assert list_worklist(project)[2].patient is None
    assign_patient(PatientRequest(project, registered, "Doe · 7"))
    first, second, third = list_worklist(project)
    assert first.patient == second.patient == third.patient
    assert (first.study.uid, second.study, third.study) == ("1.2.3", first.study, None)
    links = link_image(LinkRequest(project, series, third.case, LinkRole.SEQUENCE))
    assert [link.case for link in links] == [second.case, third.case]
