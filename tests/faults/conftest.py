import itertools
import uuid

import pytest

from faults import formats


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """A file of each format. UIDs have fixed lengths, so each run damages the same fields."""
    directory, numbers = tmp_path_factory.mktemp("sound"), itertools.count(2**126)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("secrets.randbelow", lambda _: next(numbers) % 10**30)
        patch.setattr("uuid.uuid4", lambda: uuid.UUID(int=next(numbers)))
        formats.write_all(directory)
    return directory
