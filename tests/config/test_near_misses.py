"""A suggestion fixes a slip of the finger, and never changes the meaning."""

import pytest

from archbuild.config.keys import GroupKeys
from archbuild.hardware.features import BUILTIN_FEATURES
from archbuild.near_misses import corrections

KNOWN = [*GroupKeys.names(), *BUILTIN_FEATURES]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("min-tolkit", "min-toolkit"),
        ("mintoolkit", "min-toolkit"),
        ("source", "sources"),
        ("exclude-gpu", "exclude-gpus"),
        ("fp8_rowise", "fp8_rowwise"),
        ("max-toolkit", None),
        ("include-gpus", None),
        ("gpus", None),
        ("disabled", None),
        ("undefine", None),
        ("not-if", None),
        ("fp6_mma", None),
        ("int4_mma", None),
        ("wave16", None),
    ],
)
def test_correction(typed, meant):
    assert corrections(typed, KNOWN) == ([meant] if meant else [])
