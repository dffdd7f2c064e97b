"""Rewrite your own text so that it says less about its author, and check the result.

Reads plain text with one text a line, CSV, TSV, Excel, Parquet, JSON or JSON Lines. The output keeps the
input's format and rows. A text that cannot be read is withheld: it is empty, and the exit status is 3.
Except in plain text, each text gains a status and its leakage. With --output, a job resumes.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import tqdm
from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data.records import identity
from anon_jax.errors import require, require_choice
from anon_jax.files import choice, mappings, outputs, user_files
from anon_jax.files.tables import Added, Change, Row, Table

if TYPE_CHECKING:
    from anon_jax.anonymizer.numbering import Numbering
    from anon_jax.anonymizer.pipeline import Pipeline, Result
    from anon_jax.anonymizer.progress import Progress
    from anon_jax.experiment.anonymizing import Choices

COLUMNS = {"anon_status": str, "anon_reason": str, "anon_leakage_before": float, "anon_leakage_after": float}
EXIT_WITHHELD = 3
_BATCH_ROWS, _BATCH_CHARACTERS = 256, 20_000  # Between two saves.
_AUTHOR_ROWS = 200
_MOST_NAMED = 20
_LOG_SECONDS = 30  # Between two lines of progress, where there is no terminal to show a bar.

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.files()
    own.add("format", "", "The input's, where its name does not say: text, csv, tsv, jsonl and so on.")
    own.add("encoding", "", "The input's, such as cp1250, if it is not UTF-8, UTF-16 or cp1252.")
    own.add("document", False, "Take a plain-text file as one text, instead of one text a line.")
    own.repeated("text_column", "A field that holds text; repeat it for several. Without it, that is `text`.")
    own.add(
        "author_column",
        "",
        "A field that names each text's author, whose texts are then also read together.",
    )
    own.add("report", "", "A file for an HTML page of what gave away what. It holds the original texts.")
    own.add("placeholders", "row", "Or file: the same identifier has the same placeholder in every row.")
    own.add("mapping", "", "A new JSON file for the placeholders' originals, which `restore` puts back.")
    define_choices(own)


def define_choices(own: Flags) -> None:
    own.add("model", "", "A preset, hub name, folder, workdir or server. Empty is the rewriter that ships.")
    own.add("hide", [], "Attributes, your own as 'diet: vegan; halal', or none. Empty is the usual eight.")
    own.add("keep", [], "Attributes to leave readable.")
    own.add("keep_identifiers", [], "Kinds of identifier to leave, such as url,organisation.")
    own.add("mask_dates", False, "Mask every date, and not only birth dates.")
    own.repeated("mask_pattern", "A regular expression whose matches are masked; repeat it for several.")
    own.add("always_mask", "", "A file of words or phrases, one a line, that are always masked.")
    own.add("never_mask", "", "A file of words or phrases, one a line, that are never masked.")
    own.add("strength", 0.5, "From 0, which keeps the most wording, to 1, which hides the most.")
    own.add(
        "replace", "rewrite", "Or tags, which puts a tag such as [AGE] in place of each cue, and is quick."
    )
    own.add("method", "", "Such as 'refine rounds=2'. Empty is the one that the model was trained for.")
    own.prompts()
    own.add("languages", ["en"], "Those that your finder and model handle. Text in another is withheld.")
    own.add("finder", "", "The model that marks cues and identifiers. Empty is the one that ships.")
    own.add("checker", "", "The local model that measures fluency. Empty is SmolLM2-360M-Instruct.")
    own.add("verifier", "", "The model that judges each rewrite. Empty is the one that ships.")
    own.add("tagger", "", "A model that finds names beside the finder, such as dslim/bert-base-NER.")
    own.add("encoder", "", "The model that finds your own attributes. Empty is all-MiniLM-L6-v2.")
    own.dtype()
    own.remote()


def choices(values: flags.FlagValues) -> "Choices":
    from anon_jax.experiment.anonymizing import Choices

    require(values.prompts or not values["point"].present, "--point goes with --prompts")
    given = {field.name: getattr(values, field.name) for field in dataclasses.fields(Choices)}
    for name in ("always_mask", "never_mask"):
        require(given[name] != "-", f"--{name} takes a file, not standard input")
        require(values[name].present < 2, f"--{name} takes one file; join the lists")
        given[name] = user_files.read_text(given[name]).splitlines() if given[name] else []
        if getattr(values, name) and not "".join(given[name]).strip():
            _log.warning("The file of --%s holds no word.", name)
    given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    return Choices(**given)


def run(values: flags.FlagValues) -> int:
    require_choice("placeholders", values.placeholders, ("row", "file"))
    extras = {"report": values.report, "mapping": values.mapping}
    written = {"output": values.output} | {name: path for name, path in extras.items() if path}
    places = [*map(os.path.realpath, written.values())]
    for name, path in written.items():
        is_apart = path != "-" and places.count(os.path.realpath(path)) == 1
        require(name == "output" or is_apart, f"--{name} needs a file of its own")
        for source in (values.input, *filter(None, (values.always_mask, values.never_mask))):
            user_files.check_output(path, source)
    if values.mapping:
        mappings.check_new(values.mapping)
    if values.report:
        user_files.check_suffix(values.report, "an HTML page", (".html", ".htm"))
    counts = _document(values) if values.document else _rows(values)
    return EXIT_WITHHELD if counts["withheld"] else 0


def _document(values: flags.FlagValues) -> collections.Counter[str]:
    is_plain = choice.named(values.input, values.format) in ("", ".txt", "text")
    require(is_plain and not values.author_column, "--document takes a plain-text file, which has no columns")
    choice.check_name(values.output, "text")
    text = user_files.read_text(values.input, values.encoding)
    outputs.check_filled(values.output, is_empty=not text.strip())

    pipeline = choices(values).build()
    (result,) = pipeline.anonymize([text])
    rows = [(values.input, text, result)]
    with outputs.created(values.output) as file:
        file.write(result.text.encode(errors="replace"))
    counts = _summarize(rows, 1)
    if values.report:
        from anon_jax.anonymizer import explanation

        user_files.write_private(values.report, explanation.render(pipeline, rows, counts))
    if values.mapping:
        mappings.write(values.mapping, result.mapping.items())
    return counts


def _rows(values: flags.FlagValues) -> collections.Counter[str]:
    columns = values.text_column or ["text"]
    with user_files.opened(values.input, columns, format=values.format, encoding=values.encoding) as table:
        choice.check_name(values.output, table.format)
        is_shown = values.output == "-" and sys.stdout.isatty() and table.format in choice.BINARY
        require(not is_shown, f"{table.format} cannot be shown in a terminal; name an output file")
        outputs.check_filled(values.output, is_empty=not table.count)
        author = table.column(values.author_column) if values.author_column else None
        require(author not in table.text_keys, "--author_column is a text column")
        added = {name: kind for key in table.text_keys for name, kind in _status_columns(table, key).items()}
        is_apart = {*map(user_files.fold, added)}.isdisjoint(map(user_files.fold, columns))
        require(is_apart, f"{table.name}: a text column has the name of a status column; rename it")

        from anon_jax.anonymizer import progress

        chosen = choices(values)
        pipeline = chosen.build()
        for notice in table.notices(added):
            _log.warning("%s", notice)
        source = [table.content.digest(), values.encoding, table.format, table.text_keys, author]
        with (
            progress.opened(values.output, [*source, chosen.identity()]) as done,
            _numbering(values, table) as numbers,
        ):
            _work(pipeline, table, author, done)
            results = functools.partial(_numbered, table, done, numbers)
            rewrites = ((text, r.text) for _, text, r in _texts(table, results()) if r.text != text)
            if copies := table.write(values.output, _changes(table, results()), added, rewrites):
                _log.warning("%s: copies of its texts that were replaced elsewhere: %d", table.name, copies)
            counts = _summarize(_texts(table, done), _MOST_NAMED if table.has_columns else table.count)
            if values.report:
                from anon_jax.anonymizer import explanation

                rows = itertools.islice(_texts(table, results()), explanation.MOST_TEXTS)
                user_files.write_private(values.report, explanation.render(pipeline, rows, counts))
            if numbers and values.mapping:
                mappings.write(values.mapping, numbers.originals())
    return counts


def _numbering(
    values: flags.FlagValues, table: Table
) -> contextlib.AbstractContextManager["Numbering | None"]:
    """With a mapping, rows that share no placeholder still need numbers of their own.

    `restore` may meet any column, so none of their placeholders is given out, nor a name such as phone_1.
    """
    from anon_jax.anonymizer.numbering import Numbering

    if values.placeholders == "row" and not values.mapping:
        return contextlib.nullcontext()
    parts = (str(part) for row in table for field in row.fields.items() for part in field)
    return Numbering.of(parts, values.placeholders)


def _numbered(table: Table, done: "Progress", numbers: "Numbering | None") -> Iterator["Result"]:
    """Numbers follow from the saved results alone, so a resumed job gives the same."""
    from anon_jax.anonymizer.pipeline import with_mappings

    results = iter(done)
    if not numbers:
        yield from results
        return
    for number, row in enumerate(table):
        texts = [table.text(row, key) for key in table.text_keys]
        yield from numbers.renumber(number, texts, with_mappings(texts, [next(results) for _ in texts]))


def _work(pipeline: "Pipeline", table: Table, author: str | None, done: "Progress") -> None:
    """A row's texts go to the pipeline next to each other, and are saved together."""
    finished = len(done) // len(table.text_keys)
    if finished:
        _log.info("Resuming after %d of %d rows.", finished, table.count)
    logged = time.monotonic()
    with tqdm.tqdm(
        total=table.count, initial=finished, unit="row", leave=False, delay=2, disable=None
    ) as bar:
        for batch in _batches(table, itertools.islice(table, finished, None)):
            texts = [table.text(row, key) for row in batch for key in table.text_keys]
            authors = [
                identity(r.fields.get(author)) if author else "" for r in batch for _ in table.text_keys
            ]
            first = finished * len(table.text_keys)
            rows = [i for i in range(len(batch)) for _ in table.text_keys]
            done.add(range(first, first + len(texts)), authors, pipeline.anonymize(texts, rows))
            finished += len(batch)
            bar.update(len(batch))
            if bar.disable and time.monotonic() - logged >= _LOG_SECONDS:
                _log.info("%d of %d rows are done.", finished, table.count)
                logged = time.monotonic()
    while pipeline.finder.hiding.hide and (found := done.next_author(_AUTHOR_ROWS)):
        done.settle(found, pipeline.together([*found.values()]))


