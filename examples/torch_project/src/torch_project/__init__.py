"""Importing this package registers `torch.ops.torch_project.scaled_fp8_round`."""

from importlib.util import find_spec

import torch

torch.ops.load_library(find_spec("torch_project._C").origin)
