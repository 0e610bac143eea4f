"""Finds what an object's host code does with its kernels: which it registers, and which functions launch them.

A launch names its kernel by the address of a host *stub*, or under HIP by that of a *handle* which points to the stub.
Each object registers those addresses with its own fatbin. The object must be compiled with a section for each function
and variable, so that every reference is a relocation.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from archbuild.binaries.host_object import HostObject
from archbuild.binaries.mangling import plain_name

_REGISTERS_A_KERNEL = frozenset({"__cudaRegisterFunction", "__hipRegisterFunction"})
_SETS_AN_ATTRIBUTE = "cudaFuncSetAttribute"
_STUB = "__device_stub_"
_PLACEHOLDER = "__wrapper__device_stub_"
"""nvcc's name for a template's stub. Unless a device pass has seen that instantiation, it launches a null pointer."""


class Launchers:
    """One object's launches."""

    def __init__(self, host: HostObject) -> None:
        self.host = host

    @cached_property
    def is_readable(self) -> bool:
        """Whether its functions have sections of their own, as after the compile wrapper."""
        return all(self.host.section_name(each) not in (".text", ".text.startup") for each in self._registering)

    @cached_property
    def weak(self) -> frozenset[str]:
        """The weak symbols through which a launch may reach the object's own fatbin."""
        return frozenset(each.name for each in self.host.symbols if each.is_weak and each.section in self._launching)

    @cached_property
    def used(self) -> frozenset[str]:
        """The symbols that it refers to, whoever defines them."""
        numbers = set().union(*self.host.references.values())
        return frozenset(self.host.symbols[number].name for number in numbers)

    def separable(self) -> set[int]:
        """The weak launchers of which each object can safely have its own copy, with their groups' signatures.

        One with a static variable is not among them: two copies would either share it or each have their own, and only
        its author knows which is right.
        """
        host = self.host
        weak_in = defaultdict(list)
        for number, symbol in enumerate(host.symbols):
            if symbol.is_weak:
                weak_in[symbol.section].append(number)
        numbers: set[int] = set()
        for group in host.groups:
            weak = [number for section in self._launching.intersection(group.sections) for number in weak_in[section]]
            if weak and host.symbols[group.signature].name and not any(map(self._has_state, group.sections)):
                numbers.update([group.signature], *(weak_in[section] for section in group.sections))
        return numbers

    def configuration_flags(self) -> set[str]:
        """The shared variables by which private code may remember that it has set a kernel's attributes."""
        host = self.host
        setter = {number for number, each in enumerate(host.symbols) if each.name == _SETS_AN_ATTRIBUTE}
        sections = {section for section, numbers in host.references.items() if not setter.isdisjoint(numbers)}
        flags: set[str] = set()
        for section in self._launching if sections else ():
            referred = [host.symbols[number] for number in host.references.get(section, ())]
            # std::call_once puts the call into a function of its own.
            sets_it = section in sections or any(each.section in sections for each in referred)
            if sets_it and not (
                self._has_state(section) and self.weak.intersection(host.names_by_section.get(section, ()))
            ):
                flags.update(self._shared_variables(section))
        return flags

    def registered(self, known: Iterable[str]) -> frozenset[str]:
        """The kernels that it registers. `known` has those of its images, to tell them from its other strings."""
        host = self.host
        sections = {host.symbols[number].section for each in self._registering for number in host.references[each]}
        constants = [each for each in sections if each > 0 and host.section_name(each).startswith(".rodata")]
        strings = {text for each in constants for text in host.body(each).decode("latin-1").split("\0")}
        handles = {name for each in sections & self._launching for name in host.names_by_section.get(each, ())}
        return frozenset(strings & handles.union(known))

    def may_launch_null(self) -> bool:
        """Whether nvcc's placeholder seems to be inlined somewhere. Unlike a stub, it pops no launch configuration."""
        host = self.host
        if "cudaLaunchKernel" not in host.undefined:
            return False
        for numbers in host.references.values():
            calls = Counter(host.symbols[number].name for number in numbers)
            launches = calls["cudaLaunchKernel"] + calls["__cudaLaunchKernel"]
            has_more_launches = calls["cudaLaunchKernel"] and launches > calls["__cudaPopCallConfiguration"]
            # Where it is not inlined, it refers to nothing else.
            if has_more_launches and (calls["__cudaPushCallConfiguration"] or len(calls) == 1):
                return True
        return False

    def placeholders(self) -> Iterator[str]:
        """The names of the templates that have a placeholder. The object must be compiled without inlining."""
        host = self.host
        for section, numbers in host.references.items():
            calls = {host.symbols[number].name for number in numbers}
            if "cudaLaunchKernel" in calls and "__cudaPopCallConfiguration" not in calls:
                names = [name for name in host.names_by_section.get(section, ()) if _PLACEHOLDER in name]
                yield from (plain_name(name).replace(_PLACEHOLDER, "") for name in names)

    def _has_state(self, section: int) -> bool:
        host = self.host
        if host.is_variable(section):
            return True
        variables = self._shared_variables(section)
        # The symbol of a local static variable holds that of its function.
        # https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling-scope
        functions = [name.removeprefix("_Z") for name in host.names_by_section.get(section, ())]
        return any(f"Z{function}E" in variable for function in functions for variable in variables)

    def _shared_variables(self, section: int) -> list[str]:
        referred = (self.host.symbols[number] for number in self.host.references.get(section, ()))
        return [each.name for each in referred if each.is_weak and self.host.is_variable(each.section)]

    @cached_property
    def _registering(self) -> list[int]:
        """The sections of the code that registers kernels when the binary is loaded."""
        wanted = {number for number, each in enumerate(self.host.symbols) if each.name in _REGISTERS_A_KERNEL}
        references = self.host.references if wanted else {}
        return [section for section, numbers in references.items() if not wanted.isdisjoint(numbers)]

    @cached_property
    def _launching(self) -> set[int]:
        """The sections of the stubs, and of all that leads to one."""
        host = self.host
        if not self._registering or not self.is_readable:
            return set()
        referrers = defaultdict(list)
        for section, numbers in host.references.items():
            for symbol in map(host.symbols.__getitem__, set(numbers)):
                # A strong symbol has one definition, whichever object refers to it.
                if symbol.is_weak or symbol.is_local:
                    referrers[symbol.section].append(section)
        registered = (host.symbols[number].section for each in self._registering for number in host.references[each])
        pending = [section for section in registered if host.is_code(section)]
        pending += [symbol.section for symbol in host.symbols if _STUB in symbol.name and host.is_code(symbol.section)]
        reached = set(pending)
        while pending:
            news = set(referrers[pending.pop()]) - reached
            reached |= news
            pending += news
        return reached
