import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import write

from archbuild.errors import ArchbuildError
from archbuild.machine.resources import usable_cores, usable_memory
from archbuild.machine.schedule import Load, Schedule, choose, for_this_machine


def test_a_dominant_file_gets_the_threads_and_many_equal_files_get_the_jobs():
    assert choose([Load(600, 6), *[Load(6, 6)] * 3], cores=8, slots=8).threads >= 6
    assert choose([Load(6, 6)] * 100, cores=8, slots=8) == Schedule(jobs=8, threads=1)
    assert choose([Load(6, 6)] * 100, cores=8, slots=64) == Schedule(jobs=8, threads=8)


def test_a_small_machine_starts_more_images_than_it_has_cores_only_for_a_dominant_file_and_if_memory_allows():
    loads = [Load(600, 6), *[Load(6, 6)] * 3]
    assert choose(loads, cores=2, slots=8) == Schedule(jobs=2, threads=4)
    assert choose(loads, cores=2, slots=2) == Schedule(jobs=1, threads=2)
    assert choose([Load(6, 6)] * 8, cores=2, slots=8) == Schedule(jobs=2, threads=2)


def test_many_light_files_get_no_threads_and_a_few_do():
    light = Load(6, 6, is_light=True)
    assert choose([light] * 8, cores=2, slots=8) == Schedule(jobs=2, threads=1)
    assert choose([light] * 8, cores=8, slots=64).threads > 1
    assert choose([light] * 8 + [Load(6, 6)], cores=2, slots=8).threads > 1


def test_no_threads_beside_long_compiles_that_cannot_be_split():
    assert choose([Load(50, 4), *[Load(20, 1)] * 3, *[Load(3, 6)] * 4], cores=2, slots=8) == Schedule(jobs=2, threads=1)


@given(
    st.lists(st.builds(Load, st.integers(0, 999), st.integers(1, 9)), min_size=1),
    st.integers(1, 32),
    st.integers(1, 64),
)
def test_no_schedule_outgrows_the_memory(loads, cores, slots):
    chosen = choose(loads, cores, slots=slots)
    assert 1 <= chosen.jobs <= cores
    assert sum(sorted(min(chosen.threads, load.parts) for load in loads)[-chosen.jobs :]) <= slots


def test_the_variables():
    loads = [Load(6, 6)] * 9
    assert for_this_machine(loads, {"MAX_JOBS": "5", "NVCC_THREADS": "3"}) == Schedule(5, 3)
    assert for_this_machine(loads, {"MAX_JOBS": "1"}) == Schedule(1, 1)
    with pytest.raises(ArchbuildError, match="MAX_JOBS is 'many'"):
        for_this_machine(loads, {"MAX_JOBS": "many"})


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app\n",
            "pod/app/cpu.max": "max 100000",
            "pod/cpu.max": "50000 100000",
            "memory.max": "4096",
        },
        {
            "proc/self/cgroup": "2:cpu,cpuacct:/x\n1:memory:/x\n",
            "cpu/cpu.cfs_quota_us": "100000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "memory/x/memory.limit_in_bytes": "4096\n",
        },
    ],
)
def test_a_containers_limits(tmp_path, files):
    write(tmp_path, {name if "proc" in name else f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    write(tmp_path, {"proc/meminfo": "MemAvailable: 999999 kB"})
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 4096)
