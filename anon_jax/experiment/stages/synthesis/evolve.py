"""Aug-PE, a baseline that releases only noisy votes."""

import contextlib
import dataclasses
import functools
from typing import Any, cast

import numpy as np

from anon_jax.errors import require
from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages.actg_arl import label
from anon_jax.experiment.stages.synthesis.synthesize import SynthesizeStage, release
from anon_jax.inference import text_encoder
from anon_jax.privacy.accounting import Gaussian
from anon_jax.runtime import hosts, preemption, storage
from anon_jax.synthesis import corpus, evolution
from anon_jax.synthesis.generator import Generator


@dataclasses.dataclass(frozen=True)
class EvolveStage(SynthesizeStage):
    model: str = ""  # It is sent only the description and its own texts. Empty is the run's.
    # Private texts vote for their nearest synthetic one by its embeddings.
    encoder: str = text_encoder.DEFAULT
    rounds: int = 5  # Of voting.
    variations: int = 2  # Of each text, in a round.
    max_tokens: int = 256  # Of a text.
    share: float = 1.0  # Of the run's epsilon squared, against its other private stages.

    def __post_init__(self) -> None:
        super().__post_init__()
        positive = min(self.rounds, self.variations, self.max_tokens, self.share) > 0
        require(positive, "rounds, variations, max_tokens and share must be above 0")

    def spend(self, settings: Settings) -> Spend:
        return Spend(lambda noise: Gaussian(noise, self.rounds), "Aug-PE's votes", self.share)

    def declare(self, earlier: Graph, name: str) -> Node:
        return Node(
            reads=(earlier.last(Product.LABELS, Use.NOISED, name, "label"),),
            loads=(label.writer_load(earlier, self.model), Load(self.encoder, Kind.ENCODER)),
            produces=(Product.SYNTHETIC,),
            ignores=("anonymizer", "corpus.heading"),
        )

    def check(self, run: Run, name: str) -> None:
        require(run.settings.corpus.description, f"{name} needs corpus.description")

    def run(self, run: Run, name: str) -> None:
        model, encoder = run.models.model(self.model or run.start), run.models.encoder(self.encoder)
        voters = [row["text"] for row in corpus.one_each(label.rows_of(run, name))]
        private, file = encoder.embed(voters), run.workdir.path / name / "population.json"
        description, protection = run.settings.corpus.description, run.protection
        entropy = protection.entropy()
        state: dict[str, Any] = storage.read_json(file) if file.exists() else {"round": 0, "texts": []}
        writer, first = Generator((), (), self.max_tokens, instructed=description), []
        if not state["texts"]:  # Before the ledger is charged, in case the model cannot do it.
            first = writer.write(model, [{}] * self.count * (1 + self.variations), self, run.settings.seed)
            require(any(first), f"{name}: the model wrote nothing")
        paying = protection.account(name, voters) if protection.is_private(name) else contextlib.nullcontext()
        with preemption.deferred(), paying as account:
            sigma = cast(Gaussian, account.mechanism).noise_multiplier if account else 0.0
            for number in range(int(account.used) if account else state["round"], self.rounds):
                texts, seed = state["texts"], (run.settings.seed + number) % 2**32
                more = (
                    evolution.varied(model, texts * self.variations, description, self.max_tokens, self, seed)
                    if texts
                    else first
                )
                candidates = hosts.agree([text for text in dict.fromkeys([*texts, *more]) if text])
                vectors = encoder.embed(candidates)
                if account:
                    account.charge()
                noisy = entropy.generator().normal(evolution.votes(private, vectors), sigma)
                chosen = evolution.winners(noisy, self.count, sigma, np.random.default_rng(seed))
                state = {"round": number + 1, "texts": [candidates[index] for index in chosen]}
                hosts.lead(functools.partial(storage.write_json, file, state))
                preemption.check()
        require(state["texts"], f"{name}: interruptions forfeited every round; use a new --workdir")
        release(run, name, [{"text": text} for text in state["texts"]])
