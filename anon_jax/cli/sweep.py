"""Run a recipe at each point of a grid, then write a table and plots. The same line resumes it.

--config.KEY=VALUE sets a key for every point. Stages that points share are computed once.
"""

import contextlib
import logging
import subprocess
import sys
from typing import TYPE_CHECKING

from absl import flags

from anon_jax.cli import common
from anon_jax.errors import Busy, Preempted, UserError, require

if TYPE_CHECKING:
    from anon_jax.experiment.sweep import Sweep

_log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    own = common.Flags(values, __name__)
    own.config()
    own.add("workdir", None, "The folder or gs:// path for the runs and their results.")
    own.repeated("grid", "KEY=V1,V2; repeat it for more keys. Without it, the config's get_sweep() is used.")
    own.add("seeds", [], "Run each point with each of these seeds, such as 0,1,2.")
    own.add("point", -1, "Run only this point, counted from 0, as one job of an array.")
    own.add("list", False, "Print the points, one a line, and run nothing.")
    own.hosts()


def run(values: flags.FlagValues) -> int:
    from anon_jax.experiment import sweep, sweep_report
    from anon_jax.models import devices
    from anon_jax.reports import markdown
    from anon_jax.runtime import hosts

    devices.claim_memory()
    points = sweep.points(
        values.config, common.overrides(values), sweep.parse_grid(values.grid), values.seeds, values.workdir
    )
    if values.list:
        print(*(f"{index}\t{point.label}" for index, point in enumerate(points)), sep="\n")
        return 0
    runs = sweep.Sweep(values.workdir, points)
    if values["point"].present:
        require(0 <= values.point < len(points), f"--point must be from 0 to {len(points) - 1}")
        common.join_hosts(values)
        hosts.lead(runs.require_budgets)
        try:
            runs.run(points[values.point], show=lambda text: print(text, flush=True))
        except UserError:
            sweep_report.write(runs)
            raise
        sweep_report.write(runs)
        return 0

    runs.require_same_terms()
    runs.require_budgets()
    runs.create()
    for index, point in enumerate(points):
        if point.recipe and not runs.is_finished(point):
            _log.info("point %d of 0 to %d: %s", index, len(points) - 1, point.label)
            _run_apart(runs, index, values)
    if not common.is_distributed(values):  # There, every host runs this, and each point's leader has written.
        sweep_report.write(runs)
    results = sweep_report.Results(runs)
    print(markdown.render(results.over_seeds()))
    print(f"The plots are in {runs.results}/results.html.")
    unfinished = sum(run["status"] != "finished" for run in results.runs)
    require(
        not unfinished, f"{unfinished} of {len(points)} runs did not finish; the same line tries them again"
    )
    return 0


def _run_apart(runs: "Sweep", index: int, values: flags.FlagValues) -> None:
    """In a process of its own, so that even a crash or a lack of memory ends only that point."""
    command = [sys.executable, "-m", "anon_jax", "sweep", *common.typed(values), f"--point={index}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        try:
            status = child.wait()
        except Preempted:
            child.terminate()
            while child.poll() is None:
                with contextlib.suppress(Preempted):
                    child.wait()
            raise
    if status == Preempted.status:
        raise Preempted
    if status not in (0, Busy.status) and not runs.failure(runs.points[index]):
        runs.fail(runs.points[index], f"its process ended with status {status}")
