"""Makes small projects at random. Each knows which marker each of its launches must store on each GPU.

About half are correct. The others have one fault, though the build may be able to settle it.
"""

import random
from dataclasses import dataclass, field

# Each list with the GPUs that it wants. A number reaches the later GPUs of its generation, and a product does not.
CUDA_LISTS = {
    "8.0;9.0": (80, 86, 89, 90),
    "7.5;8.6;9.0": (75, 86, 89, 90),
    "T4;A100": (75, 80),
    "A100;H100": (80, 90),
    "8.6": (86, 89),
    "H100": (90,),
    "L4;H100": (89, 90),
}
HIP_LISTS = {
    "gfx90a;gfx1030": ("gfx90a", "gfx1030"),
    "gfx908;gfx90a;gfx1030": ("gfx908", "gfx90a", "gfx1030"),
    "gfx1030": ("gfx1030",),
}
# What a file can need: the GPUs that have it, and the preprocessor's test for them.
CUDA_NEEDS = {
    "sm_80": ((80, 86, 89, 90), "__CUDA_ARCH__ >= 800"),
    "fp8_convert": ((89, 90), "__CUDA_ARCH__ >= 890"),
    "wgmma": ((90,), "defined(__CUDA_ARCH_FEAT_SM90_ALL)"),
}
HIP_NEEDS = {"mfma": (("gfx908", "gfx90a"), "defined(__gfx908__) || defined(__gfx90a__)")}
# What people write in place of code that a GPU cannot have. The kernel then stores `r`.
STUBS = {
    "empty": "return;",
    "trap": "TRAP;",
    "breakpoint": "BREAKPOINT;",
    "assert": "assert(false);",
    "breakpoint in a loop": "for (int i = 0; i < n; i++) { BREAKPOINT; r += v[i]; }",
    "print": 'printf("unsupported\\n"); return;',
    "print and trap": 'printf("unsupported\\n"); TRAP;',
}
CHECKS = ("", "if (n % 4) TRAP;", "assert(n > 0);", "if (n < 0) BREAKPOINT;", "if (threadIdx.x >= n) return;")
FAULTS = (
    *("undeclared", "undeclared", "undeclared", "beside a plain kernel", "only in the a image"),
    *("template argument", "launcher with state", "third caller", "thrust type"),
)
_COMMON = """#pragma once
#include <cassert>
#include <cstdio>
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define TRAP __builtin_trap()
#define BREAKPOINT __builtin_debugtrap()
#else
#define TRAP __trap()
#define BREAKPOINT __brkpt()
#endif
#define NOT_INLINED __attribute__((noinline))
template <int M> __global__ void fill(int *v, int n) { v[threadIdx.x] = M; }
template <int M> NOT_INLINED void launch_fill(int *v, int n) { fill<M><<<1, 32>>>(v, n); }
template <int M> NOT_INLINED void by_helper(int *v, int n) { launch_fill<M>(v, n + 1); }
template <int M> NOT_INLINED void with_state(int *v, int n) { static int calls; fill<M><<<1, 32>>>(v, calls++); }
struct Op { virtual void run(int *v, int n) = 0; };
template <int M> struct Fill : Op { void run(int *v, int n) override { fill<M><<<1, 32>>>(v, n); } };
template <int M> void by_vtable(int *v, int n) { Fill<M> fill; Op *volatile op = &fill; op->run(v, n); }
"""
_SHARED_LAUNCHES = ("fill<{}><<<1, 32>>>", "launch_fill<{}>", "by_helper<{}>", "by_vtable<{}>")
_LIST = "__CUDA_ARCH_LIST__"
_READS_THE_LIST = f"inline NOT_INLINED int oldest() {{ const int all[] = {{{_LIST}}}; return all[0]; }}\n"
_THRUST = "#include <thrust/iterator/iterator_categories.h>\nusing Tag = thrust::input_device_iterator_tag;\n"


@dataclass
class File:
    name: str
    gpus: tuple
    """Those that it is promised for."""
    declaration: str = ""
    text: str = ""


