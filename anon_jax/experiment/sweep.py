"""A sweep: the points of a grid, each an ordinary run in a folder of its own."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from anon_jax.errors import Busy, UserError, require
from anon_jax.experiment import config, graph, identity, reuse, runner, shorthand
from anon_jax.experiment.dp.protection import Protection
from anon_jax.experiment.identity import Identity
from anon_jax.experiment.workdir import Workdir
from anon_jax.runtime import hosts, storage

FORMAT = 1
MOST_POINTS = 10_000


@dataclasses.dataclass(frozen=True)
class SweepPoint:
    values: dict[str, Any]  # What sets it apart.
    recipe: config.Recipe | None
    fault: str = ""  # Why it has no recipe.

    @property
    def name(self) -> str:
        """From its values and not its index, so that a grid can grow without losing its runs."""
        text = ",".join(f"{key}={value}" for key, value in sorted(self.values.items()))
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        return f"{re.sub(r'[^A-Za-z0-9_.=,+-]', '', text)[:80]}-{digest}"

    @property
    def label(self) -> str:
        return json.dumps(self.values, ensure_ascii=False)


def parse_grid(flags: Sequence[str]) -> dict[str, list[str]]:
    """Each is KEY=V1,V2. A value with a comma goes in brackets if it is a list, and in quotes if not."""
    grid: dict[str, list[str]] = {}
    for flag in flags:
        key, _, text = flag.partition("=")
        key, items = key.strip().removeprefix("config."), shorthand.split(text, "--grid")
        require(key and all(items), f"write --grid as KEY=V1,V2 with no empty value, not {flag!r}")
        require(key not in grid, f"--grid names {key} twice")
        grid[key] = [shorthand.unquoted(item) for item in items]
    return grid


def points(
    name: str,
    overrides: Mapping[str, str],
    grid: Mapping[str, Sequence[Any]],
    seeds: Sequence[str],
    path: str = "",
) -> list[SweepPoint]:
    """With no `grid`, the config's `get_sweep()` gives one, or a list of points. A faulty point is kept."""
    base, own = config.read(name)
    chosen: Any = grid or own or ([{}] if seeds else None)
    require(chosen, f"give --grid=KEY=V1,V2 or --seeds, or define get_sweep() in {name}")
    if isinstance(chosen, Mapping):
        lists = all(isinstance(values, list | tuple) and values for values in chosen.values())
        require(lists, "get_sweep() must give a list of values for each key")
        keys = list(chosen)
        chosen = (dict(zip(keys, values, strict=True)) for values in itertools.product(*chosen.values()))
    found: dict[str, SweepPoint] = {}
    for values, seed in ((values, seed) for values in chosen for seed in seeds or [""]):
        require(isinstance(values, Mapping), "get_sweep() must give a dict of lists, or a list of dicts")
        require(not seed or "seed" not in values, "give seeds in the grid or in --seeds, not in both")
        point = SweepPoint(dict(values) | ({"seed": seed} if seed else {}), None)
        require(len(found) < MOST_POINTS, f"a sweep has at most {MOST_POINTS} points")
        for key in point.values:
            require(key not in overrides, f"{key} is both swept and set by --config.{key}")
        found[point.name] = point
    former = _former_defaults(path) if path else None
    resolved = [_resolve(point, base, overrides, former or {}) for point in found.values()]
    runs = [(point.recipe, {**overrides, **point.values}) for point in resolved if point.recipe]
    require(runs, resolved[0].fault)
    config.require_effects(runs, is_strict=former is None)
    return resolved


def _former_defaults(path: str) -> dict[str, Any] | None:
    """Those of any run in the sweep hold for all, so that its points stay comparable."""
    found = None
    for entry in storage.entries(storage.resolve(path)):
        with contextlib.suppress(UserError):  # A broken run ends only itself.
            if (former := Workdir(str(entry)).former_defaults()) is not None:
                found = (found or {}) | former
    return found


