"""Importing this package registers `torch.ops.torch_project.scaled_fp8_round`."""

from importlib.util import find_spec

import torch

from torch_project import _kernels

torch.ops.load_library(find_spec("torch_project._C").origin)


def has_fast_path(capability: tuple[int, int]) -> bool:
    """Whether the operator uses FP8 hardware on a GPU, given as `torch.cuda.get_device_capability()` gives it."""
    return _kernels.runs_on("csrc_to_fp8", capability)
