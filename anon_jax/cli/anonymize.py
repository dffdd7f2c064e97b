"""Rewrite your own text so that it says less about its author.

Reads JSON Lines, CSV, TSV, or plain text with one text a line. The output keeps the input's format and rows.
A rewrite that fails is withheld: its text is empty, and the exit status is 3. Except in plain text, rows gain
"anon_status".
"""

import collections
import logging

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data import files

STATUS_COLUMN = "anon_status"
REASON_COLUMN = "anon_reason"
EXIT_WITHHELD = 3

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.files()
    own.add("text_column", "text", "The field that holds the text.")
    own.add("method", "", "Such as 'refine rounds=2'. Empty is the one that the model was trained for.")
    own.dtype()
    own.remote()


def run(values: flags.FlagValues) -> int:
    files.check_output(values.output, values.input)
    table = files.read_table(values.input, text_column=values.text_column)
    files.check_same_format(values.output, table)
    column, texts = table.column(values.text_column), table.texts(values.text_column)
    places = [f"{table.name}, line {row.line}" for row in table.rows]

    from anon_jax.api import Anonymizer
    from anon_jax.inference.language_model import naming

    with naming(places):
        options = {name: getattr(values, name) for name in ("method", "dtype", "allow_remote")}
        results = Anonymizer(values.model, **options).anonymize(texts)
    rows = (
        row.fields
        | ({} if result.text == text else {column: result.text})
        | {STATUS_COLUMN: result.status, REASON_COLUMN: result.reason}
        for row, text, result in zip(table.rows, texts, results, strict=True)
    )
    files.write_table(values.output, table.format, rows, text_column=column, source=table)

    for place, result in zip(places, results, strict=True):
        if result.reason:
            _log.warning("%s: withheld (%s)", place, result.reason)
    counts = collections.Counter(
        result.status for text, result in zip(texts, results, strict=True) if text.strip()
    )
    _log.info(
        "%d rewritten, %d unchanged, %d withheld",
        counts["rewritten"],
        counts["unchanged"],
        counts["withheld"],
    )
    if any(len(row.fields) > 1 for row in table.rows):
        _log.info("Only %r was rewritten. The other fields are as they were.", column)
    if table.layout and table.layout.titles:
        _log.warning("The lines above the header on line %d were copied, not rewritten.", table.layout.line)
    return EXIT_WITHHELD if counts["withheld"] else 0
