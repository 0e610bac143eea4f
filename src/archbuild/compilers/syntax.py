"""The options of nvcc and of clang: those that archbuild acts on, and all that take a value in the next argument.

The tests hold both tables to the real compilers' help texts.
"""

from typing import TYPE_CHECKING

from archbuild.compilers.options import Form, Role, Rule, Syntax

if TYPE_CHECKING:
    from archbuild.hardware.facts import Platform

# Each of nvcc's options has a long and a short name. Only a name of one letter can be joined to its value.
# https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#command-option-types-and-notation
NVCC = Syntax(
    Rule(Role.ARCHITECTURE, Form.SEPARATE, "--generate-code -gencode --gpu-architecture -arch --gpu-code -code"),
    # These are clang's. nvcc would refuse them or pass them on, but either way someone meant to choose GPUs.
    Rule(Role.ARCHITECTURE, Form.JOINED, "--offload-arch --cuda-gpu-arch"),
    Rule(Role.COMPILE_ONLY, Form.SWITCH, "--compile -c"),
    Rule(Role.DEFINE, Form.SEPARATE, "--define-macro"),
    Rule(Role.DEFINE, Form.JOINED_OR_SEPARATE, "-D"),
    Rule(
        Role.DEPENDENCIES,
        Form.SWITCH,
        "--generate-dependencies-with-compile -MD --generate-nonsystem-dependencies-with-compile -MMD "
        "--generate-dependency-targets -MP",
    ),
    Rule(Role.DEPENDENCY_FILE, Form.SEPARATE, "--dependency-output -MF"),
    Rule(Role.DEPENDENCY_TARGET, Form.SEPARATE, "--dependency-target-name -MT"),
    Rule(Role.DEVICE_LINK, Form.SWITCH, "--device-link -dlink"),
    Rule(Role.HOST_COMPILER, Form.SEPARATE, "--compiler-bindir -ccbin"),
    Rule(Role.INCLUDE_DIR, Form.SEPARATE, "--include-path"),
    Rule(Role.INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-I"),
    Rule(Role.LANGUAGE, Form.SEPARATE, "--x -x"),
    Rule(
        Role.LANGUAGE_EXTENSION,
        Form.SWITCH,
        "--expt-relaxed-constexpr -expt-relaxed-constexpr --extended-lambda -extended-lambda "
        "--expt-extended-lambda -expt-extended-lambda",
    ),
    Rule(Role.LINK_TIME_OPTIMISATION, Form.SWITCH, "--dlink-time-opt -dlto --lto -lto"),
    Rule(Role.OPTIMISATION, Form.SEPARATE, "--optimize"),
    Rule(Role.OPTIMISATION, Form.JOINED_OR_SEPARATE, "-O"),
    Rule(Role.OPTIONS_FILE, Form.SEPARATE, "--options-file -optf"),
    Rule(Role.OUTPUT, Form.SEPARATE, "--output-file -o"),
    Rule(Role.PRE_INCLUDE, Form.SEPARATE, "--pre-include"),
    Rule(Role.RELOCATABLE, Form.SEPARATE, "--relocatable-device-code -rdc"),
    Rule(Role.RELOCATABLE, Form.SWITCH, "--device-c -dc", means="true"),
    Rule(Role.RELOCATABLE, Form.SWITCH, "--device-w -dw", means="false"),
    Rule(Role.SIDE_OUTPUT, Form.SEPARATE, "--keep-dir -keep-dir --time -time --output-directory -odir"),
    Rule(Role.SIDE_OUTPUT, Form.SWITCH, "--keep -keep --save-temps -save-temps --objdir-as-tempdir -objtemp"),
    Rule(Role.STANDARD, Form.SEPARATE, "--std -std"),
    Rule(Role.SYSTEM_INCLUDE_DIR, Form.SEPARATE, "--system-include"),
    # Under CMake, nvcc hands what it does not know to the host compiler, which takes these two joined as well.
    Rule(Role.SYSTEM_INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-isystem"),
    Rule(Role.PRE_INCLUDE, Form.JOINED_OR_SEPARATE, "-include"),
    Rule(Role.TEMPLATE_STUBS, Form.SEPARATE, "--static-global-template-stub -static-global-template-stub"),
    Rule(Role.THREADS, Form.SEPARATE, "--threads"),
    Rule(Role.THREADS, Form.JOINED_OR_SEPARATE, "-t"),
    Rule(Role.TOOLCHAIN, Form.SEPARATE, "--target-directory -target-dir --libdevice-directory -ldir"),
    Rule(Role.TOOLCHAIN, Form.SWITCH, "--allow-unsupported-compiler -allow-unsupported-compiler"),
    Rule(Role.TOOLCHAIN, Form.SWITCH, "--use-local-env -use-local-env"),
    Rule(Role.UNDEFINE, Form.SEPARATE, "--undefine-macro"),
    Rule(Role.UNDEFINE, Form.JOINED_OR_SEPARATE, "-U"),
    Rule(Role.OTHER, Form.JOINED_OR_SEPARATE, "-L -l"),
    # The value of each of these is options for another tool.
    Rule(
        Role.OTHER,
        Form.SEPARATE,
        "--compiler-options -Xcompiler --linker-options -Xlinker --archive-options -Xarchive --ptxas-options -Xptxas "
        "--nvlink-options -Xnvlink --cicc-options -Xcicc --cudafe-options -Xcudafe --fatbin-options -Xfatbin "
        "--nvasm-options -Xnvasm --nvdisasm-options -Xnvdisasm --run-args -run-args "
        "--tileiras-options -Xtileiras --nvprune-options -Xnvprune",
    ),
    Rule(
        Role.OTHER,
        Form.SEPARATE,
        "--library --library-path "
        "--archiver-binary -arbin --cudart -cudart --cudadevrt -cudadevrt --optimization-info -opt-info "
        "--Ofast-compile -Ofc --dopt -dopt --ftemplate-backtrace-limit -ftemplate-backtrace-limit "
        "--ftemplate-depth -ftemplate-depth --machine -m --split-compile -split-compile "
        "--device-entity-has-hidden-visibility -device-entity-has-hidden-visibility "
        "--split-compile-extended -split-compile-extended --fdevice-time-trace -fdevice-time-trace "
        "--input-drive-prefix -idp --dependency-drive-prefix -ddp "
        "--drive-prefix -dp --entries -e --maxrregcount -maxrregcount --ftz -ftz --prec-div -prec-div "
        "--prec-sqrt -prec-sqrt --fmad -fmad --default-stream -default-stream --Werror -Werror "
        "--diag-error -diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn --host-linker-script -hls "
        "--brief-diagnostics -brief-diag --jump-table-density -jtd --device-stack-protector -device-stack-protector "
        "--compress-mode -compress-mode --frandom-seed -frandom-seed --sanitize -sanitize --qpp-config -qpp-config "
        "--tile-preview -tile-preview --stdlib -stdlib --apply-controls -apply-controls --fmax-errors -fmax-errors "
        "--fdevice-time-trace-granularity -fdevice-time-trace-granularity --fdevice-sanitize -fdevice-sanitize",
    ),
    allows_space_after_letter=True,
)

# Clang takes GCC's options, so this is the syntax of host compilers too. hipcc passes its options on to clang.
CLANG = Syntax(
    Rule(
        Role.ARCHITECTURE,
        Form.JOINED,
        "--offload-arch --no-offload-arch --cuda-gpu-arch --no-cuda-gpu-arch --amdgpu-target",
    ),
    # These are nvcc's, and come along when a project's options are reused.
    Rule(Role.ARCHITECTURE, Form.SEPARATE, "--generate-code -gencode --gpu-architecture -arch"),
    Rule(Role.CODE_OBJECT_VERSION, Form.JOINED, "-mcode-object-version"),
    Rule(Role.COMPILE_ONLY, Form.SWITCH, "--compile -c"),
    Rule(Role.DEFINE, Form.SEPARATE, "--define-macro"),
    Rule(Role.DEFINE, Form.JOINED_OR_SEPARATE, "-D"),
    Rule(Role.DEPENDENCIES, Form.SWITCH, "-MD -MMD -MP"),
    Rule(Role.DEPENDENCY_FILE, Form.JOINED_OR_SEPARATE, "-MF"),
    Rule(Role.DEPENDENCY_TARGET, Form.JOINED_OR_SEPARATE, "-MT -MQ"),
    Rule(Role.EITHER_SIDE, Form.SWITCH, "-g -w"),
    Rule(Role.HOST_CPU, Form.JOINED, "-march= -mtune= -mcpu="),
    Rule(Role.INCLUDE_DIR, Form.SEPARATE, "--include-directory"),
    Rule(Role.INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-I"),
    Rule(Role.LANGUAGE, Form.JOINED_OR_SEPARATE, "-x"),
    Rule(Role.NO_RUNTIME_HEADERS, Form.SWITCH, "-nogpuinc -nocudainc --no-offload-inc"),
    Rule(Role.OFFLOAD_DRIVER, Form.SWITCH, "--offload-new-driver --no-offload-new-driver"),
    Rule(Role.OPTIMISATION, Form.JOINED, "-O"),
    Rule(Role.OPTIONS_FILE, Form.JOINED, "@"),
    Rule(Role.OUTPUT, Form.SEPARATE, "--output -o"),
    Rule(Role.PRE_INCLUDE, Form.SEPARATE, "--include"),
    Rule(Role.PRE_INCLUDE, Form.JOINED_OR_SEPARATE, "-include"),
    Rule(Role.QUOTE_INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-iquote"),
    Rule(Role.RELOCATABLE, Form.SWITCH, "-fgpu-rdc -fcuda-rdc", means="true"),
    Rule(Role.RELOCATABLE, Form.SWITCH, "-fno-gpu-rdc -fno-cuda-rdc", means="false"),
    Rule(Role.STANDARD, Form.SEPARATE, "--std -std"),
    Rule(Role.SYSTEM_INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-isystem"),
    Rule(
        Role.TOOLCHAIN,
        Form.JOINED,
        "--rocm-path --hip-path --hip-version --rocm-device-lib-path --hip-device-lib-path --cuda-path= --ptxas-path "
        "--target= --gcc-toolchain --gcc-install-dir",
    ),
    Rule(Role.TOOLCHAIN, Form.SEPARATE, "--sysroot -target -resource-dir"),
    Rule(Role.TOOLCHAIN, Form.JOINED_OR_SEPARATE, "-B"),
    Rule(Role.TOOLCHAIN, Form.SWITCH, "-nogpulib -nocudalib --no-offloadlib"),
    Rule(Role.UNDEFINE, Form.SEPARATE, "--undefine-macro"),
    Rule(Role.UNDEFINE, Form.JOINED_OR_SEPARATE, "-U"),
    # The value of each of these is an option for another tool, or for one side of the compile.
    Rule(Role.OTHER, Form.OPEN_NAME, "-Xarch_ -Xoffload-linker -Xopenmp-target"),
    Rule(
        Role.OTHER,
        Form.SEPARATE,
        "-Xanalyzer -Xassembler -Xclang -Xclangas -Xcuda-fatbinary -Xcuda-ptxas -Xlinker -Xpreprocessor -mllvm -mmlir",
    ),
    Rule(
        Role.OTHER,
        Form.JOINED_OR_SEPARATE,
        "-F -L -l -MJ -cxx-isystem -idirafter -iframework -iframeworkwithsysroot -imacros -iprefix "
        "-isysroot -isystem-after -ivfsoverlay -iwithprefix -iwithprefixbefore -iwithsysroot -stdlib++-isystem",
    ),
    Rule(
        Role.OTHER,
        Form.SEPARATE,
        "--analyzer-output --config --param -G -T -b -ccc-gcc-name -ccc-install-dir -darwin-target-variant "
        "-darwin-target-variant-triple -dependency-dot -dependency-file -dsym-dir -dumpdir "
        "-fexperimental-openacc-macro-override -fmodules-user-build-path -gen-cdb-fragment-path -hlsl-entry "
        "-iapinotes-modules -include-pch -meabi -module-dependency-dir -mthread-model -serialize-diagnostics -u "
        "-vfsoverlay -working-directory -z",
    ),
)


def usual_syntax(platform: "Platform") -> Syntax:
    """The syntax of a platform's options where they must be read before its compiler is known."""
    match platform:
        case "cuda":
            return NVCC
        case "hip":
            return CLANG
