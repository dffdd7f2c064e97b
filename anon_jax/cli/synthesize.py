"""Draw synthetic text from a trained generator. It reads no private data, and costs no privacy.

Each row holds the text, the features that were asked for, and the claim. The full statement goes beside
the output, as OUTPUT.privacy.json.
"""

import logging
import os

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require
from anon_jax.files import user_files

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("model", None, "A workdir, or a generator's exported folder or hub name.")
    own.add("output", "-", "A .jsonl, .csv or .tsv file, or - for standard output.")
    own.add("count", 100, "How many texts.")
    own.repeated("fix", "FIELD=VALUE. The other fields are drawn given it.")
    own.add("temperature", 1.0, "0 is greedy.")
    own.add("top_p", 0.95, "Sample from the fewest tokens that hold this much probability.")
    own.add("seed", 0, "The same seed gives the same texts.")
    own.dtype()


def run(values: flags.FlagValues) -> None:
    user_files.check_output(values.output, values.model)
    format = user_files.format_of(values.output)
    require(format != "text", "--output must be .jsonl, .csv or .tsv, so that each text carries its claim")
    require(0 <= values.seed < 2**32, "--seed must be from 0 to 2**32 - 1")
    require(all("=" in pair for pair in values.fix), "write --fix as FIELD=VALUE")
    fixed = {user_files.fold(name): value for name, _, value in (pair.partition("=") for pair in values.fix)}
    require(len(fixed) == len(values.fix), "--fix names a field twice")

    from anon_jax.experiment import loading
    from anon_jax.experiment.registry import ModelRegistry
    from anon_jax.experiment.stages.synthesis.synthesize import SynthesizeStage, stamped
    from anon_jax.inference.batching import Batching
    from anon_jax.privacy.statement import FILE_NAME, Statement
    from anon_jax.synthesis.generator import Generator

    settings, folder = (
        SynthesizeStage(values.temperature, values.top_p, values.count),
        loading.folder_of(values.model),
    )
    generator, statement = Generator.load(folder), Statement.load(folder) or Statement.missing()
    generator.rows(1, [0], fixed)  # Refuses before the weights load.
    batching = Batching(draft=0)  # There is no source to copy from.
    models = ModelRegistry(values.dtype, batching=batching, int8=values.int8)
    rows = settings.draw(generator, models.local_model(values.model), values.seed, fixed)
    user_files.write_table(values.output, format, stamped(rows, statement))
    if os.path.isfile(values.output):
        user_files.write_table(f"{values.output}.{FILE_NAME}", "jsonl", [statement.to_json()])
    _log.info(statement.sentence())
