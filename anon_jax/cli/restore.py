"""Put the originals back into a text that holds placeholders, such as a cloud model's answer.

Takes the file that `anonymize --mapping` saved. A table is restored in its text columns, and any other file
whole. A placeholder that the mapping lacks stays, and is counted.
"""

import collections
import html
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from anon_jax.anonymization.pii import restoring
from anon_jax.cli.common import Flags
from anon_jax.errors import require
from anon_jax.files import choice, mappings, outputs, user_files
from anon_jax.files.tables import Table

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("mapping", None, "The file that `anonymize --mapping` saved.")
    own.files()
    own.add("format", "", "The input's, where its name does not say: text, csv, tsv, jsonl and so on.")
    own.add("encoding", "", "The input's, such as cp1250, if it is not UTF-8, UTF-16 or cp1252.")
    own.repeated("text_column", "A table's field to restore; repeat it for several. Without it, `text`.")


def run(values: flags.FlagValues) -> None:
    require((values.input, values.mapping) != ("-", "-"), "only one of --input and --mapping can be -")
    for source in (values.input, values.mapping):
        user_files.check_output(values.output, source)
    originals, is_known = mappings.read(values.mapping), collections.Counter[bool]()
    suffix = (Path(values.input).suffix or Path(values.output).suffix).lower()
    format = (
        choice.named(values.input, values.format) if values.format else choice.SUFFIXES.get(suffix, suffix)
    )
    if values.text_column or format in ("csv", "tsv", *choice.BINARY):
        columns = values.text_column or ["text"]
        named = format if format in ("csv", "tsv") else values.format
        with user_files.opened(values.input, columns, format=named, encoding=values.encoding) as table:
            choice.check_name(values.output, table.format)
            outputs.check_filled(values.output, is_empty=not table.count)
            table.write(values.output, _changes(table, originals, is_known), {})
    else:
        text = user_files.read_text(values.input, values.encoding)
        outputs.check_filled(values.output, is_empty=not text.strip())
        escaped = {placeholder: _escaped(original, format) for placeholder, original in originals.items()}
        user_files.write_private(values.output, _restored(text, escaped, is_known).encode(errors="replace"))
    _log.info("Placeholders restored: %d", is_known[True])
    if is_known[False]:
        _log.warning("Placeholders that stay, as %s lacks them: %d", values.mapping, is_known[False])


def _changes(
    table: Table, originals: dict[str, str], is_known: collections.Counter[bool]
) -> Iterator[dict[str, str]]:
    for row in table:
        texts = {key: table.text(row, key) for key in table.text_keys}
        yield {key: new for key, old in texts.items() if (new := _restored(old, originals, is_known)) != old}


def _restored(text: str, originals: dict[str, str], is_known: collections.Counter[bool]) -> str:
    is_known.update(placeholder in originals for placeholder in restoring.placeholders(text))
    return restoring.restore(text, originals)


def _escaped(original: str, format: str) -> str:
    """In JSON and in a page, an original stays text."""
    if format in ("json", "jsonl"):
        return json.dumps(original, ensure_ascii=False)[1:-1]
    return html.escape(original) if format in (".html", ".htm", ".xhtml", ".xml", ".svg") else original
