"""Random programs under ``jit`` against eager code, for several processors."""

import os

import numpy as np
import pytest

import ndtensor as xp
from ndtensor._transforms.containers import tree_map
from tests.jit.programs import Program
from tests.jit.support import agree, replays, values

COUNT = int(os.environ.get("JIT_PROGRAMS", "48"))
pytestmark = pytest.mark.jit_tables


def compare(seed):
    program = Program(seed)
    jitted = xp.jit(program)
    for call in range(3):
        ours, theirs = program.arguments(call), program.arguments(call)
        agree((jitted(*ours), ours[0]), (program(*theirs), theirs[0]), 1e-9 if program.dtype is np.float64 else 2e-3)
    assert replays(jitted), jitted.explain()
    return jitted


@pytest.mark.parametrize("seed", range(COUNT))
def test_values_gradients_and_writes(seed, engine):
    compare(seed)


@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_on_a_gpu(seed, gpu):
    program = Program(seed)
    jitted = xp.jit(program)
    for call in range(3):
        theirs = program.arguments(call)
        ours = [x.detach().to(gpu).requires_grad_(x.requires_grad) for x in theirs[:-1]]
        with xp.device(gpu):
            found = tree_map(xp.Tensor.cpu, (jitted(*ours, theirs[-1]), ours[0]))
        agree(found, (program(*theirs), theirs[0]), 1e-9 if program.dtype is np.float64 else 2e-3)
    assert replays(jitted), jitted.explain()


@pytest.mark.parametrize("seed", range(COUNT, COUNT + COUNT // 2))
def test_no_access_leaves_an_array(seed, guard_pages):
    compare(seed)


@pytest.mark.parametrize("seed", range(0, COUNT, 8))
def test_the_number_of_threads_changes_no_bit(seed, native, threads):
    jitted, found = compare(seed), []
    for count in (1, 2, 5):
        threads(count)
        found.append(
            [values(x).tobytes() for x in xp._transforms.containers.leaves(jitted(*Program(seed).arguments(1)))]
        )
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("seed", range(2 * COUNT, 2 * COUNT + COUNT // 4))
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", ""), ("haswell", "+avx2,+fma,+f16c"), ("", "64 bytes")])
def test_other_x86_processors(cpu, features, seed, native, monkeypatch):
    from ndtensor_numpy._native import llvm

    host = llvm.host()
    if not (host.is_x86 and host.has("avx2")):
        pytest.skip("needs AVX2")
    if cpu:
        monkeypatch.setattr(llvm, "host", lambda: llvm.Target(host.triple, cpu, features))
    else:  # the lanes of AVX-512, in whatever instructions this processor has
        monkeypatch.setattr(llvm.Target, "vector_bytes", 64)
    compare(seed)


@pytest.mark.parametrize("seed", range(COUNT // 6))
@pytest.mark.parametrize(
    "target",
    [
        ("aarch64-unknown-linux-gnu", "generic", "+neon"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512bw,+f16c"),
    ],
)
def test_code_compiles_for_processors_that_are_not_here(target, seed, native):
    import llvmlite.binding

    from ndtensor_numpy._native import executable, llvm, machine

    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    target, program = llvm.Target(*target), Program(seed)
    jitted = xp.jit(program)
    jitted(*program.arguments(0))
    ((recording,),) = (entry.recordings for entry in jitted._cache.entries.values())
    sources = {word for word in executable.assembled(recording.program, target).words if isinstance(word, llvm.Source)}
    sources |= {machine.runner(target, 16), machine.server(target), machine.flag_probe(target)}
    module = llvmlite.binding.parse_assembly(llvm.module_text(list(sources)))
    module.verify()
    assert target.machine().emit_object(module)[18] == (62 if target.is_x86 else 183)  # the machine in ELF's header