def _batches(table: Table, rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(table.text(row, key)) for key in table.text_keys)
        if len(batch) == _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _status_columns(table: Table, key: str) -> Added:
    """With several text columns, each has its own. A later pass over one of them finds those again."""
    own = {f"{name}_{key.strip()}": kind for name, kind in COLUMNS.items()}
    return own if len(table.text_keys) > 1 or any(map(table.has, own)) else COLUMNS


def _changes(table: Table, results: Iterator["Result"]) -> Iterator[Change]:
    """Each row's new cells. A status of "withheld" from an earlier pass stays, with its reason."""
    names = {key: [*_status_columns(table, key)] for key in table.text_keys}
    earlier = {name: table.column(name) for own in names.values() for name in own[:2] if table.has(name)}
    for row in table:
        change: Change = {}
        for key, (status, reason, before, after) in names.items():
            result = next(results)
            if result.text != table.text(row, key):
                change[key] = result.text
            change |= {status: result.status, reason: result.reason}
            if status in earlier and row.fields.get(earlier[status]) == "withheld":
                change |= {status: "withheld", reason: table.text(row, earlier.get(reason, reason)) or None}
            for name, leakage in ((before, result.leakage_before), (after, result.leakage_after)):
                change[name] = None if leakage is None else round(leakage, 2)
        yield change


def _texts(table: Table, results: Iterable["Result"]) -> Iterator[tuple[str, str, "Result"]]:
    """Each text that is not blank, with its place and its result."""
    cells = ((row, key) for row in table for key in table.text_keys)
    for (row, key), result in zip(cells, results, strict=True):
        if (text := table.text(row, key)).strip():
            column = f", column {key!r}" if len(table.text_keys) > 1 else ""
            yield table.place(row) + column, text, result


def _summarize(rows: Iterable[tuple[str, str, "Result"]], named: int) -> collections.Counter[str]:
    counts = collections.Counter(rewritten=0, unchanged=0, withheld=0)
    for place, _, result in rows:
        counts[result.status] += 1
        if result.reason and counts["withheld"] <= named:
            _log.warning("%s: withheld (%s)", place, result.reason)
    _log.info(", ".join(f"{count} {status}" for status, count in counts.items()))
    return counts
