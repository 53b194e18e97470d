"""The base of every validated document, such as a card or a recipe."""

from pydantic import (
    BaseModel,
    ConfigDict,
)


class Strict(BaseModel):
    """A misspelt key in a card or a recipe is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
