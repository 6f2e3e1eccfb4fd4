"""The file format that models and indexes share."""

import pytest
import torch

from torchknn._util import tensor_file

TENSORS = {
    "rows": torch.arange(6, dtype=torch.bfloat16).view(3, 2),
    "none": torch.zeros(0, 2),
    "codes": torch.tensor([1, -1], dtype=torch.int8),
    "count": torch.tensor(7),
}


def test_a_file_comes_back_as_it_was_written(tmp_path):
    tensor_file.write(tmp_path / "file", {"note": "pêche"}, TENSORS)
    header, tensors = tensor_file.read(tmp_path / "file")
    assert header == {"note": "pêche", "version": 2}
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)


def test_no_changed_byte_goes_unnoticed(tmp_path):
    path = tmp_path / "file"
    tensor_file.write(path, {"k": 5}, TENSORS)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 3]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not a torchknn model"):
            tensor_file.read(path)


def test_damage_is_found_in_the_last_block_of_a_large_tensor(tmp_path):
    path = tmp_path / "file"
    tensor_file.write(path, {}, {"rows": torch.zeros(9 << 20)})
    with path.open("rb+") as file:
        file.seek(-1, 2)
        file.write(b"\1")
    with pytest.raises(ValueError, match="does not match its checksum"):
        tensor_file.read(path)
