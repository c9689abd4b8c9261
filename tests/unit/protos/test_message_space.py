import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.evaluation.input_parsing import parse_query_messages
from protos.message_space import MessageSpace
from protos.packing import MalformedDataError

SPACES = st.builds(MessageSpace, st.integers(1, 40), st.integers(2, 1500), st.booleans())


def test_pack_messages_encodes_one_integer_in_fewest_bytes():
    assert MessageSpace(3, 5).pack_messages(np.array([[1, 2, 3], [4, 4, 4]])) == bytes([38, 124])
    assert MessageSpace(4, 16).pack_messages(np.array([[1, 2, 10, 15]])) == b"\x12\xaf"


@given(SPACES, st.integers(0, 5))
def test_messages_round_trip_through_bytes_and_lists(space, row_count):
    messages = np.random.default_rng(row_count).integers(
        space.vocab_size, size=(row_count, space.length)
    )
    messages[:1] = space.vocab_size - 1
    messages = space.zero_after_end(messages)
    data = space.pack_messages(messages)
    assert 256 ** (space.byte_count - 1) < space.vocab_size**space.length <= 256**space.byte_count
    assert len(data) == row_count * space.byte_count
    np.testing.assert_array_equal(space.unpack_messages(data, "test", row_count), messages)
    np.testing.assert_array_equal(parse_query_messages(space.to_lists(messages), space), messages)


@pytest.mark.parametrize(
    ("space", "byte"), [(MessageSpace(3, 5), 125), (MessageSpace(2, 3, variable_length=True), 1)]
)
def test_unpack_messages_invalid_encoding_is_rejected(space, byte):
    with pytest.raises(MalformedDataError, match="not a valid message"):
        space.unpack_messages(bytes([byte]), "test")


def test_variable_length_space_counts_and_formats_without_end_symbol():
    space = MessageSpace(2, 3, variable_length=True)
    assert space.message_count == 1 + 2 + 4
    assert str(space) == "up to 2 symbols of 3"
    assert space.format_messages(np.array([[0, 0], [2, 0], [1, 2]])) == ["[]", "[2]", "[1, 2]"]
