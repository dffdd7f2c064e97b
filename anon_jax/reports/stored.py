"""Reads a report.json. Format 1 had three layouts, which are turned into the long table."""

from typing import Any

from etils import epath

from anon_jax.errors import UserError
from anon_jax.reports.table import FORMAT, Group, Report, ReportRow
from anon_jax.runtime import storage

_OLD = "This report is in format 1, whose intervals resample texts and not authors."


def read(path: epath.Path) -> Report:
    content = storage.read_versioned(path, FORMAT)
    version = content.pop("format")
    try:
        if version == 1:
            return _old_fidelity(content) if "sets" in content else _old_benchmark(content)
        groups = {name: Group(**group) for name, group in content.pop("groups").items()}
        rows = [ReportRow(**row) for row in content.pop("rows")]
        return Report(**content, groups=groups, rows=rows)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a whole report") from error


def _old_benchmark(old: dict[str, Any]) -> Report:
    title = f"{', '.join(old['data'])} ({old['split']}): {old['texts']} texts"
    report = Report(title, subject=["", *old["models"]][-1], notes=[_OLD])
    if "task" in old:
        methods = {name: _renamed(row, "ROUGE-1", "rouge1") for name, row in old["methods"].items()}
        report.add(f"Task: {old['task']}", methods, _insider(old.get("attacker_gave_reward")))
        return report
    for name, attack in old["attackers"].items():
        group = f"Attacker: {name or attack['model']}"
        _add_attack(report, group, attack["main"], _insider(attack["is_insider"]), is_detail=False)
        if attack["hard"]:
            _add_attack(report, f"{group}; hard leaks", attack["hard"], [], is_detail=True)
    for name, row in old["methods"].items():
        figures = _without(row, "stated", "tokens", "judges", "round", "of")
        figures |= {f"{key}_left": count["survive"] for key, count in row["stated"].items() if count["of"]}
        figures |= {f"tokens_{key}": count for key, count in row.get("tokens", {}).items()}
        report.add("Utility and cost", {name: figures})
        for judge, ratings in row["judges"].items():
            report.add(f"Judge: {judge}", {name: ratings})
    return report


def _add_attack(report: Report, group: str, old: dict[str, Any], notes: list[str], is_detail: bool) -> None:
    """Its accuracy was over the exposed attributes. That over all of them follows from each attribute's."""
    attributes = old["attributes"]
    pairs = sum(found["pairs"] for found in attributes.values())
    notes = [f"{pairs} pairs. Exposed attributes: {', '.join(old['exposed']) or 'none'}.", *notes]
    report.add(group, {}, notes, is_detail)
    for method, row in old["methods"].items():
        each = {name: found["accuracy"][method] for name, found in attributes.items()}
        plain = sum(each[name] * found["pairs"] for name, found in attributes.items()) / pairs
        figures = _renamed(row, "accuracy", "exposed_accuracy" if old["exposed"] else "attack_accuracy")
        report.add(group, {method: {"attack_accuracy": plain} | figures})
        report.add(f"{group}; accuracy on each attribute", {method: each}, is_detail=True)
    for method, key in (("chance level", "chance"), ("no-text prior", "prior")):
        plain = sum(found[key] * found["pairs"] for found in attributes.values()) / pairs
        report.add(group, {method: {"attack_accuracy": plain}})


def _old_fidelity(old: dict[str, Any]) -> Report:
    notes = ["These figures read real text, and are outside the privacy guarantee."]
    report = Report(f"Fidelity: {old['texts']} texts in each set", [*old["sets"]][-1], notes=notes, digits=3)
    report.about = _without(old, "sets", "floors", "shares")
    sets = {name: _without(row, "samples", "shares", "as_labelled") for name, row in old["sets"].items()}
    report.add("Against real text", sets | {"no training text": old["floors"]}, _insider(old["is_insider"]))
    for name, row in old["sets"].items():
        if "as_labelled" in row:
            report.add("As the labeller reads them", {name: _without(row["as_labelled"], "shares")})
    return report


def _insider(is_insider: bool | None) -> list[str]:
    return ["The model that measured this also gave a reward, and so flatters."] if is_insider else []


def _without(row: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in keys}


def _renamed(row: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in row.items()}
