"""Rewrite your own text so that it says less about its author, and check the result.

Reads plain text with one text a line, CSV, TSV, Excel, Parquet, JSON or JSON Lines. The output keeps the
input's format and rows. A text that cannot be read is withheld: it is empty, and the exit status is 3.
Except in plain text, rows gain a status and their leakage before and after. With --output, a job resumes.
"""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import tqdm
from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data.records import identity
from anon_jax.errors import require
from anon_jax.files import choice, outputs, user_files

if TYPE_CHECKING:
    from anon_jax.anonymizer.pipeline import Pipeline, Result
    from anon_jax.anonymizer.progress import Progress
    from anon_jax.experiment.anonymizing import Choices

COLUMNS = ("anon_status", "anon_reason", "anon_leakage_before", "anon_leakage_after")
EXIT_WITHHELD = 3
_BATCH_ROWS, _BATCH_CHARACTERS = 256, 20_000  # Between two saves.
_AUTHOR_ROWS = 200
_MOST_NAMED = 20

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.files()
    own.add("format", "", "The input's, where its name does not say: text, csv, tsv, jsonl and so on.")
    own.add("document", False, "Take a plain-text file as one text, instead of one text a line.")
    own.add("text_column", "text", "The field that holds the text.")
    own.add(
        "author_column",
        "",
        "A field that names each text's author, whose texts are then also read together.",
    )
    own.add("report", "", "A file for an HTML page of what gave away what. It holds the original texts.")
    define_choices(own)


def define_choices(own: Flags) -> None:
    own.add("model", "", "A preset, hub name, folder, workdir or server. Empty is the rewriter that ships.")
    own.add("hide", [], "Attributes, or your own as 'diet: vegan; halal; kosher'. Empty is the usual eight.")
    own.add("keep", [], "Attributes to leave readable.")
    own.add("strength", 0.5, "From 0, which keeps the most wording, to 1, which hides the most.")
    own.add(
        "replace", "rewrite", "Or tags, which puts a tag such as [AGE] in place of each cue, and is quick."
    )
    own.add("method", "", "Such as 'refine rounds=2'. Empty is the one that the model was trained for.")
    own.prompts()
    own.add("languages", ["en"], "Those that your finder and model handle. Text in another is withheld.")
    own.add("finder", "", "The model that marks cues and identifiers. Empty is the one that ships.")
    own.add("checker", "", "The local model that measures fluency. Empty is SmolLM2-360M-Instruct.")
    own.add("tagger", "", "The model that finds names, beside the finder. Empty is dslim/bert-base-NER.")
    own.add("encoder", "", "The model that finds your own attributes. Empty is all-MiniLM-L6-v2.")
    own.dtype()
    own.remote()


def choices(values: flags.FlagValues) -> "Choices":
    from anon_jax.experiment.anonymizing import Choices

    require(values.prompts or not values["point"].present, "--point goes with --prompts")
    given = {field.name: getattr(values, field.name) for field in dataclasses.fields(Choices)}
    given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    return Choices(**given)


def run(values: flags.FlagValues) -> int:
    user_files.check_output(values.output, values.input)
    if values.report:
        is_apart = values.report != "-" and os.path.realpath(values.report) != os.path.realpath(values.output)
        require(is_apart, "--report needs a file of its own")
        user_files.check_output(values.report, values.input)
        user_files.check_suffix(values.report, "an HTML page", (".html", ".htm"))
    counts = _document(values) if values.document else _rows(values)
    return EXIT_WITHHELD if counts["withheld"] else 0


def _document(values: flags.FlagValues) -> collections.Counter[str]:
    is_plain = choice.named(values.input, values.format) in ("", "text")
    require(is_plain and not values.author_column, "--document takes a plain-text file, which has no columns")
    choice.check_name(values.output, "text")
    text = user_files.read_text(values.input)

    pipeline = choices(values).build()
    (result,) = pipeline.anonymize([text])
    rows = [(values.input, text, result)]
    with outputs.created(values.output) as file:
        file.write(result.text.encode(errors="replace"))
    counts = _summarize(rows, [], 1)
    if values.report:
        from anon_jax.experiment import explanation

        user_files.write_private(values.report, explanation.render(pipeline, rows, counts))
    return counts


def _rows(values: flags.FlagValues) -> collections.Counter[str]:
    with user_files.opened(values.input, text_column=values.text_column, format=values.format) as source:
        source.check_output(values.output)
        column = source.column(values.text_column)
        author = source.column(values.author_column) if values.author_column else None
        require(author != column, "--author_column is the text column")

        from anon_jax.anonymizer import progress

        chosen = choices(values)
        pipeline, job = chosen.build(), [source.digest, source.format, column, author, chosen.identity()]
        with progress.opened(values.output, job) as done:
            _work(pipeline, source, author, done)
            changes = (
                _cells(column, source.text(row), r) for row, r in zip(source.rows(), done, strict=True)
            )
            source.write(values.output, changes, added=COLUMNS)
            named = _MOST_NAMED if source.has_columns else source.count
            counts = _summarize(_texts(source, done), source.notices(COLUMNS), named)
            if values.report:
                from anon_jax.experiment import explanation

                rows = itertools.islice(_texts(source, done), explanation.MOST_TEXTS)
                user_files.write_private(values.report, explanation.render(pipeline, rows, counts))
    return counts


def _work(pipeline: "Pipeline", source: user_files.Source, author: str | None, done: "Progress") -> None:
    if start := len(done):
        _log.info("Resuming after %d of %d rows.", start, source.count)
    rows = itertools.islice(enumerate(source.rows()), start, None)
    work = ((i, source.text(row), identity(row.fields.get(author)) if author else "") for i, row in rows)
    with tqdm.tqdm(total=source.count, initial=start, unit="row", leave=False, delay=2, disable=None) as bar:
        for batch in _batches(work):
            numbers, texts, authors = zip(*batch, strict=True)
            done.add(numbers, authors, pipeline.anonymize(texts))
            bar.update(len(batch))
    while found := done.next_author(_AUTHOR_ROWS):
        done.settle(found, pipeline.together([*found.values()]))


def _batches(work: Iterable[tuple[int, str, str]]) -> Iterator[list[tuple[int, str, str]]]:
    batch, size = [], 0
    for item in work:
        batch.append(item)
        size += len(item[1])
        if len(batch) == _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield from [batch] if batch else []


def _cells(column: str, text: str, result: "Result") -> dict[str, Any]:
    leakage = (
        None if value is None else round(value, 2) for value in (result.leakage_before, result.leakage_after)
    )
    added = dict(zip(COLUMNS, (result.status, result.reason, *leakage), strict=True))
    return ({} if result.text == text else {column: result.text}) | added


def _texts(source: user_files.Source, done: "Progress") -> Iterator[tuple[str, str, "Result"]]:
    every = ((source.place(row), source.text(row), r) for row, r in zip(source.rows(), done, strict=True))
    return (found for found in every if found[1].strip())


def _summarize(
    rows: Iterable[tuple[str, str, "Result"]], notices: list[str], named: int
) -> collections.Counter[str]:
    counts = collections.Counter(rewritten=0, unchanged=0, withheld=0)
    for place, _, result in rows:
        counts[result.status] += 1
        if result.reason and counts["withheld"] <= named:
            _log.warning("%s: withheld (%s)", place, result.reason)
    _log.info(", ".join(f"{count} {status}" for status, count in counts.items()))
    for notice in notices:
        _log.warning("%s", notice)
    return counts
