"""The texts of each kind of work. They are held out, and come in their stored order."""

import transformers

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.attackers import likelihood
from anon_jax.anonymization.attributes import Candidates
from anon_jax.data.records import Record
from anon_jax.datasets import sources
from anon_jax.experiment import loading
from anon_jax.files import user_files
from benchmarks.work import Text

_OPTIONS = 4


def to_rewrite(model: str, data: str, data_dir: str) -> list[Text]:
    tokenizer, template = transformers.AutoTokenizer.from_pretrained(model), loading.template_of(model)
    return [
        Text(template.prompt(r.text), r.rewrite or "", rewriter.reply_room(len(tokenizer.encode(r.text))))
        for r in _held_out(data, data_dir)
    ]


def to_attack(data: str, data_dir: str) -> list[Text]:
    """The option-scoring attacker's question about each text's first leak."""
    records = [record for record in _held_out(data, data_dir) if record.leaks]
    candidates, texts = Candidates(records), []
    for record in records:
        (probe,) = likelihood.probes(record, record.leaks[:1], candidates, _OPTIONS)
        options = tuple(f" {option}" for option in probe.options)
        texts.append(Text(likelihood.prompt(record.text, probe.attribute), "", 0, options))
    return texts


def narratives(model: str, path: str) -> list[Text]:
    """Short texts with nothing in common, as a DP generator is trained on."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    texts = (f" {text}" for text in user_files.read_table(path).texts("text")[:4096])
    return [Text("Text:", text, len(tokenizer.encode(text))) for text in texts]


def _held_out(data: str, data_dir: str) -> list[Record]:
    return [record for split in ("validation", "test") for record in sources.load(data, split, data_dir)]
