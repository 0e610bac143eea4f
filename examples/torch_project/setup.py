from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension

from archbuild.hooks.torch import BuildExtension

setup(
    ext_modules=[CUDAExtension("torch_project._C", ["csrc/ops.cpp", "csrc/scale.cu", "csrc/to_fp8.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
