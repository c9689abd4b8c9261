"""The schema of the message log, and the Arrow IPC encoding in which its rows are sent."""

import pyarrow as pa

from bitspeak_core.errors import BitspeakError

# The values of the column `play`: the greedy pair, the ε-greedy pair, or the ε-greedy critic.
PLAY_MODES = ("greedy", "exploring", "critic")
GREEDY, EXPLORING, CRITIC = range(len(PLAY_MODES))
MESSAGE_LOG_SCHEMA = pa.schema(
    [
        ("tick", pa.int64()),
        ("episode", pa.int64()),
        ("episode_seed", pa.int64()),
        ("step", pa.int64()),
        ("team", pa.string()),
        ("agent", pa.string()),
        ("observation", pa.list_(pa.float32())),
        ("sent", pa.string()),
        ("received", pa.string()),
        ("action", pa.int64()),
        ("explored", pa.bool_()),
        ("reward", pa.float64()),
        ("terminated", pa.bool_()),
        ("truncated", pa.bool_()),
        ("faults", pa.string()),
        ("play", pa.string()),
    ]
)
# Present if observations have images.
PIXELS_FIELD = pa.field("pixels", pa.list_(pa.uint8()))
# Present if teammates communicate: the senders to this agent, and the message received from each.
CONVERSATION_FIELDS = [pa.field(name, pa.list_(pa.string())) for name in ("speakers", "heard")]
# Present in a population: the indices of the episode's Observer and Explorer.
MEMBER_INDEX_FIELDS = [pa.field(name, pa.int64()) for name in ("observer", "explorer")]
OPTIONAL_FIELDS = [PIXELS_FIELD, *CONVERSATION_FIELDS, *MEMBER_INDEX_FIELDS]


def get_non_observation_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the small columns: all but the vector observation and the pixels."""
    return [name for name in schema.names if name not in ("observation", PIXELS_FIELD.name)]


def pack_rows(rows: pa.Table) -> bytes:
    """Return `rows` as an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def unpack_rows(data: bytes, check_schema: bool = True) -> pa.Table:
    """Return the table in an Arrow IPC stream.

    With `check_schema`, raise BitspeakError unless it has the columns of the message log.
    """
    reader = pa.ipc.open_stream(data)
    if check_schema:
        required_fields = [field for field in reader.schema if field not in OPTIONAL_FIELDS]
        if required_fields != list(MESSAGE_LOG_SCHEMA):
            raise BitspeakError(
                "the environment server sent rows that do not match the message log's schema, "
                f"with the columns {', '.join(reader.schema.names)}"
            )
    return reader.read_all()
