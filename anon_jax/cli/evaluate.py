"""Measure the privacy and utility of anonymizers on labelled data.

Prints a table with the original text, each method, the data's own rewrites if it has them, and random
deletion at the last method's ROUGE-1. With --task, the task brings the data and the measures.

With --sheets it writes blind sheets for outside readers instead, and --readings reports on their answers.
"""

import functools
import itertools
import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data.records import ATTRIBUTES
from anon_jax.datasets import sources
from anon_jax.errors import require
from anon_jax.files import user_files

if TYPE_CHECKING:
    from anon_jax.experiment.attribute_inference import AttributeInference
    from anon_jax.experiment.benchmark import Resources

_NOT_FOR_TASKS = ("attacker", "judge", "data", "attributes", "pairs", "options", "encoder", "fit_limit")
_NOT_FOR_SHEETS = ("task", "attacker", "judge", "options", "encoder", "report", "fit_limit")
_NOT_FOR_READINGS = ("sheets", "model", "method", "data", "split", "limit", "attributes", "pairs")

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("model", [], "Anonymizers, comma-separated. The first also serves methods that name no model.")
    own.repeated("method", "Another row, such as mask, 'feedback rounds=2' or 'file path=theirs.jsonl'.")
    own.add(
        "task", "", "Such as 'reanon cloud=M' or mine.py:Mine. A role left out goes to the first --model."
    )
    own.repeated("attacker", "A model that scores options, 'free_form model=M' or 'adaptive model=M'.")
    own.repeated("judge", "A model that rates the rewrites.")
    own.add("data", ["builtin"], f"Comma-separated: {', '.join(sources.SOURCES)}, or files.")
    own.add("data_dir", "", "A folder that holds the public data sets. If empty, they are downloaded.")
    own.add("split", "test", "train, validation or test.")
    own.add("limit", 0, "Texts from each data set. 0 takes all.")
    own.add("attributes", list(ATTRIBUTES), "The attributes to attack.")
    own.add("pairs", "leaks", "Ask about a text's labelled leaks, or its author's whole profile.")
    own.add("options", 4, "How many answers the attacker chooses between.")
    own.add("encoder", "sentence-transformers/all-MiniLM-L6-v2", "For similarity. Empty leaves it out.")
    own.add("output", "", "A file for the full report as JSON, or - to print that instead of the table.")
    own.add("report", "", "A file for the report as an HTML page, which holds original texts.")
    own.add("fit_limit", 100, "Training texts from each data set, for an adaptive attacker.")
    own.add("cache", "", "A folder for servers' replies, so that a second try does not pay again.")
    own.add("sheets", "", "A new folder for blind sheets, which hold original texts.")
    own.add("readings", "", "Such a folder, once the readers' answers are in its answers/.")
    own.add("reader", "", "With either: a model, such as a server's, that answers what is not yet answered.")
    own.dtype()
    own.remote()


def run(values: flags.FlagValues) -> None:
    require(
        not values.report or values.report not in ("-", values.output), "--report needs a file of its own"
    )
    user_files.check_suffix(values.output, "JSON", (".json", ".jsonl", ".ndjson"))
    user_files.check_suffix(values.report, "an HTML page", (".html", ".htm"))
    for name in _NOT_FOR_TASKS if values.task else ():
        require(not values[name].present, f"--{name} does not go with --task; a task has settings of its own")
    is_blind = values.sheets or values.readings
    require(is_blind or not values.reader, "--reader goes with --sheets or --readings")
    for name in (*_NOT_FOR_SHEETS, *(_NOT_FOR_READINGS if values.readings else ())) if is_blind else ():
        require(
            not values[name].present,
            f"--{name} does not go with --{'readings' if values.readings else 'sheets'}",
        )

    from anon_jax.experiment import sections
    from anon_jax.experiment.benchmark import Resources
    from anon_jax.experiment.registry import ModelRegistry
    from anon_jax.experiment.task_benchmark import TaskBenchmark
    from anon_jax.inference.remote import Remote
    from anon_jax.reports import markdown
    from anon_jax.runtime import storage

    methods = (*values.method, *values.model)
    load = functools.cache(functools.partial(sources.load, data_dir=values.data_dir))
    replies = storage.resolve(values.cache) if values.cache else None
    remote, aliases = Remote(allow=tuple(values.allow_remote)), {"": values.model[0]} if values.model else {}
    models = ModelRegistry(values.dtype, remote=remote, replies=replies, int8=values.int8, aliases=aliases)
    benchmark = (
        TaskBenchmark(
            values.split,
            values.limit,
            tuple(map(sections.TaskMethodSection, methods)),
            task=sections.TaskSection(values.task),
        )
        if values.task
        else _attribute_inference(values, methods)
    )
    read = list(benchmark.sources())
    read += [method.settings.path for method in benchmark.methods if method.kind == "file"]
    for output, source in itertools.product(filter(None, (values.output, values.report)), filter(None, read)):
        user_files.check_output(output, source)
    with tempfile.TemporaryDirectory() as folder:
        using = Resources(load, models, storage.resolve(folder))
        if is_blind:
            _read_blind(values, _attribute_inference(values, methods), using)
            return
        benchmark.refuse_faults(load, models)
        report, texts = benchmark.measure(using)
    if values.output != "-":
        print(markdown.render(report))
    if values.output:
        user_files.write_table(values.output, "jsonl", [report.to_json()])
    if values.report:
        storage.write(storage.resolve(values.report), benchmark.page(report, texts))


def _read_blind(values: flags.FlagValues, benchmark: "AttributeInference", using: "Resources") -> None:
    from anon_jax.experiment import sheets

    folder = Path(values.sheets or values.readings).expanduser()
    if values.reader:
        using.models.check(values.reader)
    if values.sheets:
        require(values.reader or not values.output, "there is no report yet; give --output with --readings")
        sheets.require_new(folder)
        names = sheets.write(folder, benchmark.cases(using))
        _log.info("Wrote %s in %s. Give each to a reader of its own.", ", ".join(names), folder / "sheets")
    if values.reader:
        sheets.fill(folder, using.models.model(values.reader))
    if values.reader or values.readings:
        result = sheets.read(folder)
        if values.output != "-":
            print(sheets.render(result))
        if values.output:
            user_files.write_table(values.output, "jsonl", [result])


def _attribute_inference(values: flags.FlagValues, methods: tuple[str, ...]) -> "AttributeInference":
    from anon_jax.experiment import sections
    from anon_jax.experiment.attribute_inference import AttributeInference

    attackers = [*map(sections.AttackerSection, values.attacker or AttributeInference.attackers)]
    lists = {"data": values.data, "attributes": values.attributes, "judges": values.judge}
    lists |= {"methods": [*map(sections.MethodSection, methods)], "attackers": attackers}
    options: dict[str, Any] = {
        name: getattr(values, name) for name in ("split", "limit", "encoder", "options", "pairs", "fit_limit")
    }
    options |= {name: tuple(found) for name, found in lists.items()}
    return AttributeInference(**options)
