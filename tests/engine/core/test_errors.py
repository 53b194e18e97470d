import pickle
import re
from pathlib import Path

import pytest

import delineo_engine
from delineo._errors import append_api_advice
from delineo_app.cli import advice as command_advice
from delineo_engine.core import errors
from delineo_plugins import advice as window_advice


def format_for_python(error):
    with pytest.raises(type(error)) as raised, append_api_advice(), append_api_advice():
        raise error
    return str(raised.value)


def test_each_front_end_formats_its_own_advice():
    error = errors.MissingPixelSizeError("Unknown.")
    assert command_advice.format_error(error).startswith("Unknown. Give it with --mpp")
    assert window_advice.format_error(error).startswith("Unknown. Set the pixel size")
    assert format_for_python(error).count("mpp=") == 1


def test_a_file_name_that_looks_like_an_option_is_not_rewritten():
    path = Path("scan --mpp --overwrite.nii")
    message = format_for_python(errors.OutputExistsError(f"{path} exists.", path))
    assert message == f"{path} exists. Choose another name, or pass overwrite=True."


def test_error_fields_are_preserved_by_pickle():
    error = pickle.loads(pickle.dumps(errors.ArgumentError("Too large.", "bin_width", 50)))
    assert command_advice.format_error(error) == "Too large. Pass --bin-width 50."


def test_the_engine_names_no_command_line_option():
    paths = Path(delineo_engine.__file__).parent.rglob("*.py")
    option = re.compile(r"(?<![\w-])--(?!python|force|no-deps)[a-z]{3}")
    assert [path.name for path in paths if option.search(path.read_text("utf-8"))] == []
