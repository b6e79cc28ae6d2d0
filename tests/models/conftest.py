import pytest

from asc_dist.models.cpu import fused


@pytest.fixture(params=["eager", "for the compiler"])
def formulas(request, monkeypatch):
    """Also run, uncompiled, the formulas that only the compiler sees: compiling each would take minutes."""
    monkeypatch.setattr(fused, "_compiling", lambda x: request.param != "eager")
