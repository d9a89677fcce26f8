import pytest

from tests.e2e.harness import Shoal


@pytest.fixture
def shoal(tmp_path):
    yield from Shoal(tmp_path).session()


@pytest.fixture(scope="module")
def module_shoal(tmp_path_factory):
    """For servers that all the tests of a file share."""
    yield from Shoal(tmp_path_factory.mktemp("shoal")).session()
