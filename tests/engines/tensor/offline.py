"""Compile the launches of real searches for a card that is not there, and print what each binary is like.

It runs in a process of its own, without the interpreter: `python offline.py CAPABILITY [SEARCH ...]`.
Triton's own launcher does the compiling, so the binaries get the very hints of a real launch.
"""

import json
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

sys.path.append(str(Path(__file__).parents[3]))
import torchknn
from benchmarks import cuda_twins
from benchmarks.cuda_counter import counting
from torchknn._engines.tensor.triton import trust

SEARCHES = {
    "resident": ((70_000, 128), 40, torch.float32, {}),
    "streamed": ((6_000, 768), 40, torch.float32, {"metric": "cosine"}),
    "p=1": ((6_000, 784), 40, torch.float32, {"p": 1}),
    "clouds": ((2, 1024, 3), 1024, torch.float32, {"k": 20}),
    "one-query": ((70_000, 128), 1, torch.float16, {}),
    "dot": ((5_000, 50), 40, torch.bfloat16, {"metric": "dot", "k": 50}),
    "float64": ((5_000, 200), 40, torch.float64, {}),
    "p=3": ((5_000, 30), 40, torch.uint8, {"p": 3}),
    "p=0.5": ((5_000, 30), 40, torch.float64, {"p": 0.5}),
    "p=inf": ((5_000, 30), 3, torch.int8, {"p": float("inf")}),
}


class Driver:
    """As much of a CUDA driver as a launch needs up to the point of loading its binary."""

    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = self.get_current_stream = lambda *_: 0


def binary_tool(built, option):
    tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(built.asm["cubin"])
        return subprocess.run([tool, option, file.name], capture_output=True, text=True, check=True).stdout


def described(built):
    sizes = {name: int(size) for name, size in re.findall(r"(\w+):(\d+)", binary_tool(built, "-res-usage"))}
    ptx = built.asm["ptx"]
    return {
        "registers": sizes["REG"],
        "spilled": sizes["STACK"] + sizes["LOCAL"],
        "shared": built.metadata.shared,
        "tensor cores": "mma" in ptx,
        "approximate float64": bool(re.search(r"\.approx(\.ftz)?\.f64", ptx)),
        # The assembler may fuse a product and a sum that name no rounding.
        "fused float64": bool(re.search(r"\b(fma\.rn|mad|mad\.rn|mul|add|sub)\.f64", ptx)),
    }


def compiled(capability, names):
    triton.runtime.driver.set_active(Driver(capability))
    for search in names:
        (shape, count, dtype, options), launches = SEARCHES[search], {}
        rows = (torch.randn(shape, generator=torch.Generator().manual_seed(0)).abs() * 20).to(dtype)

        def launch(kernel, programs, device, launches=launches, **arguments):
            launches.setdefault(kernel, arguments)
            cuda_twins.run(kernel, arguments)

        with counting() as (_, patch):
            patch.setattr(torch.cuda, "get_device_capability", lambda _: divmod(capability, 10))
            patch.setattr(trust, "launch", launch)
            on_card = rows.cuda()
            torchknn.knn(on_card[..., :count, :], on_card, **{"k": 10} | options, engine="triton")
        for kernel, arguments in launches.items():
            module, name = kernel.split(".")
            function = getattr(import_module(f"{trust.__package__}.{module}"), name)
            yield search, name, function.warmup(grid=(1,), **arguments)


if __name__ == "__main__":
    for search, kernel, built in compiled(int(sys.argv[1]), sys.argv[2:] or SEARCHES):
        print(json.dumps({"search": search, "kernel": kernel} | described(built)), flush=True)
