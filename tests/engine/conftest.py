import pytest
from harness import toy


@pytest.fixture
def model(monkeypatch):
    model = toy("llava")
    monkeypatch.setattr(model, "eos_ids", frozenset())  # so that lengths are known
    return model
