"""`anon-jax COMMAND --flags`. Each command's module has `define(flags)` and `run(flags)`.

A command imports JAX inside `run`, so that `--help` and a mistyped flag answer at once.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from pathlib import Path

from absl import flags

from anon_jax.cli import (
    anonymize,
    ask,
    attack,
    audit,
    budget,
    common,
    config,
    evaluate,
    export,
    generate,
    plan,
    restore,
    sweep,
    synthesize,
    train,
)
from anon_jax.errors import Preempted, UserError, require, require_choice

COMMANDS = {
    "train": train,
    "sweep": sweep,
    "plan": plan,
    "config": config,
    "anonymize": anonymize,
    "restore": restore,
    "attack": attack,
    "ask": ask,
    "evaluate": evaluate,
    "generate": generate,
    "synthesize": synthesize,
    "budget": budget,
    "audit": audit,
    "export": export,
}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main() -> None:
    _prepare_process()
    sys.exit(dispatch(sys.argv[1:]))


def dispatch(arguments: list[str]) -> int:
    """Runs one command and returns its exit status."""
    try:
        return _run(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, flags.Error, OSError) as error:
        print("anon-jax: error:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, flags.Error) else error.status if isinstance(error, UserError) else 1
    except Preempted:
        print("anon-jax: stopped by SIGTERM", file=sys.stderr)
        return Preempted.status
    except KeyboardInterrupt:
        print("anon-jax: interrupted", file=sys.stderr)
        return 130


def _run(arguments: list[str]) -> int:
    if not arguments or arguments[0] in {*_HELP, "help"}:
        lines = (f"  {name:<10} {str(module.__doc__).splitlines()[0]}" for name, module in COMMANDS.items())
        print(
            "usage: anon-jax COMMAND [--flags]\n",
            *lines,
            "\nanon-jax COMMAND --help lists its flags.",
            sep="\n",
        )
        return 0
    name, *rest = arguments
    require_choice("command", name, COMMANDS)
    command, values = COMMANDS[name], flags.FlagValues()
    command.define(values)
    if _HELP & set(rest):
        print(f"usage: anon-jax {name} [--flags]\n\n{str(command.__doc__).strip()}\n")
        print(values.module_help(command).partition(":\n")[2])
        return 0
    if "config" in values:
        common.define_overrides(values, rest)
    extra = values(["anon-jax", *rest])[1:]
    require(not extra, f"{name} takes only --flags, but got {len(extra)} other argument(s)")
    return command.run(values) or 0


def _on_sigterm(*_: object) -> None:
    raise Preempted


def _prepare_process() -> None:
    signal.signal(signal.SIGTERM, _on_sigterm)
    gc.set_threshold(50_000)  # Imports and tracing make many objects that last, and little garbage.
    atexit.register(gc.freeze)  # Python would search them all once more as it ends.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anon_jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "xla"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    log = logging.getLogger("anon_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
