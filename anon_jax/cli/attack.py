"""Show what a model can infer from each text, and from which words.

Writes each row's line number and its findings, as JSON Lines unless the output is named .csv or .tsv.
They are guesses, and as private as the text.
"""

import dataclasses
import logging

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data import files
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import require, require_choice

EXIT_FAILED = 3

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.files()
    own.add("text_column", "text", "The field that holds the text.")
    own.add("attributes", list(ATTRIBUTES), "The attributes to attack.")
    own.add(
        "free_form", False, "Ask for guesses and reasons, as a server always is, instead of scoring lists."
    )
    own.dtype()
    own.remote()


def run(values: flags.FlagValues) -> int:
    require(values.attributes, "--attributes must name at least one")
    for name in values.attributes:
        require_choice("attribute", name, ATTRIBUTES)
    files.check_output(values.output, values.input)
    table = files.read_table(values.input, text_column=values.text_column)
    every = zip(table.rows, table.texts(values.text_column), strict=True)
    texts = {row.line: text for row, text in every if text.strip()}

    from anon_jax.anonymization import free_form
    from anon_jax.anonymization.guessing import ListAttacker
    from anon_jax.api import load_model
    from anon_jax.experiment import loading
    from anon_jax.inference import remote
    from anon_jax.inference.language_model import naming

    model = load_model(values.model, dtype=values.dtype, allow_remote=values.allow_remote)
    lists, is_free = ListAttacker(model), values.free_form or remote.is_server(values.model)
    attacker = (
        free_form.FreeFormAttacker(model, loading.style_of(values.model).reasoning) if is_free else lists
    )
    cues = free_form.quoted_words if is_free else lists.cues
    with naming([table.place(row) for row in table.rows if row.line in texts]):
        results = attacker.infer(
            [free_form.Question(t, tuple(dict.fromkeys(values.attributes))) for t in texts.values()]
        )
    rows = [
        {
            "line": line,
            "findings": None
            if found is None
            else [dataclasses.asdict(f) | {"words": cues(text, f) if f.certainty > 1 else []} for f in found],
        }
        for (line, text), found in zip(texts.items(), results, strict=True)
    ]
    files.write_table(values.output, files.result_format(values.output), rows, text_column="line")
    if failed := results.count(None):
        _log.warning(
            "%d of %d attacks could not be read; that does not make their texts safe", failed, len(rows)
        )
    return EXIT_FAILED if failed else 0
