import numpy as np

from modsieve.models.cuda_graphs import TOKENS_PER_SEQUENCE_SLOT, pad_cu_seqlens
from modsieve.models.packed_batch import pack_arrays, unpack_arrays
from modsieve.pipeline.ragged_array import compute_offsets


def test_padding_gives_bucket_shape():
    generator = np.random.default_rng(0)
    fit_count = 0
    for _ in range(300):
        cu_seqlens = compute_offsets(generator.integers(1, 40, generator.integers(1, 20)))
        padded = pad_cu_seqlens(cu_seqlens, 256, 40)
        if padded is not None:
            fit_count += 1
            assert padded[: len(cu_seqlens)].tolist() == cu_seqlens.tolist()
            assert len(padded) - 1 == 256 // TOKENS_PER_SEQUENCE_SLOT
            assert padded[-1] == 256
            assert 1 <= np.diff(padded).min() <= np.diff(padded).max() <= 40
    assert 0 < fit_count < 300


def test_packed_arrays_round_trip():
    values = np.arange(15).reshape(3, 5)
    arrays = [values % 2 == 0, values.T, values.astype(np.int32), values.astype(np.float32)]
    for tensor, array in zip(unpack_arrays(pack_arrays(arrays), arrays), arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
