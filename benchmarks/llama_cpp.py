"""The shipped rewriter's greedy drafts of 200 marked sentences, beside llama.cpp at the same precision."""

import argparse
import concurrent.futures
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tabulate

from anon_jax.anonymization import rewriter
from anon_jax.anonymizer.methods import REWRITER
from anon_jax.datasets import sources
from anon_jax.experiment import loading
from anon_jax.experiment.export import gguf_file
from anon_jax.models import hf_import
from benchmarks import llama_server
from benchmarks.contender import Contender, Timed, peak_resident
from benchmarks.work import Result, Text, Work

_TUNING_SENTENCES = 96
_SLOT_TOKENS = 256
# llama.cpp's default n-grams are longer than most of these sentences.
_LOOKUP = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m"
# Parallel slots, and further options.
SETTINGS = [
    (32, ""),
    (32, "--kv-unified"),
    (32, "--kv-unified --flash-attn off"),
    (4, f"--kv-unified {_LOOKUP} 8"),
    (16, f"--kv-unified {_LOOKUP} 4"),
    (16, f"--kv-unified --flash-attn off {_LOOKUP} 4"),
]


def load_sentences() -> list[Text]:
    """Distinct ones. Too few are held out, so the rewriter was trained on most."""
    tokenizer, template = loading.examine(REWRITER).tokenizer(), loading.template_of(REWRITER)
    splits = ("validation", "train")
    texts = dict.fromkeys(r.text for split in splits for r in sources.load("builtin_drafts", split))
    return [Text(template.prompt(t), "", rewriter.reply_room(len(tokenizer.encode(t)))) for t in texts]


def run_peer(program: str, model: Path, slots: int, options: str, warm_up: Text, texts: list[Text]) -> Timed:
    """On a fresh server, which has cached the instruction and none of the sentences."""
    threads = len(os.sched_getaffinity(0))
    line = f"--threads {threads} --parallel {slots} --ctx-size {slots * _SLOT_TOKENS} --cache-ram 0 {options}"
    with (
        llama_server.serve(program, model, *line.split()) as server,
        concurrent.futures.ThreadPoolExecutor(slots) as pool,
    ):

        def ask(text: Text) -> tuple[int, str]:
            reply = server.post(
                "/v1/chat/completions", messages=text.prompt, max_tokens=text.limit, temperature=0
            )
            return reply["usage"]["completion_tokens"], reply["choices"][0]["message"]["content"]

        list(pool.map(ask, [warm_up._replace(limit=2)] * min(slots, len(texts))))
        started = time.perf_counter()
        counts, replies = zip(*pool.map(ask, texts), strict=True)
        return Timed(
            Result(sum(counts), replies), time.perf_counter() - started, 0.0, peak_resident(server.pid)
        )


def compare(program: str, dtype: str, count: int, rounds: int) -> dict[str, str]:
    """The peer's setting is chosen on other sentences. The sides then take turns."""
    warm_up, *sentences = load_sentences()
    texts, tuning = sentences[:count], sentences[count : count + min(count, _TUNING_SENTENCES)]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "rewriter.gguf")
        gguf_file.write(REWRITER, str(model), dtype)
        seconds = {}
        for setting in SETTINGS:
            seconds[setting] = run_peer(program, model, *setting, warm_up, tuning).seconds
            print(f"  {setting}: {seconds[setting]:.1f} s", file=sys.stderr)
        slots, options = min(SETTINGS, key=seconds.__getitem__)
        job = Work(REWRITER, dtype, "cpu", [texts])
        with contextlib.closing(Contender("benchmarks.ours", "rewrite", job, {})) as contender:
            pairs = [
                (contender.run_compiled(texts), run_peer(program, model, slots, options, warm_up, texts))
                for _ in range(rounds)
            ]
    ratios = [theirs.seconds / ours.seconds for ours, theirs in pairs]
    sides = list(zip(*pairs, strict=True))
    written = zip(*(timed.result.texts for timed in pairs[-1]), strict=True)
    return {
        "work": f"the shipped rewriter on {len(texts)} sentences, {dtype}",
        "peer": f"llama.cpp --parallel {slots} {options}",
        "ratio [range]": f"{statistics.median(ratios):.2f} [{min(ratios):.2f}, {max(ratios):.2f}]",
        "seconds": " / ".join(f"{statistics.median(t.seconds for t in side):.1f}" for side in sides),
        "peak GB": " / ".join(f"{side[-1].peak_bytes / 1e9:.2f}" for side in sides),
        "XLA compile": f"{pairs[-1][0].compile_seconds:.0f} s",
        "same text": f"{statistics.mean(a.strip() == b.strip() for a, b in written):.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama_server", required=True, help="The program, built for this machine's CPU.")
    parser.add_argument("--dtype", choices=hf_import.DTYPES, default="float32")
    parser.add_argument("--sentences", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    row = compare(flags.llama_server, flags.dtype, flags.sentences, flags.rounds)
    print(tabulate.tabulate([row], "keys", "github"), "\n\nPairs are ours / the peer's.")


if __name__ == "__main__":
    main()
