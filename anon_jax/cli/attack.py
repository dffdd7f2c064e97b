"""Show which words of each text give its author away, and what a model infers from them.

Writes each row's line number, the finder's spans and, with --model, that model's findings: as JSON Lines
unless the output is named .csv or .tsv. They are as private as the text.
"""

import dataclasses
import logging
from typing import Any

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import require, require_choice
from anon_jax.files import user_files

EXIT_FAILED = 3

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add(
        "model", "", "A preset, hub name, folder, workdir or server that guesses. Empty only finds spans."
    )
    own.add("finder", "", "The model that marks cues and identifiers. Empty is the one that ships; or none.")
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
    require(values.model or values.finder != "none", "with --finder=none, name a --model")
    require(values.model or not values.free_form, "--free_form goes with --model")
    user_files.check_output(values.output, values.input)
    output_format = user_files.result_format(values.output)
    table = user_files.read_table(values.input, text_column=values.text_column)
    every = zip(table.rows, table.texts(values.text_column), strict=True)
    read = [(row, text) for row, text in every if text.strip()]
    texts = {table.place(row): text for row, text in read}
    rows: list[dict[str, Any]] = [{"line": r.line} | ({"sheet": r.sheet} if r.sheet else {}) for r, _ in read]
    if values.finder != "none":
        for row, spans in zip(rows, _spans(values, [*texts.values()]), strict=True):
            row["spans"] = spans
    if values.model:
        for row, findings in zip(rows, _findings(values, [*texts.values()], [*texts]), strict=True):
            row["findings"] = findings
    user_files.write_table(values.output, output_format, rows, text_column="line")
    if failed := sum(row.get("findings", ()) is None for row in rows):
        _log.warning(
            "%d of %d attacks could not be read; that does not make their texts safe", failed, len(rows)
        )
    return EXIT_FAILED if failed else 0


def _spans(values: flags.FlagValues, texts: list[str]) -> list[list[dict[str, Any]]]:
    from anon_jax.experiment.anonymizing import Choices

    pipeline = Choices(hide=tuple(values.attributes), finder=values.finder, replace="tags").build()
    results = []
    for text, (identifiers, cues) in zip(texts, pipeline.explain(texts), strict=True):
        spans: list[dict[str, Any]] = [c._asdict() | {"probability": round(c.probability, 2)} for c in cues]
        spans += [{"start": start, "end": end, "identifier": label} for start, end, label in identifiers]
        spans.sort(key=lambda span: span["start"])
        results.append([span | {"text": text[span["start"] : span["end"]]} for span in spans])
    return results


def _findings(
    values: flags.FlagValues, texts: list[str], places: list[str]
) -> list[list[dict[str, Any]] | None]:
    """None where the model's reply cannot be read."""
    from anon_jax.anonymization.attackers import free_form
    from anon_jax.anonymization.attackers.likelihood import OptionAttacker
    from anon_jax.api import load_model
    from anon_jax.experiment import loading
    from anon_jax.inference import remote
    from anon_jax.inference.language_model import naming

    model = load_model(values.model, dtype=values.dtype, int8=values.int8, allow_remote=values.allow_remote)
    lists, is_free = OptionAttacker(model), values.free_form or remote.is_server(values.model)
    attacker = (
        free_form.FreeFormAttacker(model, loading.template_of(values.model).reasoning) if is_free else lists
    )
    cues = free_form.quoted_words if is_free else lists.cues
    with naming(places):
        results = attacker.infer(
            [free_form.Question(t, tuple(dict.fromkeys(values.attributes))) for t in texts]
        )
    return [
        None
        if found is None
        else [dataclasses.asdict(f) | {"words": cues(text, f) if f.certainty > 1 else []} for f in found]
        for text, found in zip(texts, results, strict=True)
    ]
