"""Scores the run's models side by side, on authors whom training never saw."""

import dataclasses
import functools

from anon_jax.anonymization import rewriter
from anon_jax.data.records import unseen
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading, report
from anon_jax.experiment.benchmark import Benchmark
from anon_jax.experiment.run import Run
from anon_jax.runtime import hosts, storage

_UNTRAINED = "untrained"


@dataclasses.dataclass(frozen=True)
class EvaluateStage(Benchmark):
    """An empty `attacker` is the recipe's starting model."""

    methods: tuple[str, ...] = ()  # "untrained", or training stages. Empty takes all that came before.
    show: int = 0  # Texts to print beside the last method's rewrites.

    def check(self, run: Run, name: str) -> None:
        self.check_models()
        for method in self.methods:
            require_choice("method", method, [_UNTRAINED, *run.trained_stages])
        records = self.select(run.records)
        seen = len(records) - len(unseen(records, run.trained_on))
        require(
            not seen or self.split == "train",
            f"{name}: {seen} of {len(records)} texts, or their authors, are in the training data;"
            " give the file a 'split' field or evaluate on another",
        )

    def run(self, run: Run, name: str) -> None:
        names = self.methods or (_UNTRAINED, *run.workdir.trained())
        methods = {method: functools.partial(_rewrite, run, method) for method in names}
        benchmark = dataclasses.replace(self, attacker=self.attacker or run.start)
        result, rows = benchmark.measure(run.records, methods, run.loader)
        rewarded = map(loading.canonical, run.reward_attackers)
        result |= {"attacker_gave_reward": loading.canonical(benchmark.attacker) in rewarded, "models": names}
        folder = run.workdir.path / name
        hosts.lead(lambda: storage.write_json(folder / "report.json", result))
        hosts.lead(lambda: storage.write(folder / "rewrites.jsonl", storage.as_lines(rows)))

    def summary(self, run: Run, name: str) -> str:
        result = storage.read_json(run.workdir.path / name / "report.json")
        rows = storage.read_lines(run.workdir.path / name / "rewrites.jsonl")[: max(0, self.show)]
        return report.render(result) + report.render_rewrites(rows, result["models"][-1])


def _rewrite(run: Run, method: str, texts: list[str]) -> list[rewriter.Rewrite]:
    model = run.loader.language_model(
        run.start if method == _UNTRAINED else str(run.workdir.model_of(method))
    )
    # Texts already rewritten go in as empty ones, which cost nothing and keep the numbering in errors.
    new = ["" if (method, text) in run.rewrites else text for text in texts]
    for text, result in zip(new, rewriter.rewrite(model, run.settings.anonymizer, new), strict=True):
        run.rewrites[method, text] = result
    return [run.rewrites[method, text] for text in texts]
