"""What a person decided about a slide's grading: specimen type, cores and overrides.

Each change is one undo step of the annotation.
"""

import json
from dataclasses import asdict, astuple, replace
from datetime import datetime
from itertools import count

import shapely

from delineo_engine.clinical.gleason.cores import MIN_FOCUS_MM2, Core, Override, validate_min_focus
from delineo_engine.clinical.gleason.rules import Score, Specimen
from delineo_engine.core.errors import DelineoError, GeometryError, InvalidStateError
from delineo_engine.core.slides.shapes import Geometry, make_valid_area
from delineo_engine.storage.history import History
from delineo_engine.storage.steps import StepKind

_SETTINGS_LAYER, _CORES_LAYER, _OVERRIDES_LAYER = (
    "gleason settings",
    "gleason cores",
    "gleason overrides",
)


class GradingRecord:
    def __init__(self, history: History) -> None:
        self._history = history

    @property
    def specimen(self) -> Specimen | None:
        data = self._history.read_chunk(_SETTINGS_LAYER, "specimen")
        return Specimen(data.decode()) if data else None

    def set_specimen(self, specimen: Specimen | None) -> None:
        with self._history.record_step("set specimen type", StepKind.METADATA):
            self._history.write_chunk(
                _SETTINGS_LAYER, "specimen", specimen.encode() if specimen else None
            )

    @property
    def min_focus_mm2(self) -> float:
        return float(self._history.read_chunk(_SETTINGS_LAYER, "least focus") or MIN_FOCUS_MM2)

    def set_min_focus(self, mm2: float) -> None:
        with self._history.record_step("set least focus", StepKind.METADATA):
            self._history.write_chunk(
                _SETTINGS_LAYER, "least focus", str(validate_min_focus(mm2)).encode()
            )

    def list_cores(self) -> list[Core]:
        """Return the cores in creation order. Their areas are disjoint."""
        cores = []
        for key, data in sorted(self._history.read_layer(_CORES_LAYER).items()):
            name, area = json.loads(data)
            cores.append(Core(key, name, shapely.from_wkb(area)))
        return cores

    def add_core(self, area: Geometry | None, name: str = "") -> Core:
        """Add a core, subtract `area` from existing cores, and remove any that become empty."""
        if area is None or (area := make_valid_area(area)).is_empty:
            raise GeometryError("A core needs an area. Draw a lasso around its pieces.")
        with self._history.record_step("add core"):
            for core in self.list_cores():
                if (remainder := make_valid_area(core.area - area)).is_empty:
                    self.remove_core(core.key)
                elif remainder.area < core.area.area:
                    self._write_core(replace(core, area=remainder))
            names = {core.name for core in self.list_cores()}
            name = name or next(f"Core {n}" for n in count(1) if f"Core {n}" not in names)
            key = f"{self._history.get_step_id():010}-{len(names):05}"
            self._write_core(core := Core(key, self._validate_core_name(name, key), area))
        return core

    def rename_core(self, key: str, name: str) -> None:
        with self._history.record_step("rename core"):
            for core in self.list_cores():
                if core.key == key:
                    self._write_core(replace(core, name=self._validate_core_name(name, key)))

    def remove_core(self, key: str) -> None:
        """Remove the core and its override. Region annotations are unchanged."""
        with self._history.record_step("remove core"):
            self._history.write_chunk(_CORES_LAYER, key, None)
            self.remove_override(key)

    def get_overrides(self) -> dict[str, Override]:
        """Return the overrides by core key."""
        overrides = {}
        for key, data in self._history.read_layer(_OVERRIDES_LAYER).items():
            fields = json.loads(data)
            overrides[key] = Override(**fields | {"score": Score(*fields["score"])})
        return overrides

    def set_override(self, key: str, score: Score, reason: str, replaced: str) -> None:
        """Store an override for the core `key`, attributed to the annotation's author."""
        if not reason.strip():
            raise DelineoError("Say why the score is overridden.")
        timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
        entry = Override(score, self._history.author, reason.strip(), timestamp, replaced)
        with self._history.record_step("override score"):
            fields = asdict(entry) | {"score": astuple(score)}
            self._history.write_chunk(_OVERRIDES_LAYER, key, json.dumps(fields).encode())

    def remove_override(self, key: str) -> None:
        with self._history.record_step("withdraw override"):
            self._history.write_chunk(_OVERRIDES_LAYER, key, None)

    def _validate_core_name(self, name: str, key: str) -> str:
        if not (name := name.strip()):
            raise DelineoError("A core needs a name.")
        if any(c.name.casefold() == name.casefold() and c.key != key for c in self.list_cores()):
            raise InvalidStateError(f"There is already a core called '{name}'.")
        return name

    def _write_core(self, core: Core) -> None:
        self._history.write_chunk(
            _CORES_LAYER, core.key, json.dumps([core.name, core.area.wkb_hex]).encode()
        )
