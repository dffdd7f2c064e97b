import pytest
from rouge_score import rouge_scorer

from anon_jax.anonymization import utility
from anon_jax.datasets import sources


@pytest.mark.parametrize("kind", ["rouge1", "rougeL"])
def test_rouge_equals_the_stemmed_reference_on_ascii(kind):
    pairs = [
        (r.text, r.rewrite) for r in sources.load("builtin", "test")[:150] if (r.text + r.rewrite).isascii()
    ]
    pairs += [("Running dogs_2 isn't 23y/o; was ties", "dog 2 runs, isn t 23Y wa tie"), ("one two", "")]
    assert len(pairs) > 50
    reference = rouge_scorer.RougeScorer([kind], use_stemmer=True)
    for text, rewrite in pairs:
        assert utility.METRICS[kind](text, rewrite) == reference.score(text, rewrite)[kind].fmeasure


@pytest.mark.parametrize(
    ("text", "rewrite"),
    [
        ("Ζω στην Αθήνα τώρα", "Ζω στην πόλη τώρα"),
        ("Я живу в Москве", "Я живу в городе"),
        ("我住北京", "我住南京"),
    ],
)
def test_rouge_reads_other_scripts(text, rewrite):
    assert utility.rouge1(text, rewrite) == pytest.approx(0.75)


@pytest.mark.parametrize("name", utility.METRICS)
def test_metrics_run_from_zero_to_one(name):
    metric, text = utility.METRICS[name], "we take the early tram to work"
    assert metric(text, text) == metric("🙂", "🙂") == pytest.approx(1)
    assert metric(text, text) <= 1
    assert 0 == metric(text, "no") < metric(text, "we take the early bus to work") < 1
