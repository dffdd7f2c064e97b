"""Runs anon_jax and its peers in turn, on the same weights, precision and texts, and prints the table.

The package is imported only where it is used, so that `run_case` needs neither it nor TFDS in this process.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import tabulate

from benchmarks import ceilings, work
from benchmarks.contender import Contender, Timed
from benchmarks.work import Text, Work


class Case(NamedTuple):
    function: str  # In both `ours` and `peers`.
    texts: int  # A round.
    rounds: int
    peers: dict[str, list[dict[str, Any]]]  # Each peer's settings, of which the fastest is taken.


_LOOKUP = [{"prompt_lookup_num_tokens": n, "max_matching_ngram_size": 4} for n in (7, 15, 31, 63)]
_PLAIN = {"private": False}
CASES = {
    "grpo": Case("grpo", 1, 3, {"TRL GRPOTrainer": [{"batch": 8}, {"batch": 2}]}),
    "one": Case("rewrite", 1, 7, {"generate": [{}], "generate, prompt lookup": _LOOKUP}),
    "many": Case("rewrite", 32, 2, {"generate": [{"batch": n} for n in (32, 16, 8)]}),
    "score": Case("score", 16, 2, {"forward, cached prompts": [{"batch": n} for n in (16, 4, 1)]}),
    "sft": Case("sft", work.SFT_BATCH, 3, {"TRL SFTTrainer": [{"batch": n} for n in (1, 2, 4)]}),
    "dp": Case(
        "dp", work.DP_BATCH, 3, {"Opacus": [{"batch": n} for n in (8, 16, 24)], "ours, not private": [_PLAIN]}
    ),
}


def peaks_by_batch(ours: Contender, job: Work) -> dict[int, float]:
    """Peak GB after steps on a text of each length, which compile every shape, and after one on far more."""
    few = list({text.limit // 4: text for texts in job.rounds for text in texts}.values())
    return {len(texts): ours.run(texts).peak_bytes / 1e9 for texts in (few, few, few * 8)}


def fastest(case: Case, job: Work, settings: list[dict[str, Any]], stack: contextlib.ExitStack) -> Contender:
    best, best_rate = None, 0.0
    for options in settings:
        peer = Contender(
            "benchmarks.ours" if options is _PLAIN else "benchmarks.peers", case.function, job, options
        )
        stack.callback(peer.close)
        short = min(job.rounds[0], key=lambda text: text.limit)._replace(limit=4)
        peer.run([short] * (case.texts if case.function == "sft" else 1))
        rate = _rate(peer.run(job.rounds[0][:128])) if len(settings) > 1 else 1.0
        if len(settings) > 1:
            print(f"  {options}: {rate:.1f} tokens/s", file=sys.stderr)
        if rate > best_rate:
            best, peer, best_rate = peer, best or peer, rate
        if peer is not best:
            peer.close()
    assert best
    return best


def run_case(
    case: Case, model: str, texts: list[Text], dtype: str, device: str, **options: Any
) -> list[dict[str, Any]]:
    """`options` are further fields of `Work`."""
    if len(texts) < case.texts * case.rounds:
        raise ValueError(
            f"{case.rounds} rounds need {case.texts * case.rounds} texts; there are {len(texts)}"
        )
    rounds = [texts[i * case.texts : (i + 1) * case.texts] for i in range(case.rounds)]
    job = Work(model, dtype, device, rounds, **options)
    with contextlib.ExitStack() as stack:
        sides = {"ours": Contender("benchmarks.ours", case.function, job, {})}
        stack.callback(sides["ours"].close)
        growth = {"peak_gb_by_batch": peaks_by_batch(sides["ours"], job)} if case.function == "dp" else {}
        for chosen in [] if growth else job.rounds:  # Compiles.
            sides["ours"].run(chosen)
        for peer, settings in case.peers.items():
            sides[peer] = fastest(case, job, settings, stack)
        timed: dict[str, list[Timed]] = {side: [] for side in sides}
        for chosen in job.rounds:
            for side, contender in sides.items():
                time.sleep(0.3)  # The other side's threads spin for a moment before they sleep.
                timed[side].append(contender.run_compiled(chosen))
    return [
        {"peer": peer, "settings": sides[peer].options} | _figures(job, timed["ours"], timed[peer]) | growth
        for peer in case.peers
    ]


def _rate(timed: Timed) -> float:
    return timed.result.tokens / timed.seconds


def _figures(job: Work, ours: list[Timed], theirs: list[Timed]) -> dict[str, Any]:
    """Ratios are of tokens a second, because sampled replies differ in length."""
    ratios = [_rate(a) / _rate(b) for a, b in zip(ours, theirs, strict=True)]
    figures = {
        "ratio": statistics.median(ratios),
        "ratios": ratios,
        "tokens": [sum(t.result.tokens for t in side) for side in (ours, theirs)],
        "tokens_per_second": [statistics.median(map(_rate, side)) for side in (ours, theirs)],
        "peak_gb": [side[-1].peak_bytes / 1e9 for side in (ours, theirs)],
        "compile_seconds": ours[-1].compile_seconds,
        "flops": statistics.median(t.result.flops / t.seconds for t in ours),
        "bandwidth": statistics.median(t.result.bytes_read / t.seconds for t in ours),
    }
    written, expected = ([text for t in side for text in t.result.texts] for side in (ours, theirs))
    if written and job.drafts:
        figures["same_output"] = statistics.mean(a == b for a, b in zip(written, expected, strict=True))
    if written and job.drafts and not job.rounds[0][0].options:  # Drafts gain most where little is edited.
        from anon_jax.anonymization import utility

        originals = [text.original for texts in job.rounds for text in texts]
        figures["rouge1"] = statistics.mean(map(utility.rouge1, originals, written))
    return figures


def render(rows: list[dict[str, Any]], limits: ceilings.Ceilings) -> str:
    table = [
        {
            "work": row["work"],
            "peer": " ".join(
                [row["peer"], *(f"{k}={v}" for k, v in row["settings"].items() if k != "private")]
            ),
            "ratio [range]": f"{row['ratio']:.2f} [{min(row['ratios']):.2f}, {max(row['ratios']):.2f}]",
            "tokens/s": "{:.1f} / {:.1f}".format(*row["tokens_per_second"]),
            "peak GB": "{:.2f} / {:.2f}".format(*row["peak_gb"]),
            "XLA compile": f"{row['compile_seconds']:.0f} s",
            "of ceiling": f"{row['bandwidth'] / limits.bandwidth:.0%} bandwidth"
            if row["work"] == "one"
            else f"{row['flops'] / limits.flops:.0%} compute",
            "same output": f"{row['same_output']:.0%}" if "same_output" in row else "",
            "ROUGE-1": f"{row['rouge1']:.2f}" if "rouge1" in row else "",
        }
        for row in rows
    ]
    peaks = {size: gb for row in rows for size, gb in row.get("peak_gb_by_batch", {}).items()}
    notes = [f"A DP step on {size} texts peaks at {gb:.2f} GB." for size, gb in peaks.items()]
    return "\n".join([tabulate.tabulate(table, "keys", "github"), "", "Pairs are ours / the peer's.", *notes])


def main() -> None:
    from anon_jax.models import hf_files
    from anon_jax.tokens import chat
    from benchmarks import texts

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="A preset, or a Hugging Face name or folder.")
    parser.add_argument("--data", default="reddit_rewrites")
    parser.add_argument("--data_dir", default="")
    parser.add_argument(
        "--narratives", default="", help="A file of short texts, without which dp is left out."
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=0, help="0 takes each case's own number.")
    parser.add_argument("--output", type=Path, help="A file for every figure, as JSON.")
    flags = parser.parse_args()
    model = str(hf_files.locate(flags.model))
    options = chat.template_options(hf_files.tokenizer(Path(model)))
    limits, rows = ceilings.measure(flags.dtype, "cpu"), []
    for name in (name for name in flags.only if name != "dp" or flags.narratives):
        print(name, file=sys.stderr)
        case = CASES[name]._replace(rounds=flags.rounds or CASES[name].rounds)
        if name == "dp":
            given = texts.narratives(model, flags.narratives)
        elif name == "score":
            given = texts.to_attack(flags.data, flags.data_dir)
        else:
            given = texts.to_rewrite(model, flags.data, flags.data_dir)
        found = run_case(case, model, given, flags.dtype, "cpu", chat_options=options)
        rows += [{"work": name} | row for row in found]
        if flags.output:
            report = {"dtype": flags.dtype, "ceilings": limits._asdict(), "rows": rows}
            flags.output.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Ceilings: {limits.flops / 1e9:.0f} GFLOP/s in {flags.dtype}, {limits.bandwidth / 1e9:.1f} GB/s\n")
    print(render(rows, limits))
