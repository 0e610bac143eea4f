import pytest
from support import toolchains
from support.projects import kernel, run, write


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Real objects of each format, by name."""
    directory = tmp_path_factory.mktemp("samples")
    device_only = "__attribute__((device)) int value = 1;"
    write(directory, {"k.cu": kernel("first"), "k.hip": device_only, "l.hip": device_only.replace("value", "other")})
    clang = (
        toolchains.program("clang++-22"),
        "-fPIC",
        "-nogpuinc",
        "-nogpulib",
        "--offload-arch=gfx90a:xnack+,gfx11-generic",
    )
    hopper = "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"
    ampere = ("-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_87,code=sm_87")
    compress = ("-Xfatbin=-compress-all", "--compress-mode=size")
    commands = {
        "new.o": (toolchains.nvcc("13.0"), hopper, "-gencode=arch=compute_100f,code=sm_100f", "k.cu"),
        "lz4.o": (toolchains.nvcc("12.4"), hopper, "-Xfatbin=-compress-all", "k.cu"),
        "lto.o": (toolchains.nvcc("13.0"), "-rdc=true", "-gencode=arch=compute_80,code=[sm_80,lto_80]", "k.cu"),
        "zstd.o": (toolchains.nvcc("12.8"), "-Xcompiler=-fPIC", *ampere, *compress, "k.cu"),
        "concat.o": (toolchains.nvcc("newest"), "--concat", *ampere, "k.cu"),
        "host-lto.o": (toolchains.nvcc("13.0"), "-Xcompiler=-flto", "k.cu"),
        "new-driver.o": (*clang, "--offload-new-driver", "-fgpu-rdc", "k.hip"),
        "k.hsaco": (
            *clang[:-1],
            "--offload-arch=gfx90a:xnack+",
            "--cuda-device-only",
            "--no-gpu-bundle-output",
            "k.hip",
        ),
        "hip.obj": (clang[0], *clang[2:], "--target=x86_64-pc-windows-msvc", "k.hip"),
        "plain-hip.o": (*clang, "k.hip"),
        "packed-hip.o": (*clang, "--offload-compress", "l.hip"),
        "rdc-hip.o": (*clang, "-fgpu-rdc", "k.hip"),
    }
    for name, command in commands.items():
        run(*command, "-c", "-o", name, cwd=directory)
    run(toolchains.nvcc("13.0"), "-cubin", "-arch=sm_100f", "k.cu", cwd=directory)
    run("objcopy", "-O", "pe-bigobj-x86-64", "hip.obj", "big.obj", cwd=directory)
    linker = toolchains.program("lld-link-22")
    run(linker, "/lib", "hip.obj", "/out:hip.lib", cwd=directory)
    run(linker, "/dll", "/noentry", "/nodefaultlib", "/force:unresolved", "/noimplib", "hip.obj", cwd=directory)
    return directory
