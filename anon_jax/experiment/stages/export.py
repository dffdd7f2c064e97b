"""Writes the run's latest model as a Hugging Face folder."""

import dataclasses
import itertools
import shlex
import shutil
import sys
from pathlib import Path

from anon_jax.anonymization.prompt_search import front
from anon_jax.errors import require
from anon_jax.experiment.export.exporting import Export
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.runtime import hosts, storage
from anon_jax.synthesis import generator


@dataclasses.dataclass(frozen=True)
class ExportStage(Export):
    def declare(self, earlier: Graph, name: str) -> Node:
        ignored = ("seed", "anonymizer", "corpus", "model.int8")
        return Node(
            reads=(earlier.file(self.prompts, Use.OPEN, Product.PROMPTS),) if self.prompts else (),
            loads=(earlier.latest,),
            produces=(Product.EXPORT,),
            ignores=ignored if self.dtype == "auto" else (*ignored, "model.dtype"),
        )

    def check(self, run: Run, name: str) -> None:
        if self.prompts and self.prompts not in run.graph.producers(Product.PROMPTS):
            front.Front.load(self.prompts).choose(self.point)
        adapters = [run.stages[stage].adapter for stage in run.trained_stages]
        if self.adapter and adapters:
            # A stage of rank 0 leaves a whole model, on which the next adapter stands alone.
            stacked = set(itertools.takewhile(lambda lora: lora.rank, reversed(adapters)))
            require(
                len(stacked) == 1, f"{name}.adapter needs the last stages to train one and the same adapter"
            )

    def run(self, run: Run, name: str) -> None:
        def export() -> None:
            storage.remove(run.workdir.path / name)
            is_stage = self.prompts in run.graph.producers(Product.PROMPTS)
            prompts = str(run.workdir.folder(self.prompts)) if is_stage else self.prompts
            dtype = run.settings.model.dtype if self.dtype == "auto" and not self.adapter else self.dtype
            chosen = dataclasses.replace(self, prompts=prompts, dtype=dtype)
            chosen.write(run.latest, str(run.workdir.path / name))

        hosts.lead(export)

    def summary(self, run: Run, name: str) -> str:
        folder, script = run.workdir.folder(name), Path(sys.executable).with_name("anon-jax")
        program = str(script) if script.exists() and shutil.which("anon-jax") != str(script) else "anon-jax"
        if (folder / generator.FILE_NAME).exists():
            command = shlex.join([program, "synthesize", f"--model={folder}", "--count=10", "--output=-"])
            return f"The model is in {folder}. To draw synthetic text:\n\n  {command}\n"
        command = shlex.join([program, "anonymize", f"--model={folder}", "--input=notes.txt", "--output=-"])
        return f"The model is in {folder}. To anonymize your own text, one text a line:\n\n  {command}\n"
