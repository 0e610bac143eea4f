"""Finds the GPU behind a product name, however it is spaced, cased or branded."""

import re
from functools import cache
from typing import NamedTuple

from archbuild.hardware.facts import AMD, NVIDIA, PLATFORMS
from archbuild.hardware.gpus import Gpu, known_gpus


class _Index(NamedTuple):
    """The products by key, and patterns for the words that a name may have besides."""

    products: dict[str, Gpu]
    leading_brand: re.Pattern[str]
    trailing_variant: re.Pattern[str]


def _key(name: str) -> str:
    """Both "RTX3090" and "rtx-3090" give "rtx 3090"."""
    return " ".join(re.findall(r"[a-z]+|[0-9.]+|[^\s_-]", name.casefold()))


def _all_products() -> dict[str, Gpu]:
    products = {}
    for platform in PLATFORMS:
        for gpu in known_gpus(platform):
            products.update(dict.fromkeys(gpu.products, gpu))
    return products


@cache
def _index() -> _Index:
    products = {_key(name): gpu for name, gpu in _all_products().items()}
    brands = "|".join(map(_key, NVIDIA["brands"] + AMD["brands"]))
    variants = "|".join(map(_key, NVIDIA["variants"] + AMD["variants"]))
    return _Index(products, re.compile(rf"^(?:{brands}) "), re.compile(rf" (?:{variants}|\d+ gb)$"))


def _ever_shorter(key: str, extra_word: re.Pattern[str]) -> list[str]:
    """The key, and then the key with one more extra word taken off each time."""
    forms = [key]
    while extra_word.search(forms[-1]):
        forms.append(extra_word.sub("", forms[-1], count=1))
    return forms


def find_product(name: str) -> Gpu | None:
    """The longest form wins, since a brand can matter: a Quadro RTX 6000 is not an RTX 6000 Ada."""
    index = _index()
    for unbranded in _ever_shorter(_key(name), index.leading_brand):
        for form in _ever_shorter(unbranded, index.trailing_variant):
            if form in index.products:
                return index.products[form]
    return None


def product_names() -> list[str]:
    """Every product in the data, for suggestions."""
    return list(_all_products())
