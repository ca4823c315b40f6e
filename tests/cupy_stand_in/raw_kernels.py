"""``cupy.RawKernel``: NVRTC compiles the source for real GPUs, and the C++ compiler for this CPU, where it runs.

With ``STAND_IN_SANITIZE=1``, and the address sanitizer preloaded, every access is checked, and so is its alignment.
"""

import atexit
import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.cupy_stand_in.machine import machine

ARCHITECTURES = ("sm_80", "sm_90")
_HERE = Path(__file__).parent
_SANITIZERS = "-fsanitize=address,alignment,signed-integer-overflow -fno-sanitize-recover --param=asan-stack=0"
_PTX = {"cvt.f32.f16": "y = bits<_Float16>(x);", "cvt.rn.f16.f32": "y = bits<u16>((_Float16)x);"}
_one_grid = threading.Lock()


def _through_nvrtc(source, options, result):
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["--std=c++17", "-ftz=true", *options])  # CuPy adds the first two
        return getattr(nvrtc, f"get{result}")(program)
    except nvrtc.NVRTCError:
        raise AssertionError(f"{nvrtc.getProgramLog(program)}\n{source}") from None
    finally:
        nvrtc.destroyProgram(program)


def optimized_ptx(kernel):
    return _through_nvrtc(kernel.code, ["-arch=compute_80", *kernel.options], "PTX").decode()


@functools.cache
def _folder():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), True)
    return Path(folder)


def _shared_library(source, flags, mode=ctypes.DEFAULT_MODE):
    descriptor, path = tempfile.mkstemp(".so", dir=_folder())
    os.close(descriptor)
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-x", "c++", "-", "-o", path, *flags]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert not done.returncode, f"{done.stderr}\n{source}"
    return ctypes.CDLL(path, mode)


@functools.cache
def _grid():
    run = _shared_library(
        (_HERE / "grid.cpp").read_text(), ["-O1", "-fcf-protection=none"], ctypes.RTLD_GLOBAL
    ).run_grid
    run.argtypes, run.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint), ctypes.c_bool
    return run


class RawKernel:
    def __init__(self, code, name, options=()):
        is_sanitized = bool(os.environ.get("STAND_IN_SANITIZE"))
        for architecture in () if is_sanitized else ARCHITECTURES:
            assert _through_nvrtc(code, [f"-arch={architecture}", "--minimal", "-Ofc=max", *options], "CUBIN")
        self.code, self.options, self._run = code, options, _grid()
        code = re.sub(r'asm\("([\w.]+) .*?\);', lambda found: _PTX[found[1]], code)
        code += f'\nextern "C" void enter(const Words* a) {{ {name}(*a); }}\nextern const int size = sizeof(Words);'
        flags = _SANITIZERS.split() if is_sanitized else ["-nostdlib", "-lgcc"]
        flags += ["-ffp-contract=off", "-fno-exceptions", "-include", str(_HERE / "shim.h")]
        self._library = _shared_library(code, flags)

    def __call__(self, grid, block, args):
        ((blocks,), (words,)) = grid, args
        assert block == (256,) and 0 < blocks < 2**31
        assert type(words) is np.ndarray and words.size == 1, "only then does CuPy pass it by value"
        assert words.nbytes == ctypes.c_int.in_dll(self._library, "size").value <= 4096
        machine.catch_up()
        machine.launches.append(self)
        with _one_grid:
            assert self._run(self._library.enter, words.ctypes.data, blocks), f"threads diverge in\n{self.code}"
