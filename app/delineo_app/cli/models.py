"""delineo models"""

from pathlib import Path
from typing import Annotated

import typer

from delineo_app.cli import options
from delineo_app.cli.console import print_result, print_warnings, show_progress

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def run_models(context: typer.Context, as_json: options.JsonFlag = False) -> None:
    """List the models, or add one."""
    if context.invoked_subcommand is None:
        show_models(as_json)


@app.command("list")
def show_models(as_json: options.JsonFlag = False) -> None:
    """List the models, with their scores and terms."""
    from delineo_engine.services.models import get_prompt_model_status, list_models

    lines, cards, prompt_model = [], [], get_prompt_model_status()
    for entry in list_models():
        card = entry.model.card
        lines.append(f"{card.name}: {card.description} {entry.note}".strip())
        for split, scores in card.scores.items():
            values = ", ".join(f"{name} {value:.3g}" for name, value in scores.items())
            lines.append(f"    {split}: {values}")
        lines.append(f"    {card.licence}")
        cards.append({**card.model_dump(), "folder": entry.model.directory, "note": entry.note})
    name, is_installed = prompt_model.name, prompt_model.is_installed
    advice = "" if is_installed else f" Not installed. Run: delineo models add {name}"
    lines.append(f"{name}: Click-to-segment, for any structure.{advice}")
    status = {"name": name, "installed": is_installed}
    print_result(as_json, "\n".join(lines), models=cards, click_to_segment=status)


@app.command("add")
def install_model(
    name: Annotated[
        str, typer.Argument(help="A model's folder, a Hugging Face repository, or sam2.1-tiny.")
    ],
    source: Annotated[
        Path | None, typer.Option("--from", help="Copy sam2.1-tiny from this folder.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Add a model with a card, or download the click-to-segment model."""
    from delineo_engine.services.models import AddModelRequest, add_model

    with show_progress(f"Adding {name}") as on_progress:
        result = add_model(AddModelRequest(name, overwrite, source), on_progress)
    print_warnings(result.warnings)
    print_result(as_json, f"Added {result.name}.", name=result.name, folder=result.directory)
