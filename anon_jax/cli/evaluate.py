"""Measure the privacy and utility of anonymizers on labelled data.

Prints a table with the original text, each model, the data's own rewrites if it has them, and random
deletion at the last model's ROUGE-1.
"""

import functools

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.data import files, sources
from anon_jax.data.records import ATTRIBUTES


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("model", [], "Anonymizers, comma-separated: hub names, Hugging Face folders or workdirs.")
    own.add("attacker", "HuggingFaceTB/SmolLM2-360M-Instruct", "A model that gave no reward in training.")
    own.add("data", ["builtin"], f"Comma-separated: {', '.join(sources.SOURCES)}, or JSON Lines files.")
    own.add("data_dir", "", "A folder that holds the public data sets. If empty, they are downloaded.")
    own.add("split", "test", "train, validation or test.")
    own.add("limit", 0, "Texts from each data set. 0 takes all.")
    own.add("attributes", list(ATTRIBUTES), "The attributes to attack.")
    own.add("pairs", "leaks", "Ask about a text's labelled leaks, or its author's whole profile.")
    own.add("options", 4, "How many answers the attacker chooses between.")
    own.add("encoder", "sentence-transformers/all-MiniLM-L6-v2", "For similarity. Empty leaves it out.")
    own.add("output", "", "A file for the full report as JSON, or - to print that instead of the table.")
    own.dtype()


def run(values: flags.FlagValues) -> None:
    for source in values.data if values.output else ():
        files.check_output(values.output, source)

    from anon_jax.anonymization import rewriter
    from anon_jax.experiment import loading, report
    from anon_jax.experiment.benchmark import Benchmark

    names = ("split", "limit", "attacker", "encoder", "options", "pairs")
    options = {name: getattr(values, name) for name in names}
    benchmark = Benchmark(data=tuple(values.data), attributes=tuple(values.attributes), **options)
    load = functools.cache(functools.partial(sources.load, data_dir=values.data_dir))
    benchmark.select(load)  # Bad data is refused before any model loads.
    loader = loading.Loader(values.dtype)
    benchmark.check_models()
    methods = {
        # These three names are rows of the report.
        f"./{name}" if name in ("original", "reference", "deletion") else name: functools.partial(
            rewriter.rewrite, loader.language_model(name), loading.style_of(name)
        )
        for name in values.model
    }
    result, _ = benchmark.measure(load, methods, loader)
    if values.output:
        files.write_table(values.output, "jsonl", [result])
    if values.output != "-":
        print(report.render(result))
