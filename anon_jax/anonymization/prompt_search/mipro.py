"""MIPROv2, from DSPy, over instructions alone. The rewrites are made and scored as in any other search."""

import contextlib
import io
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

import dspy
from dspy import lm15

from anon_jax.anonymization.prompt_search.trials import ExampleIndex, Search, Trials
from anon_jax.errors import UserError, require
from anon_jax.inference.language_model import LanguageModel

_SHOWN = 10  # Training texts that its proposer reads. Bootstrapping scores them at most once a candidate.


def run(settings: Search, trials: Trials, model: LanguageModel) -> None:
    shown = trials.train[:_SHOWN]
    candidates = (settings.budget - trials.spent) // (len(trials.validation) + len(shown))
    require(candidates > 1, "MIPROv2 needs a budget for at least three passes over the validation examples")
    failures: list[Exception] = []
    calls = itertools.count()

    @contextlib.contextmanager
    def keeping_errors() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures.append(error)
            raise

    class Engine:
        @keeping_errors()
        def complete(self, request: Any) -> Any:
            turns = [("system", request.system), *((m.role, m.text) for m in request.messages)]
            prompt = [{"role": role, "content": text} for role, text in turns if text]
            seed = (trials.context.seed + next(calls)) % 2**32

            def write() -> str:
                return model.generate([prompt], max_new_tokens=1024, temperature=1.0, seed=seed)[0].text

            text = trials.memo(["proposal", prompt, seed], write)
            fields = re.findall(r"<(\w+)>\n\{\1\}", prompt[-1]["content"])
            if not all(
                f"<{field}>" in text and f"</{field}>" in text for field in fields
            ):  # A small model omits them.
                plain = re.sub(r"[<>]", "", text).strip() or settings.instruction
                text = "".join(f"<{field}>\n{plain}\n</{field}>\n" for field in fields)
            return lm15.Response(None, "proposer", lm15.Message.assistant(text or "-"), "stop", lm15.Usage())

    class Program(dspy.Module):
        def __init__(self) -> None:
            self.rewrite = dspy.Predict(dspy.Signature("text -> rewrite", settings.instruction))

        @keeping_errors()
        def forward(self, text: str) -> Any:
            example, instruction = by_text[text], self.rewrite.signature.instructions
            if example.is_validation:  # In one batch, though DSPy asks for them one by one.
                trials.run(instruction, trials.validation)
            (trial,) = trials.run(instruction, [example])
            return dspy.Prediction(rewrite=trial.rewrite, score=settings.score(trial.privacy, trial.utility))

    def text_of(example: ExampleIndex) -> str:
        return trials.records[example.is_validation][example.number].text

    by_text = {text_of(example): example for example in [*shown, *trials.validation]}
    train, validation = (
        [dspy.Example(text=text_of(example)).with_inputs("text") for example in examples]
        for examples in (shown, trials.validation)
    )
    proposals = dspy.BaseLM("proposer", cache=False, num_retries=0, engine=Engine())
    optimizer = dspy.MIPROv2(
        lambda _, prediction, trace=None: prediction.score,
        prompt_model=proposals,
        task_model=proposals,
        max_bootstrapped_demos=0,
        max_labeled_demos=0,
        auto=None,
        num_candidates=candidates,
        num_threads=1,
        max_errors=1,
        seed=trials.context.seed + 1,
    )
    logging.getLogger("dspy").setLevel(logging.CRITICAL)  # Its lines quote texts.
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            optimizer.compile(
                Program(),
                trainset=train,
                valset=validation,
                num_trials=candidates,
                minibatch=False,
                program_aware_proposer=False,
            )
    except Exception as error:  # DSPy wraps our errors, and its own quote texts.
        raise failures[0] if failures else UserError(f"MIPROv2 failed: {type(error).__name__}") from None
    if failures:
        raise failures[0]
