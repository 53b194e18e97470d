"""The action registry. Menus, buttons, keys, the key list and the palette all derive from it.

Declare an action on its handler, and pass the handler's object to `register_handlers`:

    @ActionSpec("undo", "Undo", menu="Edit/1_history", keys="Ctrl+Z")
    def undo_edit(self) -> None: ...

`registry["undo"]` is then the `QAction` for a button. Slide keys follow QuPath, and volume keys
follow PACS viewers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from app_model import Application
from app_model.backends.qt import QCommandRuleAction
from app_model.expressions import parse_expression
from app_model.types import Action, MenuItem, MenuRule
from PySide6.QtGui import QAction, QIcon, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from delineo_engine.core.errors import InvalidStateError

if TYPE_CHECKING:
    from delineo_plugins.session import Session

ALWAYS_ENABLED = "True"
"""The enablement of an action that needs no open case."""


@dataclass(frozen=True)
class ActionSpec:
    """One command. As a decorator, it declares a method to be the command's handler."""

    id: str
    title: str
    menu: str = ""
    """'Menu/group'. Groups are sorted by name, with a separator between them."""
    keys: str = ""
    """Qt key sequences, separated by spaces. app-model's own bindings name physical keys, so they
    cannot express '+' or '?', or distinguish Enter from Return."""
    volume_keys: str | None = None
    """Replaces `keys` on a volume."""
    kind: Literal["slide", "volume"] | None = None
    """The only kind of image on which the action is visible."""
    enablement: str = "has_case"
    """An app-model expression over the registry's context."""
    toggled: str | None = None
    """An expression for the checked state. It makes the action checkable."""
    short_title: str = ""
    tooltip: str = ""
    category: str = ""
    """The heading in the palette and the key list. The default is the menu's name."""
    icon: str = ""
    auto_repeat: bool = False
    """Off by default, or a held key would accept the next case as well."""
    palette: bool = True
    args: tuple[object, ...] = ()
    """Passed to the handler, so that several actions can share one."""

    def __call__[F: Callable[..., object]](self, handler: F) -> F:
        vars(handler).setdefault("action_specs", []).insert(0, self)
        return handler

    @property
    def heading(self) -> str:
        return self.category or self.menu.partition("/")[0]

    def get_keys(self, kind: str) -> list[QKeySequence]:
        keys = self.volume_keys if kind == "volume" and self.volume_keys is not None else self.keys
        return [QKeySequence(key) for key in keys.split() if self.kind in (None, kind)]


class ActionRegistry(Mapping[str, QAction]):
    """The actions of one window or dock widget, by id.

    The context holds `kind`, `has_case`, every field of `Settings`, and what `update_context` sets.
    Any other name in an expression is False.
    """

    def __init__(self, parent: QWidget, session: Session) -> None:
        self._parent, self._session = parent, session
        self._app = Application(f"delineo-{uuid4()}", raise_synchronous_exceptions=True)
        parent.destroyed.connect(partial(_destroy_application, self._app.name))
        self.specs: dict[str, ActionSpec] = {}
        self._actions: dict[str, Any] = {}
        self._context: dict[str, object] = defaultdict(bool, kind="slide")
        settings_changed = session.workspace.settings_changed
        for signal in (session.opened, session.cases_changed, session.case_changed):
            signal.connect(self._update_session_context)
        settings_changed.connect(self._update_session_context)
        self._update_session_context()

    def __getitem__(self, action_id: str) -> QAction:
        action: QAction = self._actions[action_id]
        return action

    def __iter__(self) -> Iterator[str]:
        return iter(self._actions)

    def __len__(self) -> int:
        return len(self._actions)

    def __hash__(self) -> int:
        return id(self)

    @property
    def kind(self) -> str:
        """The image kind of the open case, or of the last one if none is open."""
        return str(self._context["kind"])

    def register_action(self, spec: ActionSpec, handler: Callable[..., object]) -> QAction:
        """A `DelineoError` from `handler` is shown to the user. A duplicate id is a ValueError."""

        def execute_action() -> None:
            self._session.workspace.jobs.run_guarded(partial(handler, *spec.args))
            self._refresh_action(spec.id)  # Qt toggled the check mark, even if `handler` refused.

        menu_id, _, group = spec.menu.partition("/")
        rule: Action[..., None] = Action(
            id=spec.id,
            title=spec.title,
            callback=execute_action,
            enablement=parse_expression(spec.enablement),
            toggled=parse_expression(spec.toggled) if spec.toggled else None,
            menus=[MenuRule(id=menu_id, group=group)] if menu_id else None,
            palette=spec.palette,
        )
        self._app.register_action(rule)
        self.specs[spec.id] = spec
        self._actions[spec.id] = QCommandRuleAction(rule, self._app, self._parent)
        action = self[spec.id]
        action.setIconText(spec.short_title or spec.title)
        action.setAutoRepeat(spec.auto_repeat)
        if spec.icon:
            action.setIcon(QIcon(spec.icon))
        self._bind_keys(spec)
        self._refresh_action(spec.id)
        self._parent.addAction(action)
        return action

    def register_handlers(self, owner: object) -> None:
        """Register every method of `owner` that has an `ActionSpec`, in order of definition."""
        for name, member in vars(type(owner)).items():
            for spec in getattr(member, "action_specs", ()):
                self.register_action(spec, getattr(owner, name))

    def update_context(self, **values: object) -> None:
        changed = {name for name, value in values.items() if self._context[name] != value}
        self._context.update(values)
        for spec in self.specs.values() if changed else ():
            if "kind" in changed:
                self._bind_keys(spec)
            self._refresh_action(spec.id)

    def populate_menu(self, menu: QMenu, menu_id: str) -> QMenu:
        for group in self._app.menus.iter_menu_groups(menu_id):
            menu.addSeparator()  # Qt hides a leading separator.
            menu.addActions([self[item.command.id] for item in group if isinstance(item, MenuItem)])
        return menu

    def list_palette_specs(self) -> list[ActionSpec]:
        """The commands for the current kind of image, enabled or not."""
        items = self._app.menus.get_menu(self._app.menus.COMMAND_PALETTE_ID)
        specs = (self.specs[item.command.id] for item in items if isinstance(item, MenuItem))
        return [spec for spec in specs if spec.kind in (None, self.kind)]

    def format_shortcut(self, action_id: str) -> str:
        return self[action_id].shortcut().toString(QKeySequence.SequenceFormat.NativeText)

    def _update_session_context(self, *_: object) -> None:
        session = self._session
        self.update_context(
            kind=session.case.kind if session.case else self.kind,
            has_case=session.editor is not None,
            **asdict(session.workspace.settings),
        )

    def _bind_keys(self, spec: ActionSpec) -> None:
        action = self[spec.id]
        action.setVisible(spec.kind in (None, self.kind))
        action.setShortcuts(spec.get_keys(self.kind))
        shortcut = self.format_shortcut(spec.id)
        details = f" ({shortcut})" * bool(shortcut) + f"\n{spec.tooltip}." * bool(spec.tooltip)
        action.setToolTip(spec.title + details)

    def _refresh_action(self, action_id: str) -> None:
        self._actions[action_id].update_from_context(self._context)


def require_editor[E](session: Session, editor_type: type[E]) -> E:
    """Return the open editor, which must be an `editor_type`."""
    if not isinstance(session.editor, editor_type):
        raise InvalidStateError("Open an image first.")
    return session.editor


def _destroy_application(name: str, *_: object) -> None:
    Application.destroy(name)
