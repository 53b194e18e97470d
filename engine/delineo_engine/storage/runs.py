"""Model runs and the verdict on them, alike for slides and volumes.

A run is an immutable layer under the hand edits. Starting one is a single undo step, however
long its results keep arriving. A model with several structures gives one `Run` for each class;
they share an id, and so their layers.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from delineo_engine.core.errors import Cancelled
from delineo_engine.core.provenance import ModelReference
from delineo_engine.core.provenance import Verdict as Verdict
from delineo_engine.storage.history import History, format_step_layer
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.steps import StepKind

RUNS_LAYER, ACCEPTED_LAYER, VERDICT_LAYER = "runs", "accepted", "verdict"


NEGATIVE_VERDICTS = (Verdict.REJECTED, Verdict.FLAGGED)
"""Verdicts under which no part of a case counts as reviewed."""


@dataclass(frozen=True)
class Run:
    id: int
    model: str
    model_version: str
    class_id: int
    settings: RunSettings

    @property
    def structure_index(self) -> int:
        return self.settings.structure_index

    @property
    def key(self) -> str:
        """The chunk key of this run's record."""
        return f"{self.id}.{self.structure_index}" if self.structure_index else str(self.id)

    @property
    def model_reference(self) -> ModelReference:
        return ModelReference(self.model, self.model_version, self.settings.demonstration)

    @property
    def is_region_run(self) -> bool:
        """Whether its output is regions, which `ShapeStore` stores instead of run layers."""
        return self.settings.kind == "regions"


class Runs:
    def __init__(self, history: History) -> None:
        self._history = history

    def list_runs(self) -> list[Run]:
        """Return the runs, oldest first. A later run replaces an earlier one where they overlap."""
        records = map(json.loads, self._history.read_layer(RUNS_LAYER).values())
        runs = [Run(**each | {"settings": RunSettings(**each["settings"])}) for each in records]
        return sorted(runs, key=lambda run: (run.id, run.structure_index))

    def start_run(
        self, model: str, model_version: str, class_id: int, settings: RunSettings
    ) -> Run:
        """Create a run, or return the latest one for resumption if its parameters are equal."""
        return self.start_multiclass_run(model, model_version, [(class_id, settings)])[0]

    def start_multiclass_run(
        self, model: str, model_version: str, outputs: Sequence[tuple[int, RunSettings]]
    ) -> list[Run]:
        """As `start_run`, with the class id and the settings of each of the model's `outputs`."""

        def create_runs(run_id: int) -> list[Run]:
            runs = []
            for index, (class_id, settings) in enumerate(outputs):
                stored = replace(settings, structure_index=index)
                runs.append(Run(run_id, model, model_version, class_id, stored))
            return runs

        with self._history.record_step(f"run {model}", StepKind.RUN):
            latest = self.list_runs()[-len(outputs) :]
            if latest and latest == create_runs(latest[0].id):
                return latest
            runs = create_runs(self._history.get_step_id())
            for run in runs:
                self.update_run(run)
            self.set_verdict(None)
        return runs

    def add_results(
        self, run: Run, chunks: Mapping[tuple[str, str], bytes], complete: bool = False
    ) -> None:
        """Store results. Raises Cancelled if the user has undone the run meanwhile."""
        with self._history.lock:
            if self._history.read_chunk(ACCEPTED_LAYER, str(run.id)) is not None:
                # Results that arrive after acceptance are unreviewed, so revoke the acceptance.
                with self._history.record_step(f"continue {run.model}", StepKind.RUN):
                    self._history.write_chunk(ACCEPTED_LAYER, str(run.id), None)
                    self.set_verdict(None)
            mark = {("state", "complete"): b""} if complete else {}
            if not self._history.append_chunks(run.id, {**chunks, **mark}):
                raise Cancelled

    def update_run(self, run: Run) -> None:
        """Store the changed `settings` of an existing run. Call inside an undo step."""
        self._history.write_chunk(RUNS_LAYER, run.key, json.dumps(asdict(run)).encode())

    def remove_run(self, run: Run) -> None:
        """Call inside an undo step. The run's layers stay, so that undo restores it."""
        self._history.write_chunk(RUNS_LAYER, run.key, None)

    def is_complete(self, run: Run) -> bool:
        return self._history.read_chunk(format_step_layer(run.id, "state"), "complete") is not None

    def get_verdict(self) -> Verdict | None:
        data = self._history.read_chunk(VERDICT_LAYER, "")
        return Verdict(data.decode()) if data else None

    def set_verdict(self, verdict: Verdict | None) -> None:
        with self._history.record_step(
            f"mark {verdict or 'not reviewed'}", StepKind.from_verdict(verdict)
        ):
            self._history.write_chunk(VERDICT_LAYER, "", verdict.encode() if verdict else None)

    def revoke_acceptance(self) -> None:
        for key in self._history.list_keys(ACCEPTED_LAYER):
            self._history.write_chunk(ACCEPTED_LAYER, key, None)
