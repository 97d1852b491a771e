import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def short_pauses(monkeypatch):
    """Have a failed request tried again as often as ever, but at once."""
    from fastonnx.io.remote import failures

    monkeypatch.setattr(failures, "_PAUSES", (0,) * len(failures._PAUSES))
