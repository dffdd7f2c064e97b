"""Put a question to a cloud model without its personal details, and answer it here.

The question is rewritten on this machine, and you are shown the rewrite: it is all that is sent. If rewriting
fails, nothing is sent and the exit status is 3. The local model then answers from the original and the reply.
"""

import dataclasses
import logging
import sys

from absl import flags

from anon_jax.cli import anonymize
from anon_jax.cli.common import Flags
from anon_jax.errors import require
from anon_jax.files import user_files

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("cloud", None, "The model to consult, as BASE_URL#MODEL.")
    own.add("question", "", "The question. Other users of this machine can see a command line.")
    own.add("input", "", "Or a text file that holds it, or - for standard input.")
    own.add("dry_run", False, "Show what would be sent, and stop.")
    own.add("yes", False, "At a terminal, send without asking first.")
    own.add("max_new_tokens", 1024, "For the cloud's reply, and for the final answer.")
    anonymize.define_choices(own)


def run(values: flags.FlagValues) -> int:
    require(bool(values.question) != bool(values.input), "give either --question or --input")
    question = (values.question or user_files.read_text(values.input)).strip()
    require(question, "the question is empty")
    is_unable_to_ask = sys.stderr.isatty() and not sys.stdin.isatty()
    require(
        not is_unable_to_ask or values.yes or values.dry_run, "with a pipe as input, add --yes or --dry_run"
    )
    require(values.max_new_tokens > 0, "--max_new_tokens must be positive")

    from anon_jax.anonymization import consulting
    from anon_jax.inference.remote import is_server

    require(is_server(values.cloud), "--cloud names a server's model, as BASE_URL#MODEL")
    chosen = anonymize.choices(values)
    cloud = chosen.registry().model(values.cloud)
    # Whatever else is named reads the original, so it must be on this machine.
    chosen = dataclasses.replace(chosen, allow_remote=())
    address = values.cloud.partition("#")[0].rstrip("/")
    require(
        address not in f"{chosen.model} {chosen.method}", "the cloud's server cannot also do the rewriting"
    )
    local = chosen.registry()
    (rewrite,) = dataclasses.replace(chosen.build(local), repairs=False).anonymize([question])
    if rewrite.reason:
        _log.error("The rewrite was withheld (%s), so nothing was sent.", rewrite.reason)
        return anonymize.EXIT_WITHHELD

    print(f"To {values.cloud}:\n{_plain(rewrite.text)}\n", flush=True)
    if values.dry_run:
        return 0
    if sys.stdin.isatty() and not values.yes:
        print("Send this? [y/N] ", end="", file=sys.stderr, flush=True)
        require(sys.stdin.readline().strip().lower() in ("y", "yes"), "nothing was sent")
    room = {"max_new_tokens": values.max_new_tokens}
    (advice,) = cloud.generate([consulting.outgoing(rewrite.text)], **room)
    require(advice.text.strip(), "the cloud model gave no reply")
    print(f"Its reply{'' if advice.finished else ', cut off'}:\n{_plain(advice.text)}\n", flush=True)
    (answer,) = local.model(chosen.answerer()).generate([consulting.composing(question, advice.text)], **room)
    print(f"The answer{'' if answer.finished else ', cut off'}:\n{_plain(answer.text)}")
    return 0


def _plain(text: str) -> str:
    """Control characters are spelled out, so that a terminal neither obeys nor hides them."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text.strip())
