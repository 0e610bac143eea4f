"""Steps 3 to 7: the images that one recipe takes, given the base."""

from collections.abc import Iterable
from dataclasses import replace

from archbuild.hardware.facts import Release
from archbuild.hardware.features import Feature, has, provides
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AMD_MODES, AmdImage, CudaImage, Image, is_picked, own_images, pick
from archbuild.model.project import Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.base import Base, plain_ptx

Features = tuple[Feature, ...]


def minimum_release(recipe: Recipe, toolkit: Toolkit) -> Release:
    return dict(recipe.min_toolkit).get(toolkit.platform, Release(0, 0))


def excluded_gpus(recipe: Recipe) -> frozenset[Gpu]:
    return frozenset(gpu for target in recipe.excluded for gpu in target.listed)


def allowed_images(recipe: Recipe, toolkit: Toolkit) -> list[Image]:
    return [image for target in recipe.images if target.platform == toolkit.platform for image in target.images]


def is_meant_for(gpu: Gpu, recipe: Recipe, toolkit: Toolkit) -> bool:
    allowed = not recipe.images or any(image.runs_on(gpu) for image in allowed_images(recipe, toolkit))
    return allowed and has(gpu, recipe.needs) and gpu not in excluded_gpus(recipe)


def wants_of(gpu: Gpu, recipe: Recipe) -> Features:
    """The wanted features that the GPU has, together with the needed ones."""
    return tuple(want for want in recipe.wants if has(gpu, (*recipe.needs, want)))


def without_conflicts(images: Iterable[Image]) -> frozenset[Image]:
    """nvcc refuses `sm_XY` beside `sm_XYf`, and the second does all that the first does."""
    images = frozenset(images)
    return images - {
        replace(i, suffix="") for i in images if isinstance(i, CudaImage) and i.suffix == "f" and not i.ptx
    }


def select(recipe: Recipe, base: Base) -> frozenset[Image]:
    if base.toolkit.release < minimum_release(recipe, base.toolkit):
        return frozenset()
    return _Selection(recipe, base).images()


