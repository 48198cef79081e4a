import pytest

from tests.support.reading import read_content


@pytest.fixture(scope="session")
def read_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    return lambda name, content, **options: read_content(directory / name, content, **options)
