"""The file of placeholders' originals: `{"format": 1, "originals": {"[PERSON_1]": "Ann Lee"}}`."""

import json
import os
from collections.abc import Iterable

from anon_jax.errors import require
from anon_jax.files import inputs, json_values, outputs, user_files

FORMAT = 1


def check_new(path: str) -> None:
    """An earlier mapping is the only way back for its output, and another would restore the wrong people."""
    outputs.check_suffix(path, "JSON", (".json",))
    require(
        not (os.path.isfile(path) and os.path.getsize(path)),
        f"{path} exists, and a mapping is never replaced; name another file, or delete it",
    )


def write(path: str, originals: Iterable[tuple[str, str]]) -> None:
    check_new(path)
    with outputs.created(path, private=True) as file:
        file.write(f'{{"format": {FORMAT}, "originals": {{'.encode())
        for i, pair in enumerate(originals):
            placeholder, original = (json.dumps(part, ensure_ascii=False) for part in pair)
            file.write(f"{',' if i else ''}\n{placeholder}: {original}".encode(errors="replace"))
        file.write(b"\n}}\n")


def read(path: str) -> dict[str, str]:
    what = "not a mapping that `anonymize --mapping` wrote"
    with inputs.opened(path, user_files.MAX_STREAMED_BYTES) as content:
        saved = json_values.load("".join(content.lines()), content.name, f"this is {what}")
    unfit = f"{content.name} is {what}"
    with inputs.refusing(unfit):
        require(isinstance(saved["format"], int), f"{unfit}: its `format` is no whole number")
        require(saved["format"] == FORMAT, f"{content.name} is not in format {FORMAT}; upgrade anon_jax")
        is_text = all(isinstance(original, str) for original in saved["originals"].values())
        require(is_text, f"{unfit}: an original is no string")
        return saved["originals"]
