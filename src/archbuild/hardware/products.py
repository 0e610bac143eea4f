"""Finds the GPU behind a product name, however it is spaced, cased or branded."""

import re
from functools import cache

from archbuild.hardware.facts import AMD, NVIDIA, PLATFORMS
from archbuild.hardware.gpus import Gpu, known_gpus


def _key(name: str) -> str:
    """Both "RTX3090" and "rtx-3090" give "rtx 3090"."""
    return " ".join(re.findall(r"[a-z]+|[0-9.]+|[^\s_-]", name.casefold()))


@cache
def _index() -> tuple[dict[str, Gpu], re.Pattern[str], re.Pattern[str]]:
    products = {_key(name): gpu for platform in PLATFORMS for gpu in known_gpus(platform) for name in gpu.products}
    brands = "|".join(_key(word) for word in NVIDIA["brands"] + AMD["brands"])
    variants = "|".join(_key(word) for word in NVIDIA["variants"] + AMD["variants"])
    return products, re.compile(rf"^(?:{brands}) "), re.compile(rf" (?:{variants}|\d+ gb)$")


def _trimmed(key: str, extra_word: re.Pattern[str]) -> list[str]:
    forms = [key]
    while (shorter := extra_word.sub("", forms[-1], count=1)) != forms[-1]:
        forms.append(shorter)
    return forms


def find_product(name: str) -> Gpu | None:
    products, brand, variant = _index()
    forms = (form for unbranded in _trimmed(_key(name), brand) for form in _trimmed(unbranded, variant))
    return next((products[form] for form in forms if form in products), None)


def product_names() -> list[str]:
    return [name for platform in PLATFORMS for gpu in known_gpus(platform) for name in gpu.products]
