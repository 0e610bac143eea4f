"""Schedules the compiles under Ninja: a job pool bounds how many run at once, and each nvcc gets its threads."""

from dataclasses import dataclass

from archbuild.integrations.cmake import description
from archbuild.integrations.cmake.compiles import Compiles
from archbuild.integrations.cmake.description import CMakeTarget
from archbuild.integrations.loads import Loads
from archbuild.machine import schedule
from archbuild.machine.environment import count_in
from archbuild.machine.resources import usable_cores
from archbuild.pipeline import Resolved


@dataclass(frozen=True)
class Pool:
    """The targets whose compiles archbuild schedules, and how."""

    targets: tuple[CMakeTarget, ...] = ()
    jobs: int = 1
    threads: int = 1
    """For each nvcc. It is 1 where the project passes a number of its own, which must stand."""


def make_pool(compiles: Compiles, resolved: Resolved) -> Pool:
    """Chooses the jobs and threads for the managed targets.

    Only Ninja has pools. A target that is in one of the project's own is left as it is.
    """
    cmake = compiles.cmake
    targets = [each for each in cmake.managed if not each.settings["JOB_POOL_COMPILE"] and compiles.of([each])]
    if "Ninja" not in cmake.generator or not targets:
        return Pool()

    environ = resolved.request.environ
    own_threads = _own_threads(compiles, targets, resolved)
    level = count_in(environ, "CMAKE_BUILD_PARALLEL_LEVEL")
    chosen = schedule.for_this_machine(
        _loads(compiles, targets, resolved),
        environ,
        own_threads=own_threads,
        # To ask for one job on each core is only to ask for the whole machine.
        most_jobs=None if level == usable_cores() else level,
    )
    if own_threads is not None:
        return Pool(tuple(targets), chosen.jobs)
    return Pool(tuple(targets), chosen.jobs, chosen.threads)


def _own_threads(compiles: Compiles, targets: list[CMakeTarget], resolved: Resolved) -> int | None:
    lists = {options.arguments for each in compiles.of(targets) for options in each.options}
    lists.update(source.group_flags for source in resolved.plan.sources.values())
    given = [resolved.compiler.in_effect(arguments).threads for arguments in lists]
    return max((threads for threads in given if threads is not None), default=None)


def _loads(compiles: Compiles, targets: list[CMakeTarget], resolved: Resolved) -> list[schedule.Load]:
    estimate = Loads(resolved.includes, resolved.build_compiler)
    # Installed headers are left out, since to read those of torch would take longer than all the rest.
    directories = resolved.includes.directories
    loads = []
    for target in targets:
        for source in description.sources_of(compiles.cmake, target):
            planned = resolved.plan.source_at(source.path)
            if source.compiled and not source.on_gpu:
                loads.append(estimate.on_host(str(source.path), directories))
            elif source.on_gpu and planned and planned.built:
                loads.append(estimate.on_gpu(str(source.path), directories, planned))
    return loads
