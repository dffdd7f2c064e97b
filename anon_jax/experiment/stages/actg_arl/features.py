"""Learns the distribution of feature rows privately, and leaves a pool of synthetic ones."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anon_jax.errors import require, require_choice
from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages.actg_arl import label
from anon_jax.experiment.stages.private import PrivateTraining
from anon_jax.models.architecture import Lora
from anon_jax.privacy.accounting import Gaussian, Zcdp
from anon_jax.runtime import hosts, preemption, storage
from anon_jax.synthesis import aim, corpus, extractors, generator
from anon_jax.synthesis.schema import Features, Schema

_POOL, _MEASURED = "pool.json", "measurements.json"
_MOST_CELLS = 10**6


@dataclasses.dataclass(frozen=True)
class FeaturesStage(PrivateTraining):
    """The training settings are for `dpft` alone."""

    method: str = "aim"  # Or histogram, of whole rows; or dpft, a language model that writes rows.
    rows: int = 20_000  # In the pool.
    lora: Lora = dataclasses.field(default_factory=Lora)
    max_tokens: int = 64  # Of a row that dpft writes.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("method", self.method, ["aim", "histogram", "dpft"])
        require(min(self.rows, self.max_tokens) > 0, "rows and max_tokens must be positive")

    def spend(self, settings: Settings) -> Spend | None:
        if settings.corpus.features == "none":
            return None
        if self.method == "aim":
            return Spend(lambda noise: Zcdp(0.5 / noise**2), "AIM", self.share, self.noise_multiplier)
        if self.method == "histogram":
            return Spend(Gaussian, "a histogram", self.share, self.noise_multiplier)
        return self.sgd_spend(settings.privacy)

    def declare(self, earlier: Graph, name: str) -> Node:
        reads = [earlier.last(Product.SCHEMA, Use.OPEN, name, "label")]
        loads = []
        if earlier.settings.corpus.features != "none":
            reads.append(earlier.last(Product.LABELS, Use.NOISED, name, "label"))
            if self.method == "dpft":
                loads.append(earlier.start)
        return Node(
            reads=tuple(reads), loads=tuple(loads), produces=(Product.FEATURES,), ignores=label.IGNORED
        )

    def check(self, run: Run, name: str) -> None:
        kind = run.settings.corpus.features
        require(kind != "summary" or self.method == "dpft", f"summaries need {name}.method=dpft")
        if run.protection.is_private(name):
            if self.method == "aim":
                aim.require_mbi()
            if self.method == "histogram" and kind == "schema":
                _require_few_cells(label.given_schema(run))

    def run(self, run: Run, name: str) -> None:
        schema = label.schema_of(run)
        drawn: Sequence[Features] = [{}]
        if run.settings.corpus.features != "none":
            drawn = [row["features"] for row in corpus.one_each(label.rows_of(run, name))]
        if run.protection.is_private(name) and self.method == "dpft":
            drawn = self._written(run, name, schema, drawn)
        elif run.protection.is_private(name):
            coded = [[f.values.index(row[f.name]) for f in schema] for row in drawn]
            table = self._tabled(run, name, schema, np.array(coded, int).reshape(-1, len(schema)))
            drawn = [{f.name: f.values[i] for f, i in zip(schema, row, strict=True)} for row in table]
        pool = {"pool": generator.pooled(drawn)}
        hosts.lead(lambda: storage.write_json(run.workdir.path / name / _POOL, pool))

    def summary(self, run: Run, name: str) -> str:
        return ""

    def _tabled(self, run: Run, name: str, schema: Schema, rows: np.ndarray) -> np.ndarray:
        sizes, file = [len(field.values) for field in schema], run.workdir.path / name / _MEASURED
        seed, entropy = run.settings.seed, run.protection.entropy()
        if self.method == "histogram":
            _require_few_cells(schema)

        def save(content: dict[str, Any]) -> None:
            hosts.lead(lambda: storage.write_json(file, content))
            preemption.check()

        with preemption.deferred(), run.protection.account(name, rows.tolist()) as account:
            saved = storage.read_json(file) if file.exists() else None
            if isinstance(paid := account.mechanism, Gaussian):
                if not saved:
                    true = aim.table(rows, sizes, range(len(sizes)))
                    account.charge()
                    saved = {"counts": entropy.generator().normal(true, paid.noise_multiplier).tolist()}
                    save(saved)
                weights = np.maximum(saved["counts"], 1e-9)
                cells = np.random.default_rng(seed).choice(len(weights), self.rows, p=weights / weights.sum())
                return np.stack(np.unravel_index(cells, sizes), 1)
            progress = aim.AimProgress.of(saved) if saved else aim.AimProgress.start(paid.rho, len(sizes))
            aim.run(rows, sizes, progress, account, entropy, lambda: save(vars(progress)))
        return hosts.agree(aim.sample(sizes, progress.measurements, self.rows, seed))

    def _written(self, run: Run, name: str, schema: Schema, rows: Sequence[Features]) -> list[Features]:
        """A row is written as its values, one a line. Any other value goes to its field's catch-all."""
        base, writer = run.models.local_model(run.start), generator.Generator((), (), self.max_tokens)
        policy = dataclasses.replace(base, model=base.model.with_lora(self.lora, run.settings.seed))
        texts = ("\n".join(row.values()) for row in rows)
        units = [[writer.example(base.tokenizer, {}, text)] if text else [] for text in texts]
        trained = dataclasses.replace(policy, model=self.train_units(run, name, policy, units))
        written = writer.write(
            trained, [{}] * self.rows, generator.SamplingSettings(top_p=1.0), run.settings.seed
        )
        if not schema:
            return [{extractors.SUMMARY: " ".join(text.split())} for text in written]
        lines = (text.split("\n") + [""] * len(schema) for text in written)
        return [{f.name: f.from_cell(cell) for f, cell in zip(schema, row, strict=False)} for row in lines]


def pool_of(run: Run) -> list[tuple[Features, int]]:
    return storage.read_json(run.workdir.folder(run.last(Product.FEATURES)) / _POOL)["pool"]


def _require_few_cells(schema: Schema) -> None:
    cells = math.prod(len(field.values) for field in schema)
    require(cells <= _MOST_CELLS, f"a histogram takes at most {_MOST_CELLS:,} cells, not {cells:,}; use AIM")