def _resolve(
    point: SweepPoint, base: dict[str, Any], overrides: Mapping[str, str], former: dict[str, Any]
) -> SweepPoint:
    try:
        return SweepPoint(point.values, config.customized(base, {**overrides, **point.values}, former))
    except UserError as error:
        return SweepPoint(point.values, None, str(error))


class Sweep:
    def __init__(self, path: str, points: list[SweepPoint]):
        require(path, "the workdir's path is empty")
        self.path, self.points = storage.resolve(path), points
        self._digest = functools.cache(identity.content_digest)
        marker, entries = self.path / "sweep.json", storage.entries(self.path)
        usable = marker in entries or not (entries or self.path.is_file())
        require(usable, f"{self.path} is neither empty nor a sweep; choose another --workdir")
        if marker in entries:
            storage.read_versioned(marker, FORMAT)

    @property
    def results(self) -> epath.Path:
        """A private run's metrics are outside its guarantee."""
        is_private = any(point.recipe and point.recipe.settings.privacy.is_on for point in self.points)
        return self.path / "private" if is_private else self.path

    def create(self) -> None:
        if not (self.path / "sweep.json").exists():
            storage.write_versioned(self.path / "sweep.json", FORMAT, {})

    def workdir(self, point: SweepPoint) -> Workdir:
        return Workdir(str(self.path / point.name))

    def is_finished(self, point: SweepPoint) -> bool:
        workdir = self.workdir(point)
        if not (workdir.finished() and (identities := self._identities(point))):
            return False
        known = reuse.own_results(workdir)
        return reuse.is_settled(reuse.choose(identities, reuse.usable(known, workdir)), known, workdir)

    def require_same_terms(self) -> None:
        for point in self.points:
            if point.recipe and (identities := self._identities(point)):
                reuse.require_same_terms(point.recipe, identities, self.workdir(point))

    def require_budgets(self) -> None:
        """The points that share a ledger must fit in it together. A shared stage is paid for once."""
        books: dict[str, tuple[Protection, dict[str, Any]]] = {}
        offered = functools.cache(functools.partial(reuse.offered, self.path))
        for point in self.points:
            recipe, workdir = point.recipe, self.workdir(point)
            if not (recipe and recipe.settings.privacy.is_on and recipe.settings.privacy.ledger):
                continue
            protection, identities = recipe.protection(workdir), self._identities(point)
            _, wanted = books.setdefault(str(protection.ledger.path), (protection, {}))
            known = reuse.usable(reuse.own_results(workdir), workdir) + offered(
                recipe.settings.privacy.public
            )
            unpaid = protection.unpaid(reuse.choose(identities, known))
            for name in protection.plan.keys() & identities.keys():
                key = identities[name].key
                wanted[key] = wanted.get(key, True) and unpaid.get(name)
        for first, wanted in books.values():
            first.ledger.require_room(first.privacy.terms(first.ledger), [*filter(None, wanted.values())])

    def failure(self, point: SweepPoint) -> str:
        note = self._note(point)
        return point.fault or (note.read_text() if note.exists() else "")

    def fail(self, point: SweepPoint, cause: str) -> None:
        storage.write(self._note(point), cause.encode(errors="replace"))

    def run(self, point: SweepPoint, show: Callable[[str], object]) -> None:
        hosts.lead(self.create)
        hosts.lead(lambda: self._note(point).unlink(missing_ok=True))
        if not point.recipe:
            raise UserError(point.fault)
        try:
            runner.run(point.recipe, str(self.path / point.name), show, share=True)
        except Exception as error:
            if hosts.is_leader() and not isinstance(error, Busy):  # Only our own messages are free of text.
                self.fail(point, str(error) if isinstance(error, UserError) else type(error).__name__)
            raise

    def _identities(self, point: SweepPoint) -> dict[str, Identity]:
        """Empty for a faulty point, which says why when it is run."""
        if not (recipe := point.recipe):
            return {}
        try:
            folded = graph.fold(recipe.settings, recipe.stages)
            return identity.identities(recipe, folded, self.workdir(point), self._digest)
        except UserError:
            return {}

    def _note(self, point: SweepPoint) -> epath.Path:
        return self.path / "failures" / f"{point.name}.txt"
