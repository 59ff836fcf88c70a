import pytest


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing is most of a small report's time."""
    monkeypatch.setattr("foveate.report.write.make_plots", lambda findings: [])
