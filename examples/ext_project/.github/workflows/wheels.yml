# Builds one wheel set for each vendor from the same [tool.archbuild] table. No GPU is needed.
name: Wheels
on: [push, pull_request]

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          # With no compiler in the image, fetch-toolkit takes NVIDIA's wheels.
          - platform: cuda
            image: manylinux_2_28
            require: A100;RTX 4090;H100
          - platform: hip
            image: pytorch/manylinux2_28-builder:rocm7.0
            require: MI250X;MI300X;MI355X;RX 7900;RX 9070
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install cibuildwheel
      - run: cibuildwheel --output-dir wheelhouse
        env:
          ARCHBUILD_PLATFORM: ${{ matrix.platform }}
          CIBW_MANYLINUX_X86_64_IMAGE: ${{ matrix.image }}
      - uses: ./third_party/archbuild
        with:
          path: wheelhouse
          require: ${{ matrix.require }}
          max-size: 100MB
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.platform }}
          path: wheelhouse/*.whl

  # archbuild's builds on Windows are experimental, so this job may fail without failing the others.
  windows:
    runs-on: windows-2022
    continue-on-error: true
    defaults:
      run:
        shell: pwsh
    env:
      ARCHBUILD_PLATFORM: cuda
      ARCHBUILD_STRICT: "1"
      # Visual Studio's own generator needs NVIDIA's plugin for it, which the compiler's wheels lack.
      CMAKE_GENERATOR: Ninja
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: ilammy/msvc-dev-cmd@v1
      - run: pip install ./third_party/archbuild scikit-build-core ninja "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"
      - run: pip wheel --no-build-isolation --no-deps --wheel-dir wheelhouse .
      - run: archbuild verify (Get-Item wheelhouse/*.whl) --require "A100;RTX 4090;H100"
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-windows
          path: wheelhouse/*.whl
