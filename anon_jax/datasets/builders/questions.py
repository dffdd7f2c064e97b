"""Four question sets, each read as a question, four choices and the index of the right one."""

import abc
import random
from collections.abc import Sequence
from typing import Any

from anon_jax.data.records import Record
from anon_jax.datasets.builders import fields
from anon_jax.datasets.builders.base import GITHUB, HUB, Builder, File, hashed_split

_MEDQA = f"{HUB}/GBaker/MedQA-USMLE-4-options-hf/resolve/17af9355ef89fba60de966eabaeba797c695f86e"
_GSM8K = f"{GITHUB}/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math"
_ARC = f"{HUB}/allenai/ai2_arc/resolve/210d026faf9955653af8916fad021475a3f00453/ARC-Easy"
_OPENBOOKQA = f"{HUB}/allenai/openbookqa/resolve/388097ea7776314e93a529163e0fea805b8a6454/main"
_TEST = "test-00000-of-00001.parquet"

_Parts = tuple[str, Sequence[str], int]


class QuestionBuilder(Builder):
    """A set's published test questions, split again by a hash of the question."""

    @abc.abstractmethod
    def parts(self, row: dict[str, Any]) -> _Parts:
        """The row's question, choices and gold index."""

    def placed(self) -> list[tuple[str, Record]]:
        return [(hashed_split(record.text), record) for record in self.read(self.FILES[0], self._question)]

    def _question(self, row: dict[str, Any]) -> Record | None:
        question, choices, gold = self.parts(row)
        if not isinstance(gold, int) or not 0 <= gold < len(choices):
            raise ValueError("the answer is not among the choices")
        choices = [choice.strip() for choice in choices]
        record = Record(fields.text(question).strip(), details={"choices": choices, "gold": gold})
        return record if len(choices) == len(set(choices)) == 4 else None


class MedqaQuestions(QuestionBuilder):
    """MedQA's questions from the US medical licensing examination. MIT."""

    FILES = (File("qa/medqa_test.jsonl", (f"{_MEDQA}/test.json",), ("medqa_test.json",)),)

    def parts(self, row: dict[str, Any]) -> _Parts:
        if "sent1" in row:
            return row["sent1"], [row[f"ending{i}"] for i in range(4)], row["label"]
        return row["question"], list(row["options"].values()), list(row["options"]).index(row["answer_idx"])


class Gsm8kQuestions(QuestionBuilder):
    """GSM8K's word problems, with three generated wrong answers each. MIT."""

    FILES = (File("qa/gsm8k_test.jsonl", (f"{_GSM8K}/data/test.jsonl",), ("gsm8k_test.jsonl",)),)

    def parts(self, row: dict[str, Any]) -> _Parts:
        answer = int(row["answer"].split("####")[1].replace(",", ""))
        rng = random.Random(fields.text(row["question"]))
        numbers = rng.sample([answer, *_wrong_numbers(rng, answer)], 4)
        return row["question"], list(map(str, numbers)), numbers.index(answer)


class ArcQuestions(QuestionBuilder):
    """ARC-Easy's school science questions. CC BY-SA 4.0."""

    FILES = (File("qa/arc_easy.jsonl", (f"{_ARC}/{_TEST}",), ("arc_easy.parquet",)),)

    def parts(self, row: dict[str, Any]) -> _Parts:
        return _science(row, "question")


class OpenbookqaQuestions(QuestionBuilder):
    """OpenBookQA's elementary science questions. Its repository is under Apache-2.0."""

    FILES = (File("qa/openbook_qa.jsonl", (f"{_OPENBOOKQA}/{_TEST}",), ("openbook_qa.parquet",)),)

    def parts(self, row: dict[str, Any]) -> _Parts:
        return _science(row, "question_stem")


def _science(row: dict[str, Any], column: str) -> _Parts:
    """Reads llm-foundry's shape, that of AI2's own archives, or the hub's, with the question in `column`."""
    if "query" in row:
        return row["query"].removeprefix("Question:"), row["choices"], row["gold"]
    if isinstance(row.get("question"), dict):
        choices = {choice["label"]: choice["text"] for choice in row["question"]["choices"]}
        return row["question"]["stem"], list(choices.values()), list(choices).index(row["answerKey"])
    return row[column], row["choices"]["text"], row["choices"]["label"].index(row["answerKey"])


def _wrong_numbers(rng: random.Random, answer: int) -> list[int]:
    """Three numbers near the answer and about as round. Any count of them may lie below it."""
    size = abs(answer)
    steps = (digit * 10**power for power in range(len(str(size))) for digit in (1, 2, 5))
    step = max((step for step in steps if size % step == 0 and size >= 4 * step), default=1)
    reach = max(4, size // step // 2) * step
    below = range(size - step, max(size - reach - 1, 0), -step)
    above = range(size + step, size + reach + 1, step)
    count = rng.randint(0, min(3, len(below)))
    sign = -1 if answer < 0 else 1
    return [sign * number for number in rng.sample(below, count) + rng.sample(above, 3 - count)]
