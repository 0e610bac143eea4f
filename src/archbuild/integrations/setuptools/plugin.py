"""The entry point that setuptools calls for every project in the environment. It imports nothing it may not need."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def finalize(distribution: "Any") -> None:
    try:
        with open("pyproject.toml", "rb") as file:
            if b"archbuild" not in file.read():
                return
    except OSError:
        return
    # pyproject.toml is not applied yet, and its `cmdclass` would replace one that was set here.
    look_up = distribution.get_command_class

    def get_command_class(name: str) -> "Any":
        if name != "build_ext":
            return look_up(name)
        from archbuild.integrations.setuptools.command import with_archbuild

        return with_archbuild(look_up(name))

    distribution.get_command_class = get_command_class
