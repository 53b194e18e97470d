"""Stand-ins for patients' identities, and splits that never change as cases are added."""

import hmac
import json
import secrets
from collections.abc import Iterable, Sequence

from delineo_engine.storage.project import Case, Project
from delineo_training.dataset_export.provenance import CaseRecord, Split

_SALT, _SPLITS = "training salt 1", "training splits 1"
_TEST_FRACTION = 0.2


class Pseudonyms:
    """Pseudonyms keyed by a project secret, which prevents dictionary attacks on IDs."""

    def __init__(self, project: Project) -> None:
        with project.database.open_transaction():
            if (salt := project.get_setting(_SALT)) is None:
                project.set_setting(_SALT, salt := secrets.token_hex(32))
        self._salt = salt.encode()

    def get_case_pseudonym(self, case: Case) -> str:
        return self._hash_identity("c", case.fingerprint)

    def get_patient_pseudonym(self, case: Case) -> str:
        return self._hash_identity("p", case.patient_key)

    def _hash_identity(self, prefix: str, identity: str) -> str:
        return (
            prefix + hmac.new(self._salt, (prefix + identity).encode(), "sha256").hexdigest()[:12]
        )


def assign_splits(project: Project, sets: Iterable[Sequence[CaseRecord]]) -> dict[str, Split]:
    """Assign new patients to the splits that their data sets lack, and persist the result.

    Cases are remembered too. One that was trained on can be given to a held-out patient later, who
    then has been seen and is held out no more.
    """
    sets = list(sets)
    pairs = [(case.patient, case.id) for cases in sets for case in cases]
    # Positive patients come first, so that both splits contain some.
    groups = [
        list(dict.fromkeys(case.patient for case in cases if case.objects >= min_count))
        for min_count in (1, 0)
        for cases in sorted(sets, key=len)
    ]
    with project.database.open_transaction():
        splits: dict[str, Split] = json.loads(project.get_setting(_SPLITS) or "{}")
        for patient, case in pairs:
            if case in splits and splits.get(patient) != "train":
                splits[patient] = splits[case]
        for group in groups:
            for patient in group:
                if patient not in splits:
                    splits[patient] = _choose_split(
                        [splits[each] for each in group if each in splits]
                    )
        splits |= {case: splits[patient] for patient, case in pairs}
        project.set_setting(_SPLITS, json.dumps(splits))
    return splits


def _choose_split(so_far: list[Split]) -> Split:
    """Return the held-out quota, which grows at patients 2, 6, 11 and so on."""
    is_short = so_far.count("test") < _TEST_FRACTION * (len(so_far) + 1) - 1e-9
    return "test" if is_short and "train" in so_far else "train"
