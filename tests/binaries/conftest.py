import pytest
from support import toolchains
from support.projects import kernel, run, write


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Real objects of each format, by name."""
    folder = tmp_path_factory.mktemp("samples")
    device_only = "__attribute__((device)) int value = 1;"
    write(folder, {"k.cu": kernel("first"), "k.hip": device_only, "l.hip": device_only.replace("value", "other")})
    clang = (
        toolchains.program("clang++-22"),
        "-fPIC",
        "-nogpuinc",
        "-nogpulib",
        "--offload-arch=gfx90a:xnack+,gfx11-generic",
    )
    hopper = "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"
    commands = {
        "new.o": (toolchains.nvcc("13.0"), hopper, "-gencode=arch=compute_100f,code=sm_100f", "k.cu"),
        "lz4.o": (toolchains.nvcc("12.4"), hopper, "-Xfatbin=-compress-all", "k.cu"),
        "lto.o": (toolchains.nvcc("13.0"), "-rdc=true", "-gencode=arch=compute_80,code=[sm_80,lto_80]", "k.cu"),
        "plain-hip.o": (*clang, "k.hip"),
        "packed-hip.o": (*clang, "--offload-compress", "l.hip"),
        "rdc-hip.o": (*clang, "-fgpu-rdc", "k.hip"),
    }
    for name, command in commands.items():
        run(*command, "-c", "-o", name, cwd=folder)
    return folder
