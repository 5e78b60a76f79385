from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from sandbox import Sandbox


@pytest.fixture
def hearth(tmp_path: Path) -> Iterator[Sandbox]:
    with ExitStack() as stack:
        yield Sandbox(tmp_path, stack)
