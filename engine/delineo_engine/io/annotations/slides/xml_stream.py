"""XML annotations of any size, an element at a time, in any letter case."""

from collections.abc import Generator
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource

_VERTEX_TAGS = ("vertex", "coordinate", "v")
_VERTEX_PARENT_TAGS = ("region", "annotation")
_MAX_DEPTH = 100


class Element(NamedTuple):
    tags: tuple[str, ...]
    """The tag path from the root to this element."""
    attributes: dict[str, str]
    vertices: list[dict[str, str]]
    """The vertices' raw attributes: see `parse_vertex_attribute`."""


def iter_elements(source: AnnotationSource) -> Generator[Element, None, None]:
    """Yield elements at their end tags. Vertices are attached to the enclosing outline."""
    open_elements, closed_elements, vertices = (
        list[Element | None](),
        list[Element](),
        list[dict[str, str]](),
    )
    tags, normalized_tags = list[str](), dict[str, str]()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        tag = normalized_tags.get(tag) or normalized_tags.setdefault(
            tag, tag.rpartition(":")[2].lower()
        )
        if tag in _VERTEX_TAGS:
            vertices.append(attributes)
            open_elements.append(None)
        else:
            tags.append(tag)
            open_elements.append(Element(tuple(tags), _normalize_attributes(attributes), []))
            if len(tags) > _MAX_DEPTH:
                raise RecursionError

    def end_element(_: str) -> None:
        if element := open_elements.pop():
            if tags.pop() in _VERTEX_PARENT_TAGS:
                element.vertices.extend(vertices)
                vertices.clear()
            closed_elements.append(element)

    def reject_entity(*_: object) -> NoReturn:
        raise make_entity_error(source)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.EntityDeclHandler = reject_entity
    with source.open() as file:
        has_data = True
        while has_data:
            has_data = bool(data := file.read(1 << 16))
            try:
                parser.Parse(data, not has_data)
            except expat.ExpatError as error:
                raise make_syntax_error(source, error) from None
            yield from closed_elements
            closed_elements.clear()


def make_entity_error(source: AnnotationSource) -> InvalidFileError:
    return InvalidFileError(
        f"{source.name} declares XML entities, which can exhaust memory or read other files. "
        "Export it again from the program that drew it.",
        source.path,
    )


def make_syntax_error(source: AnnotationSource, error: Exception) -> InvalidFileError:
    return InvalidFileError(f"{source.name} is cut off or is not XML: {error}.", source.path)


def parse_vertex_attribute(
    vertices: list[dict[str, str]], key: str, default: str = ""
) -> list[float]:
    """Parse attribute `key` of each vertex. An exact-case match is tried first, for speed."""
    try:
        return [float(vertex[key]) for vertex in vertices]
    except (KeyError, ValueError):
        texts = (_normalize_attributes(vertex).get(key.lower(), default) for vertex in vertices)
        return [parse_decimal(text, f"A vertex's {key}") for text in texts]


def _normalize_attributes(attributes: dict[str, str]) -> dict[str, str]:
    return {key.lower(): value.strip() for key, value in attributes.items()}
