import json

import pytest

from tests.support import record, run_cli


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.full
def test_an_accepted_schema(tmp_path, editable_model, encoding):
    (editable_model / "model.safetensors").unlink()
    schema = record(é={"type": "array", "contains": {"const": 1}})
    (tmp_path / "schema.json").write_text(json.dumps(schema, ensure_ascii=False), encoding)
    done = run_cli("check", tmp_path / "schema.json", "--model", editable_model)
    assert done.returncode == 0, done.stderr
    assert '{"é": [1]}' in done.stdout and "Narrowed contains at #/properties/é" in done.stdout


def test_a_terminal_without_unicode(tmp_path, tiny_model):
    (tmp_path / "schema.json").write_text(json.dumps({"const": "é"}))
    done = run_cli("check", tmp_path / "schema.json", "--model", tiny_model, env={"PYTHONIOENCODING": "ascii"})
    assert done.stdout.endswith('"\\xe9"\n')


@pytest.mark.parametrize(
    ("content", "words"), [('{"enum": []}', "enum at #"), ("{", "is not JSON"), (None, "cannot be read")]
)
@pytest.mark.full
def test_a_schema_that_is_not(tmp_path, tiny_model, content, words):
    if content:
        (tmp_path / "schema.json").write_text(content)
    done = run_cli("check", tmp_path / "schema.json", "--model", tiny_model)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1 and words in line


def test_a_likely_mistake_is_a_warning(tmp_path, tiny_model):
    (tmp_path / "schema.json").write_text('{"type": "string", "maxlength": 3}')
    done = run_cli("check", tmp_path / "schema.json", "--model", tiny_model)
    assert done.returncode == 0 and "Warning at #: 'maxlength'" in done.stdout and '"maxLength"' in done.stdout
