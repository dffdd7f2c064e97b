"""Complete prompts.

Each row holds "prompt" (raw text) or "messages" (a chat), and gains "completion". A CSV or TSV file needs a
"prompt" column. The output is JSON Lines, unless it is named .csv or .tsv.
"""

import logging

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require
from anon_jax.files import user_files

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.files()
    own.add("max_new_tokens", 128, "The most tokens in a completion.")
    own.add("temperature", 0.0, "0 is greedy.")
    own.add("top_k", 0, "Sample from this many likeliest tokens. 0 keeps all.")
    own.add("top_p", 1.0, "Sample from the fewest tokens that hold this much probability.")
    own.add("seed", 0, "The same seed gives the same samples.")
    own.dtype()
    own.remote()


def run(values: flags.FlagValues) -> None:
    user_files.check_output(values.output, values.input)
    output_format = user_files.result_format(values.output)
    table = user_files.read_table(values.input, text_column="prompt")
    rows = [row for row in table.rows if table.format != "text" or row.fields["prompt"].strip()]
    places = [table.place(row) for row in rows]
    text, messages = (table.column(name) if table.has(name) else name for name in ("prompt", "messages"))
    prompts = [
        _prompt(
            user_files.field(table, row, text), user_files.field(table, row, messages, nested=True), place
        )
        for row, place in zip(rows, places, strict=True)
    ]
    require(
        not table.has("completion"), f"{table.name} already has a 'completion' field; rename or remove it"
    )

    from anon_jax.api import load_model
    from anon_jax.inference.language_model import naming

    options = {
        name: getattr(values, name) for name in ("max_new_tokens", "temperature", "top_k", "top_p", "seed")
    }
    with naming(places):
        model = load_model(
            values.model, dtype=values.dtype, int8=values.int8, allow_remote=values.allow_remote
        )
        completions = model.generate(prompts, **options)
    added = [{"completion": completion.text} for completion in completions]
    if table.has_header and table.format == output_format:  # It keeps its layout.
        table.write(values.output, added, {"completion": str})
    else:
        done = (row.fields | cell for row, cell in zip(rows, added, strict=True))
        user_files.write_table(values.output, output_format, done, text_column=text)
    if cut_off := sum(not completion.finished for completion in completions):
        _log.info("%d of %d completions reached --max_new_tokens, or failed", cut_off, len(completions))


def _prompt(text: object, messages: object, place: str) -> str | list[dict[str, str]]:
    require((text is None) != (messages is None), f"{place}: a row needs either 'prompt' or 'messages'")
    if isinstance(text, str):
        return text
    require(text is None, f"{place}: 'prompt' must be a string")
    turns = messages if isinstance(messages, list) else []
    valid = all(
        isinstance(m, dict) and all(isinstance(m.get(k), str) for k in ("role", "content")) for m in turns
    )
    require(
        turns and valid, f"{place}: 'messages' must be a list of objects with a text 'role' and 'content'"
    )
    return turns
