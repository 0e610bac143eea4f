import pytest
from support.foreign import Libraries


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return Libraries(tmp_path_factory.mktemp("objects"))
