"""Text files as spreadsheets, Windows, macOS and people save them."""

import re
import unicodedata
from functools import partial

import pytest

from delineo_engine.cohort.listing import iter_cohort_images
from delineo_engine.core.errors import DelineoError
from delineo_engine.io.tables import read_table
from delineo_engine.review.agreement import compute_table_pairs
from delineo_engine.storage.patients import import_patients
from delineo_engine.storage.project import Project
from faults import formats
from faults.samples import open_annotation, write_slide

decomposed = partial(unicodedata.normalize, "NFD")
GRADES = "id,Ann,Bo\na,7,7\nb,6,6\nc,9,8\nd,7,8\ne,10,9\n"

_ANY_TEXT = {
    "byte order mark": lambda text: "\ufeff" + text,
    "Windows lines": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: text + "\n\n",
}
_TABLES = _ANY_TEXT | {
    "old Mac lines": lambda text: text.replace("\n", "\r"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("0.5", "0,5"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: re.sub("^.*", lambda header: header[0].upper(), text),
    "title and empty rows": lambda text: f"sep=,\nMy study,,\n,,\n{text},,\n",
    "quotes and spaces": lambda text: re.sub(r"[^,\n]+", r' "\g<0> "', text),
}


def saved(path, text):
    path.write_bytes(text.encode())
    return path


def patients_after(table):
    with Project(None) as project:
        open_annotation(project, table.with_name("lame é.tif"))
        import_patients(project, table)
        return project.list_cases()[0].patient_key


def cohort_in(table):
    return [
        (slide.fingerprint, slide.user_mpp, patient)
        for slide, patient in iter_cohort_images(table, None)
    ]


@pytest.mark.parametrize("form", _TABLES)
@pytest.mark.parametrize(
    ("read", "text"),
    [
        (compute_table_pairs, GRADES),
        (patients_after, "file,patient\nlame é.tif,Zoé 1\n"),
        (cohort_in, "path,mpp,patient\nlame é.tif,0.5,Zoé 1\n"),
    ],
    ids=["grades", "patients", "cohort"],
)
def test_table_variants_parse_identically(tmp_path, read, text, form):
    write_slide(tmp_path / "lame é.tif")
    clean = read(saved(tmp_path / "a.csv", text))
    assert clean and read(saved(tmp_path / "Copie de é (2).CSV", _TABLES[form](text))) == clean


@pytest.mark.parametrize("form", _ANY_TEXT)
@pytest.mark.parametrize("name", formats.DOCUMENTS)
def test_document_variants_parse_identically(sound, name, form):
    (path := sound / f"{form} é" / name).parent.mkdir(exist_ok=True)
    read, text = formats.READERS[name], (sound / name).read_text("utf-8")
    assert read(saved(path, text), sound) == read(saved(path, _ANY_TEXT[form](text)), sound)


def test_xml_with_uppercase_names_and_decimal_commas_is_parsed(sound):
    text = (
        (sound / "asap.xml").read_text().replace("60.5", "60,5").replace("Coordinate", "COORDINATE")
    )
    annotation = formats.read_on_slide(saved(sound / "COPY.XML", text), sound)
    assert annotation and annotation == formats.read_on_slide(sound / "asap.xml", sound)


@pytest.mark.parametrize(
    "text",
    [
        GRADES.replace(",7", ",7.00E+00"),
        GRADES + "Total,39,38\n",
        GRADES + "f,NaN,7\n",
        GRADES.replace("Bo\n", "Bo,Remarks\n").replace("6\n", "6,Ask\u2028again\n"),
        GRADES.replace("Bo\n", "Bo,Site\n").replace("6\n", "6,Left\n"),
    ],
)
def test_unrelated_sheet_content_does_not_change_rater_agreement(tmp_path, text):
    (clean,), _ = compute_table_pairs(saved(tmp_path / "a.csv", GRADES))
    pair = compute_table_pairs(saved(tmp_path / "b.csv", text))[0][0]
    assert vars(pair) == pytest.approx(vars(clean))


@pytest.mark.parametrize(
    ("text", "cause"),
    [('id,a\n1,"x\n2,y\n', "'1' leaves a quote open"), ("id,a,A\n1,2,3", "two columns called 'a'")],
)
def test_table_that_would_lose_rows_or_columns_is_rejected(tmp_path, text, cause):
    with pytest.raises(DelineoError, match=cause):
        read_table(saved(tmp_path / "a.csv", text), "id")


def test_equivalent_names_are_normalized_to_one(tmp_path, project):
    write_slide(tmp_path / "lame é.tif")
    table = saved(tmp_path / "a.csv", decomposed("file,patient\nlame é.tif,Zoé\xa01\n"))
    assert patients_after(table) == "Zoé 1"
    for named in (
        project.raters.get_or_create_rater,
        partial(project.label_sets.defaults.get_or_create_class, "region"),
    ):
        assert named("Nécrose a") == named(decomposed("NÉCROSE\xa0a"))
