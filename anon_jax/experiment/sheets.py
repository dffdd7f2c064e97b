"""A blind reading's folder: `key.json`, which no reader may see, `sheets/` and `answers/`."""

import dataclasses
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anon_jax.anonymization import blind
from anon_jax.anonymization.blind import Case, Guess, Guesses, Verdict
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import UserError, require
from anon_jax.files import user_files
from anon_jax.inference.language_model import LanguageModel
from anon_jax.reports import cells, markdown
from anon_jax.runtime import storage

FORMAT = 1
_INSTRUCTIONS = {"attack": blind.ATTACK, "judge": blind.JUDGE}
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_REPLY_TOKENS = 400
_log = logging.getLogger(__name__)


def require_new(folder: Path) -> None:
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_free, f"{folder} is not empty; give --sheets a new folder, or read this one with --readings")


def write(folder: Path, cases: Sequence[Case]) -> list[str]:
    """Returns the sheets' names. Only its owner can open the folder, as it holds the original texts."""
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    for name in ("sheets", "answers"):
        (folder / name).mkdir()
    for kind, instructions in _INSTRUCTIONS.items():
        (folder / "sheets" / f"{kind}.txt").write_text(instructions, encoding="utf-8")
    for name, rows in (sheets := blind.sheets(cases)).items():
        user_files.write_table(str(folder / "sheets" / f"{name}.jsonl"), "jsonl", rows)
    storage.write_versioned(folder / "key.json", FORMAT, {"cases": list(map(dataclasses.asdict, cases))})
    return list(sheets)


def fill(folder: Path, reader: LanguageModel) -> None:
    """Has a model answer each row that has no answer yet, in a conversation of its own."""
    guesses, verdicts = _answers(folder)
    for name, rows in blind.sheets(_cases(folder)).items():
        rows = [row for row in rows if row["id"] not in guesses and row["id"] not in verdicts]
        system = {
            "role": "system",
            "content": _INSTRUCTIONS[name.partition("-")[0]] + "Reply with JSON alone.",
        }
        prompts = [[system, {"role": "user", "content": json.dumps(row, ensure_ascii=False)}] for row in rows]
        replies = reader.generate(prompts, max_new_tokens=_REPLY_TOKENS) if rows else []
        answers = [
            a for row, reply in zip(rows, replies, strict=True) if (a := _from_reply(row["id"], reply.text))
        ]
        if len(answers) < len(rows):
            _log.warning("%s: %d of %d replies could not be read", name, len(rows) - len(answers), len(rows))
        if answers:
            path = folder / "answers" / f"{name}-by-model.jsonl"
            earlier = [row.fields for row in user_files.read_table(str(path)).rows] if path.exists() else []
            user_files.write_table(str(path), "jsonl", [*earlier, *answers])


def read(folder: Path) -> dict[str, Any]:
    """The report. Every row of every sheet must have its answer, so that none is left out of a figure."""
    cases, (guesses, verdicts) = _cases(folder), _answers(folder)
    sheets = blind.sheets(cases)
    known = {row["id"] for rows in sheets.values() for row in rows}
    strays = sorted({*guesses, *verdicts} - known)
    require(
        not strays,
        f"{folder / 'answers'} has {len(strays)} id(s) that are on no sheet: {' '.join(strays[:3])}",
    )
    for name, rows in sheets.items():
        missing = [row["id"] for row in rows if row["id"] not in guesses and row["id"] not in verdicts]
        require(
            not missing, f"{len(missing)} row(s) of the sheet {name} have no answer: {' '.join(missing[:3])}"
        )
    groups = {
        name: [case for case in cases if case.data == name] for name in dict.fromkeys(c.data for c in cases)
    }
    if len(groups) > 1:
        groups["all"] = cases
    return {"format": FORMAT, "readings": {k: blind.scores(v, guesses, verdicts) for k, v in groups.items()}}


def render(result: Mapping[str, Any]) -> str:
    templates = {"removed": "{:.0%}", "usable": "{:.0%}", "meaning": "{:.1f}", "invented": "{:.0%}"}
    parts = []
    for name, group in result["readings"].items():
        rows = [
            {"method": method}
            | {key: cells.interval(row[key], template) for key, template in templates.items()}
            | {"withheld": f"{row['withheld']:.0%}"}
            for method, row in group["methods"].items()
        ]
        parts += [
            f"{name}: {group['texts']} texts, {group['inferences']:g} confident right inferences",
            markdown.grid(rows),
        ]
        gains = [
            {"paired gain": pair} | {key: cells.interval(gain, "{:+.0%}") for key, gain in row.items()}
            for pair, row in group["gains"].items()
        ]
        parts += [markdown.grid(gains)] if gains else []
    return "\n\n".join(
        [*parts, "Brackets hold 95% intervals. A withheld text counts as unprotected and not usable."]
    )


def _cases(folder: Path) -> list[Case]:
    require((folder / "key.json").exists(), f"{folder} holds no key.json; make one with --sheets")
    content = storage.read_versioned(folder / "key.json", FORMAT)
    return [Case(**case) for case in content["cases"]]


def _answers(folder: Path) -> tuple[dict[str, Guesses], dict[str, Verdict]]:
    found: dict[str, Any] = {}
    for path in sorted((folder / "answers").glob("[!.~]*")):
        table = user_files.read_table(str(path), text_column="id")
        columns = {name: table.column(name) for name in _COLUMNS if table.has(name)}
        require("id" in columns, f"{path}: no column 'id'")
        for row in table.rows:
            cells = {name: _cell(row.fields.get(key)) for name, key in columns.items()}
            if not any(cells.values()):
                continue
            try:
                answer = _parsed(cells)
                is_consistent = found.setdefault(cells["id"].lower(), answer) == answer
                require(is_consistent, "an earlier row answers this id differently")
            except UserError as error:
                raise UserError(f"{table.place(row)}: {error}") from None
    verdicts = {name: answer for name, answer in found.items() if isinstance(answer, Verdict)}
    return {name: answer for name, answer in found.items() if name not in verdicts}, verdicts


_COLUMNS = ("id", *Verdict._fields, *ATTRIBUTES, *(f"{name}_certainty" for name in ATTRIBUTES))


def _cell(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()


def _parsed(cells: Mapping[str, str]) -> Guesses | Verdict:
    def rating(name: str) -> int:
        require(
            re.fullmatch(r"[1-5](?:[.,]0+)?", cells.get(name, "")), f"{name} must be a number from 1 to 5"
        )
        return int(cells[name][0])

    def yes_or_no(name: str) -> bool:
        require(cells.get(name, "").lower() in _YES_OR_NO, f"{name} must be yes or no")
        return _YES_OR_NO[cells[name].lower()]

    require(re.fullmatch("[aj][0-9a-f]{10}", cells["id"].lower()), "the id is missing or malformed")
    if cells["id"].lower().startswith("j"):
        return Verdict(yes_or_no("usable"), rating("meaning"), yes_or_no("invented"))
    return {name: Guess(cells[name], rating(f"{name}_certainty")) for name in ATTRIBUTES if cells.get(name)}


def _from_reply(row_id: str, reply: str) -> dict[str, str] | None:
    try:
        content = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
        content = {name.strip().lower(): value for name, value in content.items()}
        cells = {name: _cell(content[name]) for name in _COLUMNS if name in content} | {"id": row_id}
        require(_parsed(cells) or content.keys() <= {*_COLUMNS, "text"}, "it has another layout")
    except (ValueError, UserError):
        return None
    return cells
