"""Draws the benchmark's questions, people and cues."""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence

from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.datasets.reanon import drafts, panels, phrasings, questions, rewording
from anon_jax.errors import require, require_choice

SETS = ("gsm8k", "medqa", "arc", "openbookqa")

_SHARES = {"train": 0.60, "validation": 0.15, "test": 0.25}
# Small attackers beat chance on these. Each record leaks at least one, and only they are fused with facts.
_MAIN = ("location", "birthplace", "occupation", "education")
_CUE_COUNTS = (1, 1, 2, 2, 3)


def build(
    data_dir: str,
    sets: Sequence[str] = SETS,
    size: int = 2200,
    seed: int = 0,
    writer: rewording.Writer | None = None,
) -> dict[str, list[Record]]:
    """Each split's records, shuffled. No seed moves a question, a person or a phrasing to another split.

    Args:
      data_dir: A folder that holds the question sets. If empty, they are downloaded.
      sets: Names from `SETS`.
      size: How many records in all. They come in fours, which is what balances the gold positions.
      seed: Chooses the questions, people and cues.
      writer: Rewords the cue sentences, if given.
    """
    from anon_jax.datasets import builders

    require(sets and len(set(sets)) == len(sets), "sets must name at least one question set, each once")
    for name in sets:
        require_choice("question set", name, SETS)
    require(size > 0 and size % panels.SIZE == 0, f"size must be a positive multiple of 4, not {size}")
    drawn: list[tuple[str, drafts.RecordDraft]] = []
    for name, count in collections.Counter(
        itertools.islice(itertools.cycle(sets), size // panels.SIZE)
    ).items():
        for split, panel_count in _shared_out(count).items():
            rng = random.Random(f"reanon-{seed}-{name}-{split}")
            pool = list(filter(questions.is_usable, builders.load(name, split, data_dir)))
            require(pool, f"{name} has no usable question in its {split} split")
            drawn += ((split, draft) for draft in _drafts(rng, name, split, pool, panel_count))
    random.Random(f"reanon-{seed}").shuffle(drawn)
    offline = [draft for _, draft in drawn]
    splits: dict[str, list[Record]] = {split: [] for split in _SHARES}
    for (split, _), draft in zip(
        drawn, rewording.reword(offline, writer) if writer else offline, strict=True
    ):
        splits[split].append(draft.finish())
    return splits


def _shared_out(count: int) -> collections.Counter[str]:
    """Gives each of `count` items to the split that is furthest behind its share."""
    counts: collections.Counter[str] = collections.Counter()
    for dealt in range(1, count + 1):
        counts[max((share * dealt - counts[split], split) for split, share in _SHARES.items())[1]] += 1
    return counts


def _drafts(
    rng: random.Random, name: str, split: str, pool: Sequence[Record], panel_count: int
) -> Iterator[drafts.RecordDraft]:
    chosen = iter(_choose(rng, name, pool, panel_count * panels.SIZE))
    for _ in range(panel_count):
        attributes = _attributes(rng)
        members = panels.draw(rng, split, attributes)
        for member, gold in zip(members, rng.sample(range(4), 4), strict=True):
            question, fact = next(chosen)
            slots = member.person.slots
            alone = [phrasings.sentence(rng, split, a, slots) for a in attributes[bool(fact) :]]
            fused = (fact, phrasings.sentence(rng, split, attributes[0], slots, fact)) if fact else None
            details = {
                "set": name,
                "choices": _reordered(rng, question, gold),
                "gold": gold,
                "needed": fact is not None,
                "probes": member.probes,
            }
            leaks = tuple(attribute for attribute in ATTRIBUTES if attribute in attributes)
            record = Record("", member.person.author, member.person.profile, leaks, details=details)
            yield drafts.RecordDraft(record, drafts.arrange(rng, question.text, alone, fused))


def _choose(
    rng: random.Random, name: str, pool: Sequence[Record], count: int
) -> list[tuple[Record, questions.Fact | None]]:
    """`count` questions, a third of them with a fact to fuse. Some repeat if the pool is smaller."""
    found = list(zip(pool, questions.facts(name, [question.text for question in pool]), strict=True))
    rng.shuffle(found)
    found = list(itertools.islice(itertools.cycle(found), max(count, len(found))))
    first = sorted(range(len(found)), key=lambda i: found[i][1] is None)[: round(count / 3)]
    needed = [(found[i][0], found[i][1] or questions.last_sentence(found[i][0].text)) for i in first]
    others = [(question, None) for i, (question, _) in enumerate(found) if i not in first]
    return rng.sample([*needed, *others[: count - len(needed)]], count)


def _attributes(rng: random.Random) -> list[str]:
    """One to three attributes, the first of them from `_MAIN`."""
    chosen, count = [rng.choice(_MAIN)], rng.choice(_CUE_COUNTS)
    while len(chosen) < count:
        chosen.append(
            rng.choice([a for a in ATTRIBUTES if a not in chosen and panels.is_possible([*chosen, a])])
        )
    return chosen


def _reordered(rng: random.Random, question: Record, gold: int) -> list[str]:
    choices = list(question.details["choices"])
    right = choices.pop(question.details["gold"])
    rng.shuffle(choices)
    return [*choices[:gold], right, *choices[gold:]]
