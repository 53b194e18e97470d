"""The CRF's parameters."""

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from delineo_engine.core.validation import Strict


class CrfWeights(Strict):
    """Potts weights and kernel widths.

    Distances are in the finest pixels of the image being refined. `colour_sigma` is in levels of
    8-bit RGB; other images are scaled so that neighbouring pixels typically differ by 5 levels.
    """

    appearance: float = Field(default=3.0, ge=0, le=40)
    smoothness: float = Field(default=1.0, ge=0, le=40)
    appearance_sigma_px: float = Field(default=2.0, gt=0, le=50)
    smoothness_sigma_px: float = Field(default=1.0, gt=0, le=50)
    colour_sigma: PositiveFloat = 15.0
    iterations: PositiveInt = 5
