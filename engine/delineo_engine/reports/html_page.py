"""The report's data model, and its rendering as a self-contained HTML page."""

import base64
import io
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
from PIL.Image import Image

from delineo_engine.measurement.formatting import Table

DISCLAIMER = "Made with research software, which is not a certified medical device."
WIDTH_PX = 680
"""The printable width of A4 at 96 dpi."""

Rgb = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Figure:
    picture: Image
    title: str
    caption: str = ""
    key: dict[str, Rgb] = field(default_factory=dict)
    """The legend: the outline colour for each name."""
    is_plot: bool = False

    @property
    def address(self) -> str:
        data, kind = io.BytesIO(), "png" if self.is_plot else "jpeg"
        self.picture.save(data, kind, **({} if self.is_plot else {"quality": 90, "subsampling": 0}))
        return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str
    rgb: Rgb = (59, 110, 168)


@dataclass(frozen=True)
class Section:
    """A report section. Fields are rendered in declaration order."""

    title: str
    headline: str = ""
    lead: list[str] = field(default_factory=list)
    table: Table | None = None
    bars: list[Bar] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    across: int = 2
    """The number of figures per row."""


@dataclass(frozen=True)
class Report:
    title: str
    subject: str
    """The patient, study and image, as one line for the page footer."""
    facts: dict[str, str]
    cautions: list[str]
    sections: list[Section]

    def render_html(self, in_browser: bool = True) -> str:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["hex"] = lambda rgb: f"#{bytes(rgb).hex()}"
        template = (files("delineo_resources") / "report.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(
            report=self, in_browser=in_browser, caution=DISCLAIMER, width=WIDTH_PX
        )
