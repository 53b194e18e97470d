"""Agreement between raters as two heat maps, in SVG."""

import re
from collections.abc import Sequence
from html import escape

from delineo_engine.review.agreement import RaterPair

_CELL_PX, _MARGIN_PX, _GAP_PX = 46, 120, 30
_MAX_NAME_LENGTH = 16
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]")


def render_agreement_svg(pairs: Sequence[RaterPair]) -> str:
    """Two heat maps for each kind of image and class. Darker means closer agreement."""
    names = list(dict.fromkeys(name for pair in pairs for name in (pair.first, pair.second)))
    side = _CELL_PX * len(names)
    subjects = list(dict.fromkeys(pair.subject for pair in pairs))
    width, panel_height = _MARGIN_PX + 2 * (side + _GAP_PX), side + _MARGIN_PX + 30
    height = panel_height * len(subjects)
    panels = [
        f'<g transform="translate(0 {20 + index * panel_height})">'
        + _draw_text(8, -4, _CONTROL_CHARACTERS.sub(" ", subject), "start", 'font-weight="bold"')
        + _draw_heat_maps([pair for pair in pairs if pair.subject == subject], names)
        + "</g>"
        for index, subject in enumerate(subjects)
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(panels)}</svg>'
    )


def _draw_heat_maps(pairs: Sequence[RaterPair], names: list[str]) -> str:
    side, parts = _CELL_PX * len(names), []
    for row, name in enumerate(names):
        parts.append(
            _draw_text(_MARGIN_PX - 8, 34 + (row + 0.5) * _CELL_PX, _truncate_name(name), "end")
        )
    for left, title in ((_MARGIN_PX, "Dice"), (_MARGIN_PX + side + _GAP_PX, "Kappa")):
        parts.append(_draw_text(left + side / 2, 20, title, "middle", 'font-weight="bold"'))
        parts.append(f'<rect x="{left}" y="30" width="{side}" height="{side}" fill="#eceff3"/>')
        for column, name in enumerate(names):
            x, y = left + (column + 0.6) * _CELL_PX, side + 44
            parts.append(
                _draw_text(x, y, _truncate_name(name), "end", f'transform="rotate(-45 {x} {y})"')
            )
        for pair in pairs:
            if (score := getattr(pair, title.lower())) is not None:
                a, b = names.index(pair.first), names.index(pair.second)
                for column, row in ((a, b), (b, a)):
                    parts.append(_draw_cell(left + column * _CELL_PX, 30 + row * _CELL_PX, score))
    return "".join(parts)


def _draw_cell(x: float, y: float, score: float) -> str:
    depth = max(score, 0) ** 2
    fill = bytes(round(255 - depth * (255 - dark)) for dark in (8, 64, 129)).hex()
    text_style = f'fill="{"white" if depth > 0.55 else "black"}"'
    square = (
        f'<rect x="{x}" y="{y}" width="{_CELL_PX}" '
        f'height="{_CELL_PX}" fill="#{fill}" stroke="white"/>'
    )
    return square + _draw_text(
        x + _CELL_PX / 2, y + _CELL_PX / 2 + 4, f"{score:.2f}", "middle", text_style
    )


def _draw_text(x: float, y: float, text: str, anchor: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {style}>{escape(text)}</text>'


def _truncate_name(name: str) -> str:
    name = _CONTROL_CHARACTERS.sub(" ", name)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:7]}…{name[-8:]}"
