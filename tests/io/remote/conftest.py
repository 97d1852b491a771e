import pytest

from tests.support.servers import serving


@pytest.fixture
def server(tmp_path, short_pauses):
    with serving(tmp_path) as running:
        yield running