class _Selection:
    def __init__(self, recipe: Recipe, base: Base) -> None:
        self.recipe, self.base, self.toolkit = recipe, base, base.toolkit
        excluded = excluded_gpus(recipe) & base.wanted
        self.wanted = sorted(base.wanted - excluded)
        self.listed = [gpu for gpu in self.wanted if gpu in base.listed]
        self.reached = [gpu for gpu in self.wanted if gpu not in base.listed]
        self.base_images = {
            image
            for image in base.images
            if image.jit or not any(map(image.runs_on, excluded)) or is_picked(image, base.images, self.wanted)
        }

    def images(self) -> frozenset[Image]:
        if self.recipe.images:
            images = self._from_allowed_images()
        else:
            images = self._for_features(self.recipe.needs) if self.recipe.needs else self.base_images
            if self.recipe.wants:
                images = self._with_wants(images)
        if self.recipe.cover == "minimal":
            images = self._minimal(images)
        return without_conflicts(images)

    def _provides(self, image: Image | None, features: Iterable[Feature]) -> bool:
        return provides(image, features, self.toolkit.version)

    def _usable(self, candidates: Iterable[Image], features: Features) -> list[Image]:
        spelt = map(self.toolkit.spelling, candidates)
        return [image for image in spelt if image and self._provides(image, features)]

    def _for_features(self, features: Features) -> set[Image]:
        """Step 4."""
        able = [gpu for gpu in self.wanted if gpu not in self.base.dropped and has(gpu, features)]
        images: set[Image] = set()
        for gpu in able:
            if gpu in self.base.listed:
                given = self._usable(self.base.sass_of[gpu] & self.base_images, features)
                images.update(given or self._own_sass(gpu, features))
        for gpu in able:
            if gpu not in self.base.listed and not pick(images, gpu):
                inherited = pick(self._usable((i for i in self.base_images if not i.jit), features), gpu)
                images.update([inherited] if inherited else self._own_sass(gpu, features))
        for gpu in able:
            if not pick(images, gpu):
                images.update(self._nearest_sass(gpu, features))
        for ptx in (image for image in self.base_images if image.jit):
            later = (i for i in plain_ptx(self.toolkit) if i.rank[:2] >= ptx.rank[:2])
            images.update(self._usable([ptx, *later], features)[:1])
        return images

    def _own_sass(self, gpu: Gpu, features: Features) -> list[Image]:
        if gpu.platform == "hip":
            # A generic target hands its modes down to the member that replaces it.
            known = AMD_MODES.get(str(gpu), ())
            given = (image for image in self.base.sass_of.get(gpu, ()) if isinstance(image, AmdImage))
            moded = [AmdImage(str(gpu), tuple(mode for mode in i.modes if mode[:-1] in known)) for i in given]
            return self._usable(moded or own_images(gpu), features)
        shared = sum(map(CudaImage(gpu.number, "f").runs_on, self.wanted)) > 1
        suffixes = ("", "f", "a") if shared else ("", "a", "f")
        return self._usable((CudaImage(gpu.number, suffix) for suffix in suffixes), features)[:1]

    def _nearest_sass(self, gpu: Gpu, features: Features) -> list[Image]:
        nearest_first = (image for image in reversed(self.toolkit.plain_images) if isinstance(image, CudaImage))
        forms = (replace(image, suffix=suffix) for image in nearest_first for suffix in ("", "f"))
        return self._usable((image for image in forms if image.runs_on(gpu)), features)[:1]

    def _with_wants(self, images: set[Image]) -> set[Image]:
        """Step 5."""
        images = images.union(*(self._for_features((*self.recipe.needs, want)) for want in self.recipe.wants))
        families = [i for i in images if isinstance(i, CudaImage) and i.suffix == "f" and not i.ptx]
        for image in [i for i in images if isinstance(i, CudaImage) and not i.suffix and not i.ptx]:
            # A GPU would pick this plain image before an earlier minor's `f`, and lose the feature.
            if any(family.runs_on(image.gpu) for family in families):
                for widened in self._usable([replace(image, suffix="f")], self.recipe.needs):
                    images = images - {image} | {widened}
        plain = (i for i in images if not i.jit and not i.suffixed and any(map(i.runs_on, self.wanted)))
        return images - {image for image in plain if not is_picked(image, images, self.wanted)}

    def _from_allowed_images(self) -> set[Image]:
        """Step 6."""
        allowed = [
            replace(i, suffix="a")
            if isinstance(i, CudaImage) and i.suffix == "f" and not self.toolkit.spelling(i)
            else i
            for i in allowed_images(self.recipe, self.toolkit)
        ]
        candidates = self._usable(allowed, self.recipe.needs)
        sass, ptx = [i for i in candidates if not i.jit], [i for i in candidates if i.jit]
        images: set[Image] = set()
        for gpu in self.listed:
            images.update(self._best(sass, gpu))
        for gpu in self.reached:
            if not self._provides(pick(images, gpu), wants_of(gpu, self.recipe)):
                images.update(self._best(sass, gpu))
        images.update([near for gpu in self.wanted if not pick(images, gpu) and (near := pick(ptx, gpu))])
        if ptx and any(image.jit for image in self.base_images):
            images.add(max(ptx, key=lambda image: image.rank))
        return images

    def _best(self, candidates: list[Image], gpu: Gpu) -> list[Image]:
        """One image, or on AMD one for each mode."""
        wants = wants_of(gpu, self.recipe)

        def merit(image: Image) -> tuple[int, ...]:
            met = sum(self._provides(image, [want]) for want in wants)
            if isinstance(image, CudaImage):
                return (met, image.gpu.number, ("a", "", "f").index(image.suffix))
            return (met, *image.rank)

        running = [image for image in candidates if image.runs_on(gpu)]
        return [image for image in running if merit(image) == max(map(merit, running))]

    def _minimal(self, images: set[Image]) -> set[Image]:
        """Step 7."""
        images = set(without_conflicts(images))
        for image in sorted((i for i in images if i.gpu and not i.jit), key=lambda i: (i.rank, str(i))):
            rest = {other for other in images if other.gpu != image.gpu or other.rank != image.rank}
            lower = {other for other in rest if not other.jit and other.gpu != image.gpu}
            pickers = [gpu for gpu in self.wanted if is_picked(image, images, [gpu])]
            heirs = [pick(rest, gpu) for gpu in pickers] or [pick(lower, image.gpu) if image.gpu else None]
            if all(heir in lower and self._can_replace(heir, image) for heir in heirs):
                images = rest
        return images

    def _can_replace(self, heir: Image | None, image: Image) -> bool:
        declared = [feature for feature in (*self.recipe.needs, *self.recipe.wants) if self._provides(image, [feature])]
        return heir is not None and self._provides(heir, declared) and (heir.suffixed or not image.suffixed)
