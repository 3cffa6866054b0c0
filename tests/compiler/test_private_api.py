"""PyTorch's private names may move, and the compile cache may be damaged. Neither ends a run."""

import ast
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from agreement import Learning, assert_same_changes
from helpers import apart, checked, cli, hide, outcome, probe, small, train

import longrein
from longrein.compiler import kernels
from longrein.store.directory import RunDirectory

SOURCE = Path(longrein.__file__).parent
PLAIN = [*small("sac"), *probe("Noise", action="continuous"), "exploration=noisy_net"]


def test_only_the_compiler_names_anything_private_of_pytorch():
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)|torch\.fx\.experimental|\._(parameters|modules|buffers)\.")
    texts = {path.relative_to(SOURCE): ast.unparse(ast.parse(path.read_text())) for path in SOURCE.rglob("*.py")}
    assert {path.parts[0] for path, text in texts.items() if private.search(text)} == {"compiler"}
    assert not [path for path, text in texts.items() if "unittest" in text]


@pytest.fixture(scope="module")
def with_private_kernels():
    return Learning(checked(PLAIN))


@pytest.mark.parametrize("name", ["_fused_adamw_", "_foreach_lerp_", "_foreach_copy_", "_C._nn.flatten_dense_tensors"])
@pytest.mark.parametrize("fate", ["gone", "does nothing"])
def test_without_a_private_kernel_a_run_says_so_and_learns_the_same(name, fate, with_private_kernels, monkeypatch):
    kernels._notify.cache_clear()
    if fate == "gone":
        monkeypatch.delattr(f"torch.{name}")
    else:
        monkeypatch.setattr(f"torch.{name}", lambda *arguments, **options: None)
    assert cli("train", *PLAIN, "hydra.run.dir=run").err.count("Using its public operations") == 1
    assert RunDirectory("run").record()["versions"]["kernels"] == "public"
    assert_same_changes(Learning(checked(PLAIN)), with_private_kernels)


@pytest.mark.parametrize("module", ["torch._inductor.inductor_prims", "torch._inductor.output_code"])
def test_without_a_private_module_a_compiled_run_says_so_and_goes_on(module):
    hidden = functools.partial(hide, module)
    assert apart("train", *PLAIN, "compile=true", "hydra.run.dir=run", log="log", before=hidden) == 0
    assert "Running eagerly" in Path("log").read_text() and "Traceback" not in Path("log").read_text()
    assert outcome(RunDirectory("run")) == outcome(train("eager", *PLAIN))


@pytest.mark.slow
def test_files_that_a_crash_cut_off_in_the_cache_are_built_again(tmp_path):
    code = "import torch; from longrein.compiler.compiled import obstacle; assert not obstacle(torch.device('cpu'))"

    def compile_apart():
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr and "damaged" not in done.stderr, done.stderr

    compile_apart()
    sizes = {path: path.stat().st_size for path in Path("cache").glob("??/*.so")}
    for path, size in sizes.items():
        os.truncate(path, 0 if path.name.endswith(".main.so") else size // 2)
    compile_apart()
    assert sizes and sizes == {path: path.stat().st_size for path in sizes}
