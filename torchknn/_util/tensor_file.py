"""Saved models and indexes: one safetensors file, with a JSON header, a format version and a checksum."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .atomic import replacing
from .errors import InputError, InputTypeError
from .threads import parallel_for

FORMAT_VERSION = 2

Header = dict[str, Any]
Tensors = dict[str, Tensor]

_BLOCK_BYTES = 1 << 22
"""Part of the format: each block of a tensor has a CRC-32 of its own, so that threads can share the work."""


def is_tensor_file(path: str | os.PathLike[str]) -> bool:
    """Whether `path` starts as a safetensors file does: a 64-bit header length, then a JSON object."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(9)
    return start[4:] == b"\0\0\0\0{"


def write(path: str | os.PathLike[str], header: Header, tensors: Mapping[str, Tensor]) -> None:
    """Write a file whole or not at all. The header must be what JSON can hold; it gains the `version`."""
    text = as_json(header | {"version": FORMAT_VERSION})
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    entries = {"torchknn": text, "checksum": _checksum(text, stored)}
    with replacing(path) as draft:
        mode = draft.stat().st_mode
        try:
            safetensors.torch.save_file(stored, draft, entries)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        draft.chmod(mode)  # safetensors makes a new, private file


def read(path: str | os.PathLike[str]) -> tuple[Header, Tensors]:
    """The header and the tensors, on the CPU, of an undamaged file of this format version or an older one."""
    with open(path, "rb"):  # the usual errors for a missing or unreadable file
        if not is_tensor_file(path):
            raise InputError(f"{path} is not a torchknn model: it is not a safetensors file")
    try:
        # Read, and not mapped, as the file may be overwritten while its tensors are in use.
        with (
            safetensors.safe_open(os.fspath(path), "pt", backend="pread") as file,
            torch.inference_mode(False),
        ):
            entries = file.metadata() or {}
            header = _header(path, entries)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    has_none = header["version"] == 1 and "checksum" not in entries
    if not has_none and entries.get("checksum") != _checksum(entries["torchknn"], tensors):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    return header, tensors


def check_version(name: object, version: int) -> None:
    """Refuse a saved state, which `name` holds, of a later format than this code knows."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has the newer format version {version}, and this torchknn reads up to "
            f"{FORMAT_VERSION}; upgrade torchknn"
        )


def as_json(header: Header) -> str:
    """A header as text. NumPy's numbers count as Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.number | np.bool_):
            return value.item()
        raise InputTypeError(f"metadata and column names must hold only what JSON can; got {value!r}")

    return json.dumps(header, default=plain)


def _header(path: str | os.PathLike[str], entries: dict[str, str]) -> Header:
    if entries.keys().isdisjoint({"torchknn", "checksum"}):
        raise InputError(f"{path} is a safetensors file, but not a torchknn model")
    try:
        header = json.loads(entries["torchknn"])
        version = int(header["version"])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged: its header cannot be read") from None
    check_version(path, version)
    return header


def _checksum(text: str, tensors: Tensors) -> str:
    """The CRC-32 of the header, each tensor's name, dtype and shape, and the CRC-32s of their blocks."""
    layout = []
    blocks: list[memoryview] = []
    for name, tensor in sorted(tensors.items()):
        layout.append([name, str(tensor.dtype), list(tensor.shape)])
        content = tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
        blocks += [content[start : start + _BLOCK_BYTES] for start in range(0, len(content), _BLOCK_BYTES)]
    sums = [0] * len(blocks)

    def add_up(start: int, stop: int) -> None:
        sums[start:stop] = map(zlib.crc32, blocks[start:stop])

    parallel_for(add_up, len(blocks), 8)
    return f"{zlib.crc32(json.dumps([text, layout, sums]).encode()):08x}"
