"""MkDocs hooks: pages whose source is outside the docs directory."""

import ast
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT_DIRECTORY = Path(__file__).parents[1]
_PAGE_BY_ROOT_FILE = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Append each root file as a page, with its links made relative to the docs directory."""
    for file_name, page in _PAGE_BY_ROOT_FILE.items():
        content = (_ROOT_DIRECTORY / file_name).read_text("utf-8").replace("](docs/", "](")
        for linked_file, linked_page in _PAGE_BY_ROOT_FILE.items():
            content = content.replace(f"]({linked_file}", f"]({linked_page}")
        files.append(File.generated(config, page, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Append an mkdocstrings directive to the API page for each name that `delineo` exports.

    `delineo.__all__` is computed at run time from the stub, so mkdocstrings cannot read it.
    """
    if page.file.src_uri != "reference/delineo.md":
        return markdown
    stub = ast.parse((_ROOT_DIRECTORY / "engine/delineo/__init__.pyi").read_text("utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    names = sorted(alias.name for node in imports for alias in node.names)
    return markdown + "".join(f"\n::: delineo.{name}\n" for name in names)
