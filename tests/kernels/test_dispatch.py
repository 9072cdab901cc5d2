import pytest

from ferrule import LLM, StartupError, _native


def test_the_fastest_kernel_passes_its_check_and_is_the_default():
    assert _native.default_kernel() == (_native.kernels()[0], [])


def test_a_fall_back_is_used_and_reported(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(_native, "default_kernel", lambda: ("portable", ["amx: attention gave 1 for 2"]))
    with LLM(tiny_model) as llm:
        assert llm._service.model.runner.kernel == "portable"
    assert "(amx: attention gave 1 for 2), so portable runs instead" in caplog.text


def test_a_kernel_that_cannot_run_is_refused_with_those_that_can(tiny_model):
    with pytest.raises(StartupError, match=", ".join(_native.kernels())):
        LLM(tiny_model, kernel="sse1")