@dataclass
class GeneratedProject:
    seed: int
    files: list = field(default_factory=list)
    promises: list = field(default_factory=list)
    """Each is a C function, a GPU, and the markers of which its launch must store one there."""
    fault: str = ""
    host_code: str = ""

    def __post_init__(self):
        chance = self._chance = random.Random(self.seed)
        self.toolkit = chance.choice(("13.0", "13.0", "12.4", "12.8", "hipcc", "clang"))
        self.is_cuda = self.toolkit[0].isdigit()
        self.system = chance.choice(("setuptools", "cmake", "cmake with a static library"))
        lists, self._needs = (CUDA_LISTS, CUDA_NEEDS) if self.is_cuda else (HIP_LISTS, HIP_NEEDS)
        self.targets = chance.choice(list(lists))
        self._wanted = lists[self.targets]
        self.relocatable = self.is_cuda and chance.random() < 0.15
        self.has_assertions = chance.random() < 0.3
        self._markers = iter(range(0x5A0101, 0x5B0000, 0x103))
        self._names = chance.sample("abcdefgh", 8)

        # Files in one device link must have the same images.
        needs = [] if self.relocatable else [need for need in self._needs if self._having(need)]
        shared = next(self._markers)
        for need in ("", chance.choice(("", *needs, *needs))):
            self._correct_file(need, shared)
        if chance.random() < 0.5:
            for fault in chance.sample(FAULTS, len(FAULTS)):
                if getattr(self, f"_{fault.replace(' ', '_')}")(needs):
                    self.fault = fault
                    break
        chance.shuffle(self.files)
        if not self.fault and self.is_cuda and chance.random() < 0.3 and self._reader_of_the_list(needs):
            self.fault = "reader of the list"

    def __str__(self):
        summary = f"{self.seed}: {self.toolkit}, {self.system}, {self.targets}, fault: {self.fault or 'none'}"
        return "\n".join(
            [summary, *(f"--- {name}\n{text}" for name, text in self.sources().items() if "." in name[:2])]
        )

    def sources(self):
        texts = {each.name: f'// {each.declaration}\n#include "common.h"\n{each.text}' for each in self.files}
        return {**texts, "common.h": _COMMON, "host.cpp": self.host_code}

    def _having(self, need):
        return tuple(gpu for gpu in self._wanted if not need or gpu in self._needs[need][0])

    def _file(self, need=""):
        name = self._names.pop() + (".cu" if self.is_cuda else ".hip")
        self.files.append(File(name, self._having(need), f"needs: {need}" if need else ""))
        return self.files[-1]

    def _launch(self, file, call, markers_by_gpu):
        function = f"launch_{next(self._markers):x}"
        file.text += f'extern "C" void {function}(int *v, int n) {{ {call}(v, n); }}\n'
        self.promises += [(function, gpu, markers) for gpu, markers in markers_by_gpu.items()]

    def _kernel(self, file, condition="1", otherwise=""):
        """Returns the call that launches it, and the marker that it stores where the condition holds."""
        marker = next(self._markers)
        name, linkage = f"k{marker:x}", self._chance.choice(("", "static ", "template <int = 0> "))
        body = f"#if {condition}\n{self._chance.choice(CHECKS)} r = {marker};\n#else\n{otherwise}\n#endif\n"
        file.text += f"{linkage}__global__ void {name}(int *v, int n) {{\nint r = 0;\n{body}v[threadIdx.x] = r;\n}}\n"
        return f"{name}{'<>' if 'template' in linkage else ''}<<<1, 32>>>", marker

    def _stub(self):
        # On AMD, printf's own stores cannot be told from a result. The manual says so.
        return STUBS[self._chance.choice([name for name in STUBS if self.is_cuda or "print" not in name])]

    def _correct_file(self, need, shared):
        chance, file = self._chance, self._file(need)
        call, marker = self._kernel(file, self._needs[need][1] if need else "1", self._stub())
        self._launch(file, call, {gpu: [marker] for gpu in file.gpus})
        if chance.random() < 0.8:
            self._launch(file, chance.choice(_SHARED_LAUNCHES).format(shared), {gpu: [shared] for gpu in file.gpus})
        if need or chance.random() < 0.3:
            return
        # Only the suffix of an `a` image is worth a compile, so no other test of it is harmless.
        other = chance.choice([name for name in self._needs if name != "wgmma"])
        having, condition = self._needs[other]
        if chance.random() < 0.5 or other == "fp8_convert":
            fallback = next(self._markers)
            call, marker = self._kernel(file, condition, f"{chance.choice(CHECKS)} r = {fallback};")
            self._launch(file, call, {gpu: [marker, fallback] for gpu in file.gpus})
        else:
            # The host launches this one only where it has a body.
            call, marker = self._kernel(file, condition, self._stub())
            self._launch(file, call, {gpu: [marker] for gpu in file.gpus if gpu in having})

    def _undeclared(self, needs):
        need = self._chance.choice(list(self._needs))
        if need != "wgmma" and self._having(need) == self._wanted:
            return False
        file = self._file()
        call, marker = self._kernel(file, self._needs[need][1], self._stub())
        self._launch(file, call, {gpu: [marker] for gpu in file.gpus})
        return True

    def _beside_a_plain_kernel(self, needs):
        if 86 not in self._wanted:
            return False
        file = next(each for each in self.files if not each.declaration)
        call, marker = self._kernel(file, self._needs["fp8_convert"][1], self._stub())
        self._launch(file, call, {gpu: [marker] for gpu in self._having("fp8_convert")})
        return True

    def _only_in_the_a_image(self, needs):
        if 90 not in self._wanted:
            return False
        file, fallback = self._file(), next(self._markers)
        call, marker = self._kernel(file, self._needs["wgmma"][1], f"r = {fallback};")
        self._launch(file, call, {gpu: [marker if gpu == 90 else fallback] for gpu in file.gpus})
        return True

    def _template_argument(self, needs):
        if not {75, 80, 86, "gfx1030"}.intersection(self._wanted):
            return False
        file, markers = self._file(), [next(self._markers), next(self._markers)]
        is_older = "(defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890) || defined(__gfx1030__)"
        file.text += f"#if {is_older}\n#define TILE {markers[0]}\n#else\n#define TILE {markers[1]}\n#endif\n"
        self._launch(file, "fill<TILE><<<1, 32>>>", dict.fromkeys(file.gpus, markers))
        return True

    def _two_lists(self, needs):
        """Two new files whose GPUs differ, the wider one first. None if this list has no room for that."""
        narrow = [need for need in needs if self._having(need) != self._wanted]
        if not narrow:
            return None
        return self._file(), self._file(self._chance.choice(narrow))

    def _launcher_with_state(self, needs):
        files, marker = self._two_lists(needs), next(self._markers)
        for file in files or ():
            self._launch(file, f"with_state<{marker}>", {gpu: [marker] for gpu in file.gpus})
        return files

    def _third_caller(self, needs):
        files, marker = self._two_lists(needs), next(self._markers)
        if files:
            files[0].text += f"template void launch_fill<{marker}>(int *, int);\n"
            for file in files:
                self._launch(file, f"launch_fill<{marker}>", {gpu: [marker] for gpu in file.gpus})
            host = File("host.cpp", self._wanted, text="template <int M> void launch_fill(int *, int);\n")
            self._launch(host, f"launch_fill<{marker}>", {gpu: [marker] for gpu in self._wanted})
            self.host_code = host.text
        return files

    def _reader_of_the_list(self, needs):
        files = self._two_lists(needs)
        for file in files or ():
            marker = next(self._markers)
            file.text += f"{_READS_THE_LIST}static void pick(int *v, int n) {{\nconst int own[] = {{{_LIST}}};\n"
            file.text += f"if (oldest() == own[0]) launch_fill<{marker}>(v, n);\n}}\n"
            self._launch(file, "pick", {gpu: [marker] for gpu in file.gpus})
        return files

    def _thrust_type(self, needs):
        # The header that is quickest to compile has no such namespace in CUDA 12.4.
        files = self._two_lists(needs) if self.toolkit in ("12.8", "13.0") else None
        if files:
            marker = next(self._markers)
            files[0].text += f"{_THRUST}void take(Tag *);\nvoid give() {{ take(0); }}\n"
            files[1].text += f"{_THRUST}void take(Tag *) {{}}\n"
            for file in files:
                self._launch(file, f"launch_fill<{marker}>", {gpu: [marker] for gpu in file.gpus})
        return files
