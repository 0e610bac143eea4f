"""Chooses the images for one recipe: what `exclude-gpus`, `needs`, `wants`, `images` and `cover` make of the base."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeGuard

from archbuild.hardware.facts import Release
from archbuild.hardware.features import Feature, has, provides, serves
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AMD_MODES, AmdImage, CudaImage, Image, is_picked, pick, plain_image
from archbuild.model.project import Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.base import Base, plain_ptx

Features = tuple[Feature, ...]


def minimum_release(recipe: Recipe, toolkit: Toolkit) -> Release:
    """The recipe's `min-toolkit` for the toolkit's platform. It names releases of CUDA and HIP alone."""
    if not toolkit.is_cuda_or_hip:
        return Release(0, 0)
    return dict(recipe.min_toolkit).get(toolkit.platform, Release(0, 0))


def excluded_gpus(recipe: Recipe) -> frozenset[Gpu]:
    return frozenset(gpu for target in recipe.excluded for gpu in target.listed)


def allowed_images(recipe: Recipe, toolkit: Toolkit) -> list[Image]:
    """The entries of the recipe's `images` that are for the toolkit's platform."""
    return [image for target in recipe.images if target.platform == toolkit.platform for image in target.images]


def is_meant_for(gpu: Gpu, recipe: Recipe, toolkit: Toolkit) -> bool:
    """Whether the recipe would have the GPU served, if the list and the toolkit allowed."""
    if not recipe.enabled or (recipe.images and not pick(allowed_images(recipe, toolkit), gpu)):
        return False
    if recipe.targets and not pick((image for target in recipe.targets for image in target.images), gpu):
        return False
    return has(gpu, recipe.needs) and gpu not in excluded_gpus(recipe)


def is_asked_for(recipe: Recipe, base: Base) -> bool:
    """Whether the project means to build such a file for this list at all, by `enabled` and `only-if`."""
    if not recipe.enabled or not recipe.only_if:
        return recipe.enabled
    return any(has(gpu, recipe.only_if) for gpu in base.of_project - excluded_gpus(recipe))


def wants_of(gpu: Gpu, recipe: Recipe) -> Features:
    """The recipe's `wants` that the GPU has in one image with its `needs`."""
    return tuple(want for want in recipe.wants if has(gpu, (*recipe.needs, want)))


def without_conflicts(images: Iterable[Image]) -> frozenset[Image]:
    """Drops `sm_XY` beside `sm_XYf`. nvcc refuses the pair, and the second does all that the first does."""
    images = frozenset(images)
    return images - {replace(image, suffix="") for image in images if _is_sass(image, suffix="f")}


def select(recipe: Recipe, base: Base) -> frozenset[Image]:
    """The images of a file with this recipe. With none, the file is not built."""
    if not is_asked_for(recipe, base) or base.toolkit.release < minimum_release(recipe, base.toolkit):
        return frozenset()
    return _Selection(recipe, base.for_recipe(recipe)).images()


def _is_sass(image: Image, *, suffix: str) -> TypeGuard[CudaImage]:
    return isinstance(image, CudaImage) and image.suffix == suffix and not image.ptx


def _nearest_ptx(asked: Image, candidates: list[Image]) -> Image:
    """The newest that runs wherever `asked` would; else the oldest above it, which loses the fewest GPUs."""
    if not isinstance(asked, CudaImage):
        return candidates[0]  # AMD has only one image of this kind.
    covering = []
    for image in candidates:
        is_as_wide = isinstance(image, CudaImage) and image.suffix in ("", asked.suffix, asked.suffix and "f")
        if is_as_wide and image.runs_on(asked.gpu):
            covering.append(image)
    if covering:
        return max(covering, key=lambda image: image.rank)
    above = [image for image in candidates if image.gpu and image.gpu >= asked.gpu]
    return min(above, key=lambda image: image.rank) if above else max(candidates, key=lambda image: image.rank)


