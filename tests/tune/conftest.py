import pytest


@pytest.fixture(autouse=True)
def _no_earlier_results(empty_cache):
    pass
