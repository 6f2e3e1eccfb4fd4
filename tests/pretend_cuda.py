"""A stand-in for a GPU, for `pytest --pretend-cuda`: CPU tensors that say they are on cuda:0.

It runs the code that only other devices reach, and raises where CUDA would for mixed devices or
`.numpy()`. All arithmetic is the CPU's, and Triton's kernels are replaced by their twins in torch,
so it shows nothing about a real card's results or speed.
"""

import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchknn._engines.tensor.triton import trust

sys.path.append(str(Path(__file__).parents[1]))  # last, so as not to hide the install
from benchmarks import cuda_twins as twins

GPU = torch.device("cuda", 0)
PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}


def on_gpu(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "pretends")


def marked(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, torch.Tensor):
            leaf.untyped_storage().pretends = True
    return result


def moved(tensor, device=None, dtype=None, copy=False):
    to_gpu = on_gpu(tensor) if device is None else device.type == "cuda"
    result = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != on_gpu(tensor))
    return marked(result) if to_gpu else result


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        gpu = any(map(on_gpu, tensors))
        if name == "__get__":
            asked = function.__self__.__name__
            return PROPERTIES[asked] if gpu and asked in PROPERTIES else function(*args)
        if name in ("cpu", "cuda"):
            return moved(args[0], torch.device(name))
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            return moved(
                args[0],
                GPU if isinstance(args[-1], torch.Tensor) and on_gpu(args[-1]) else device,
                dtype,
                copy,
            )
        if gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("a CUDA tensor cannot become a NumPy array")
        if name != "device" and kwargs.get("device") is not None:
            device, kwargs["device"] = torch.device(kwargs["device"]), "cpu"
            made = function(*args, **kwargs)
            if device.type == "cuda" and name not in ("as_tensor", "asarray"):  # which may share memory
                return marked(made)
            return moved(made, device)
        if name in ("copy_", "__setitem__") or (name == "__getitem__" and on_gpu(args[0])):
            gpu = on_gpu(args[0])  # these take their other tensors from either device
        elif gpu and any(tensor.ndim and not on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on cuda:0 and on the CPU")
        if gpu and name == "sqrt":  # CUDA's is correctly rounded, and that of torch's CPU build is not
            return marked(torch.as_tensor(np.sqrt(args[0].numpy())))
        if dtype := kwargs.pop("out_dtype", None):
            args = [tensor.to(dtype) for tensor in args]
        result = function(*args, **kwargs)
        return marked(result) if gpu else result


class Stream:
    def record_event(self):
        return None


def run_pretending(thread, run=threading.Thread.run):
    with PretendCuda():  # a mode holds only in the thread that enters it
        run(thread)


def install(monkeypatch):
    """Make `torch.cuda` report one card, and return the mode that stands in for it."""
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (9, 0),
        "mem_get_info": (1 << 30, 1 << 30),
        "get_per_process_memory_fraction": 1.0,
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_bf16_supported": True,
        "device": nullcontext(),
        "current_stream": Stream(),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(trust, "_present", lambda device: False)  # only `engine="triton"` uses the kernels
    monkeypatch.setattr(trust, "launch", lambda kernel, programs, device, **given: twins.run(kernel, given))
    monkeypatch.setattr(trust.TRITON, "prove", lambda *_: None)
    monkeypatch.setattr(threading.Thread, "run", run_pretending)
    return PretendCuda()