class _Selection:
    """Applies one recipe's rules in turn."""

    def __init__(self, recipe: Recipe, base: Base) -> None:
        self._recipe = recipe
        self._base = base
        self._toolkit = base.toolkit
        excluded = excluded_gpus(recipe) & base.wanted
        self._wanted = sorted(base.wanted - excluded)
        self._base_images = {image for image in base.images if not self._goes_with(excluded, image)}

    def images(self) -> frozenset[Image]:
        recipe = self._recipe
        if recipe.images:
            images = self._from_allowed_images()
        else:
            images = self._for_features(recipe.needs) if recipe.needs else self._base_images
            if recipe.wants:
                images = self._with_wants(images)
        if recipe.cover == "minimal":
            images = self._minimal(images)
        return without_conflicts(images)

    def _goes_with(self, excluded: frozenset[Gpu], image: Image) -> bool:
        """`exclude-gpus` takes away the SASS that ran on an excluded GPU, unless a remaining GPU picks it."""
        if image.jit or not any(map(image.runs_on, excluded)):
            return False
        return not is_picked(image, self._base.images, self._wanted)

    def _provides(self, image: Image | None, features: Iterable[Feature]) -> bool:
        return provides(image, features, self._toolkit.version)

    def _serves(self, images: Iterable[Image], gpu: Gpu, features: Iterable[Feature]) -> bool:
        return serves(images, gpu, features, self._toolkit.version)

    def _usable(self, candidates: Iterable[Image], features: Features, gpu: Gpu | None = None) -> list[Image]:
        """The candidates that the toolkit can emit and that provide the features, in the toolkit's spelling."""
        spelt = map(self._toolkit.spelling, candidates)
        if gpu:
            return [image for image in spelt if image and self._serves([image], gpu, features)]
        return [image for image in spelt if image and self._provides(image, features)]

    def _for_features(self, features: Features) -> set[Image]:
        """The images that give the features to every wanted GPU that has them. This is the rule for `needs`."""
        able = [gpu for gpu in self._wanted if gpu not in self._base.dropped and has(gpu, features)]
        listed = [gpu for gpu in able if gpu in self._base.listed]
        reached = [gpu for gpu in able if gpu not in self._base.listed]
        images: set[Image] = set()

        # A listed GPU keeps the SASS that its targets gave, if that is enough. Otherwise it gets its own.
        for gpu in listed:
            kept = self._usable(self._base.sass_of[gpu] & self._base_images, features, gpu)
            images.update(kept or self._own_sass(gpu, features))

        # The same goes for a reached GPU, oldest first, unless an image so far runs on it.
        base_sass = [image for image in self._base_images if not image.jit]
        for gpu in reached:
            if self._serves(images, gpu, features):
                continue
            if inherited := pick(self._usable(base_sass, features, gpu), gpu):
                images.add(inherited)
            else:
                images.update(self._own_sass(gpu, features))

        # A GPU that is newer than the toolkit has no SASS of its own.
        for gpu in able:
            if not pick(images, gpu):
                images.update(self._nearest_sass(gpu, features))

        for image in self._base_images:
            if image.jit:
                images.update(self._ptx_that_provides(image, features))
        return images

    def _own_sass(self, gpu: Gpu, features: Features) -> list[Image]:
        """Machine code of the GPU's own number that provides the features: one image, or on AMD one for each mode."""
        match gpu.platform:
            case "cuda":
                # Plain code is best where it is enough. `f` beats `a` only if it serves more GPUs.
                family = CudaImage(gpu.number, "f")
                is_shared = sum(map(family.runs_on, self._wanted)) > 1
                suffixes = ("", "f", "a") if is_shared else ("", "a", "f")
                return self._usable([CudaImage(gpu.number, suffix) for suffix in suffixes], features, gpu)[:1]
            case "hip":
                return self._usable(self._with_listed_modes(gpu) or [plain_image(gpu)], features, gpu)

    def _with_listed_modes(self, gpu: Gpu) -> list[Image]:
        """A generic target hands its modes down to the member that replaces it."""
        available = AMD_MODES.get(str(gpu), ())
        images: list[Image] = []
        for listed in self._base.sass_of.get(gpu, ()):
            if isinstance(listed, AmdImage):
                modes = [mode for mode in listed.modes if mode.rstrip("+-") in available]
                images.append(AmdImage(str(gpu), tuple(modes)))
        return images

    def _nearest_sass(self, gpu: Gpu, features: Features) -> list[Image]:
        """The newest SASS of an earlier minor that runs on the GPU and provides the features, if there is one."""
        candidates = []
        for plain in reversed(self._toolkit.plain_images):
            if isinstance(plain, CudaImage):
                candidates += [plain, replace(plain, suffix="f")]
        return self._usable(candidates, features, gpu)[:1]

    def _ptx_that_provides(self, image: Image, features: Features) -> list[Image]:
        """The JIT image itself if it provides the features, else the oldest later PTX that does, else nothing."""
        later = [ptx for ptx in plain_ptx(self._toolkit) if image.gpu and ptx.gpu >= image.gpu]
        return self._usable([image, *later], features)[:1]

    def _with_wants(self, images: set[Image]) -> set[Image]:
        """Adds, for each wanted feature, the images that give it to the GPUs that have it."""
        images = set(images)
        for want in self._recipe.wants:
            images |= self._for_features((*self._recipe.needs, want))

        # 10.3 would pick a plain sm_103 before sm_100f, and so lose the feature. That image becomes `f` too.
        families = [image for image in images if _is_sass(image, suffix="f")]
        for plain in [image for image in images if _is_sass(image, suffix="")]:
            if not pick(families, plain.gpu):
                continue
            if widened := self._usable([replace(plain, suffix="f")], self._recipe.needs):
                images.remove(plain)
                images.update(widened)

        return {image for image in images if not self._is_displaced(image, images)}

    def _is_displaced(self, image: Image, images: set[Image]) -> bool:
        """Whether this is plain machine code whose every wanted GPU now picks something better."""
        if image.jit or image.suffixed or not any(map(image.runs_on, self._wanted)):
            return False
        return not is_picked(image, images, self._wanted)

    def _from_allowed_images(self) -> set[Image]:
        """Takes from the recipe's `images` the best one for each wanted GPU, and nothing else."""
        allowed = map(self._narrowed_if_need_be, allowed_images(self._recipe, self._toolkit))
        candidates = self._usable(allowed, self._recipe.needs)
        sass = [image for image in candidates if not image.jit]
        ptx = [image for image in candidates if image.jit]

        images: set[Image] = set()
        # An image that provides what the file needs may also run on a GPU with too little shared memory for it.
        wanted = [gpu for gpu in self._wanted if self._usable(candidates, self._recipe.needs, gpu)]
        for gpu in wanted:
            if gpu in self._base.listed:
                images.update(self._best(sass, gpu))
        # A reached GPU adds an image only if those so far do not give it all that it wants.
        for gpu in wanted:
            if gpu not in self._base.listed and not self._serves(images, gpu, wants_of(gpu, self._recipe)):
                images.update(self._best(sass, gpu))

        without_sass = [gpu for gpu in wanted if not pick(images, gpu)]
        for gpu in without_sass:
            if nearest := pick(ptx, gpu):
                images.add(nearest)
        if ptx:
            images.update(self._for_ptx_in_list(ptx))
        return images

    def _for_ptx_in_list(self, candidates: list[Image]) -> Iterator[Image]:
        """The candidates that stand for the base's PTX."""
        changes = {change.asked: change.given for change in self._base.changes}
        accounted_for = set()
        for target in self._base.targets:
            # A target that has no machine code is the only thing that serves its GPUs.
            asked = target.images[0]
            if asked.jit and (given := changes.get(asked) or self._toolkit.spelling(asked)):
                accounted_for.add(given)
                yield _nearest_ptx(given, candidates)
        # PTX beside SASS is meant for GPUs yet to come, which the newest PTX serves best.
        beside_sass = any(target.sass and target.ptx for target in self._base.targets)
        if beside_sass or any(image.jit for image in self._base_images - accounted_for):
            yield max(candidates, key=lambda image: image.rank)

    def _narrowed_if_need_be(self, image: Image) -> Image:
        """An `f` entry counts as `a` with a toolkit that has no `f` yet."""
        if isinstance(image, CudaImage) and image.suffix == "f" and not self._toolkit.spelling(image):
            return replace(image, suffix="a")
        return image

    def _best(self, candidates: list[Image], gpu: Gpu) -> list[Image]:
        """The candidate that suits the GPU best: one image, or on AMD one for each mode."""
        merits = {image: self._merit(image, gpu) for image in candidates if image.runs_on(gpu)}
        highest = max(merits.values(), default=None)
        return [image for image, merit in merits.items() if merit == highest]

    def _merit(self, image: Image, gpu: Gpu) -> tuple[int, ...]:
        """First come the GPU's wants that the image meets, then its nearness to the GPU, then its reach."""
        wants_met = sum(self._serves([image], gpu, [want]) for want in wants_of(gpu, self._recipe))
        match image:
            case CudaImage():
                return (wants_met, image.gpu.number, ("a", "", "f").index(image.suffix))
            case AmdImage():
                return (wants_met, *image.rank)

    def _minimal(self, images: set[Image]) -> set[Image]:
        """Drops each SASS image whose GPUs would be served as well by an older one that stays."""
        images = set(without_conflicts(images))
        for image in sorted(images, key=lambda image: (image.rank, str(image))):
            if image.jit or not image.gpu:
                continue
            # Images that differ only in their AMD modes go together.
            rest = {other for other in images if (other.gpu, other.rank) != (image.gpu, image.rank)}
            lower = {other for other in rest if not other.jit and other.gpu != image.gpu}
            users = [gpu for gpu in self._wanted if is_picked(image, images, [gpu])]
            replacements = [pick(rest, gpu) for gpu in users] or [pick(lower, image.gpu)]
            if all(other in lower and self._can_replace(other, image, users) for other in replacements):
                images = rest
        return images

    def _can_replace(self, replacement: Image, image: Image, users: list[Gpu]) -> bool:
        """A replacement must keep every declared feature. A plain image never replaces a suffixed one."""
        if image.suffixed and not replacement.suffixed:
            return False
        declared = (*self._recipe.needs, *self._recipe.wants)
        had = [(gpu, feature) for gpu in users for feature in declared if self._serves([image], gpu, [feature])]
        if not all(self._serves([replacement], gpu, [feature]) for gpu, feature in had):
            return False
        return self._provides(replacement, [feature for feature in declared if self._provides(image, [feature])])
