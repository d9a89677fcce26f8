import pytest

from tests.e2e.agents.puppet import puppet_path
from tests.e2e.harness import Shoal

from .tiny_bert import TinyBert


@pytest.fixture(scope="package")
def package_shoal(tmp_path_factory):
    yield from Shoal(tmp_path_factory.mktemp("household")).session()


@pytest.fixture(scope="package")
def folder(package_shoal):
    """Has the models puppet, mean, cls and rank."""
    for purpose in ("mean", "cls", "rank"):
        TinyBert(purpose).convert(package_shoal, purpose)
    (package_shoal.folder / "puppet.gguf").symlink_to(puppet_path("xml"))
    return package_shoal.folder


@pytest.fixture(scope="package")
def server(package_shoal, folder):
    return package_shoal.serve("--models-dir", folder, "--temp", 0)
