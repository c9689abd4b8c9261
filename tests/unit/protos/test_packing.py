import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from protos import packing


def test_pack_bits_is_big_endian_with_zero_padding():
    message = np.array([[1, 0, 0, 0, 0, 0, 0, 1, 1, 1]], np.uint8)
    assert packing.pack_bits(message) == bytes([0b10000001, 0b11000000])


@given(arrays(bool, st.tuples(st.integers(0, 5), st.integers(1, 256))))
def test_pack_bits_round_trips(messages):
    row_count, bit_count = messages.shape
    data = packing.pack_bits(messages)
    assert len(data) == row_count * math.ceil(bit_count / 8)
    np.testing.assert_array_equal(packing.unpack_bits(data, bit_count, "test", row_count), messages)


@pytest.mark.parametrize(
    ("unpack", "message"),
    [
        (lambda: packing.unpack_bits(b"\x01", 7, "x"), "padding"),
        (lambda: packing.unpack_bits(b"abc", 16, "x"), "3 bytes"),
        (lambda: packing.unpack_bits(b"abc", 8, "x", row_count=2), "expected 2 rows"),
        (lambda: packing.unpack_floats(packing.pack_floats(np.array([np.nan])), 1, "x"), "NaN"),
        (
            lambda: packing.unpack_actions(packing.pack_actions(np.array([-1])), 5, "x", 1),
            "from 0 to 4, got -1",
        ),
        (
            lambda: packing.unpack_actions(packing.pack_actions(np.array([5])), 5, "x", 1),
            "from 0 to 4, got 5",
        ),
    ],
)
def test_unpack_malformed_data_error_names_the_cause(unpack, message):
    with pytest.raises(packing.MalformedDataError, match=message):
        unpack()


@pytest.mark.parametrize("size", [0, 1, packing.CHUNK_BYTES, 2 * packing.CHUNK_BYTES + 1])
def test_chunk_assembler_restores_split_data(size):
    data = np.random.default_rng(0).bytes(size)
    assembler = packing.ChunkAssembler()
    *partial_results, last = [
        assembler.add_chunk(chunk) for chunk in packing.split_into_chunks(data)
    ]
    assert last == data
    assert partial_results == [None] * max((size - 1) // packing.CHUNK_BYTES, 0)


@given(st.integers(0, 3), st.integers(0, 3), st.integers(1, 5))
def test_pack_observations_round_trips(row_count, vector_size, pixel_count):
    rng = np.random.default_rng(0)
    vectors = rng.random((row_count, vector_size), "f4")
    pixels = rng.integers(256, size=(row_count, pixel_count), dtype="u1")
    data = packing.pack_observations(vectors, pixels)
    assert len(data) == row_count * (4 * vector_size + pixel_count)
    unpacked_vectors, unpacked_pixels = packing.unpack_observations(
        data, vector_size, pixel_count, "x"
    )
    np.testing.assert_array_equal(unpacked_vectors, vectors)
    np.testing.assert_array_equal(unpacked_pixels, pixels)
