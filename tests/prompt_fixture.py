"""The real click-to-segment model, downloaded once for the whole run."""

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.models.prompting import installation as prompt_install


@pytest.fixture(scope="session")
def prompt_model_directory(tmp_path_factory):
    """For `PromptSegmenter(folder)` or `install(source=folder)`.

    Its grandparent is a DELINEO_HOME.
    """
    for module in ("torch", "transformers"):
        pytest.importorskip(module, reason="click-to-segment needs the torch extra")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELINEO_HOME", str(tmp_path_factory.getbasetemp() / "prompt-home"))
        try:
            if not prompt_install.is_installed():
                prompt_install.install_model(lambda _: None)
        except DelineoError as error:
            if not str(error).startswith("Cannot download"):
                raise
            pytest.skip(f"the model hub cannot be reached: {error}")
        return prompt_install.get_install_directory()
