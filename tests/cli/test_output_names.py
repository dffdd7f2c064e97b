"""An output's name gives its format, or is refused before any model or input is read."""

import pytest

from anon_jax.files import user_files


@pytest.mark.parametrize(
    ("line", "name", "advice"),
    [
        ("export --model=./gone --output", "m.onnx", "leave out .onnx"),
        ("export --model=./gone --output", "m.SafeTensors", "folder"),
        ("export --model=./gone --output", "m.tar.gz", "folder"),
        ("evaluate --model=./gone --output", "x.csv", "name it .json"),
        ("evaluate --model=./gone --output", "x.html", "name it .json"),
        ("evaluate --model=./gone --report", "x.pdf", "name it .html"),
        ("generate --model=./gone --input=gone.txt --output", "x.parquet", "name it .jsonl"),
        ("attack --model=./gone --input=gone.txt --output", "x.xlsx", "name it .jsonl"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(refusal, tmp_path, line, name, advice):
    *arguments, flag = line.split()
    assert advice in refusal(*arguments, f"{flag}={tmp_path / name}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["", "-", "exported", "qwen2.5-1.5b", "report.v2", "x.gguf/inside", "r.JSON"]
)
def test_other_names_are_free(name):
    user_files.check_suffix(name, "JSON", (".json",))
