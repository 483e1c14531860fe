import pytest

import treadle
from tests.engine.core.sharing.modules import Modules


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Runs a function as a job, and gives it a Modules. The engine is one test file's alone."""
    with treadle.local(workers=2) as client:
        modules = Modules(tmp_path_factory.mktemp("modules"))
        yield lambda function, *arguments: client.submit(function, modules, *arguments).result()
