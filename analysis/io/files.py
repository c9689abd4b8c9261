"""Reads any log as an Arrow table: detects the file format, and reads Parquet and NumPy files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from analysis.io.columns import ColumnResolver
from analysis.io.message_cells import check_batch_axis
from analysis.io.python_values import convert_to_table, get_columns
from analysis.io.text_files import NoteCallback, read_text_table
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.log_schema import OPTIONAL_FIELDS, PIXELS_FIELD
from bitspeak_core.run_directory.observations import LAYOUTS_METADATA_KEY

MAX_ROWS = 10**8
MAX_TEXT_BYTES = 2**33
FORMAT_DETECTION_BYTES = 256
READ_CHUNK_BYTES = 2**26
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
PARQUET_MAGIC = b"PAR1"
NUMPY_MAGIC = b"\x93NUMPY"
PICKLE_MAGIC = b"\x80"
TORCH_ARCHIVE_MEMBER = b"data.pkl"
ZIP_MAGIC = b"PK\x03\x04"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
GZIP_MAGIC = b"\x1f\x8b"
PICKLE_ERROR = """\
it is a pickle, and loading one runs its code, so bitspeak never does.
If it is an EGG interaction that you saved, this script converts it to a log:

    import json, torch
    saved = torch.load({path!r}, weights_only=False)
    with open("log.jsonl", "w") as file:
        for message, observation in zip(saved.message.tolist(), saved.sender_input.tolist()):
            print(json.dumps({{"message": message, "observation": observation}}), file=file)

If each message is a single symbol, as in SymbolGameGS, 0 is not an end symbol: leave out --eos.
Then run: bitspeak analyze log.jsonl --eos 0"""


def read_table(path: Path, columns: ColumnResolver, add_note: NoteCallback) -> pa.Table:
    """Read a Parquet file or directory, a NumPy file, or CSV, TSV or JSON text, maybe gzipped."""
    if path.is_dir():
        return read_parquet(path, columns)
    suffix = path.suffix.lower()
    with pa.input_stream(path, compression="detect") as stream:
        data = bytearray(stream.read(FORMAT_DETECTION_BYTES))
        if data.startswith(PARQUET_MAGIC) or suffix in PARQUET_SUFFIXES:
            return read_parquet(path, columns)
        if data.startswith(NUMPY_MAGIC) or suffix == ".npz":
            return _read_numpy(path, columns)
        if data.startswith(PICKLE_MAGIC) or TORCH_ARCHIVE_MEMBER in data:
            raise BadInput(PICKLE_ERROR.format(path=str(path)))
        if data.startswith((ZIP_MAGIC, XLS_MAGIC)):
            raise BadInput("it is a workbook or an archive. Save it as CSV, or unpack it")
        if data.startswith(GZIP_MAGIC):
            raise BadInput("it is compressed. Give it a name that ends in .gz")
        while max(len(data), path.stat().st_size) <= MAX_TEXT_BYTES:
            chunk = stream.read(READ_CHUNK_BYTES)
            if not chunk:
                return read_text_table(data, columns, add_note)
            data += chunk
    raise BadInput(f"text is limited to {MAX_TEXT_BYTES >> 30} GiB. Save it as Parquet")


def _read_numpy(path: Path, columns: ColumnResolver) -> pa.Table:
    """Read a plain array as messages, or the fields of a structured array or .npz as columns."""
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = get_columns(loaded) or {"message": loaded}
        if not isinstance(loaded, np.ndarray):
            loaded.close()
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"it is not a complete NumPy file of numbers or text: {error}") from None
    if len(arrays) == 1:
        name, array = next(iter(arrays.items()))
        if not columns.may_have_role(name):  # np.savez calls an unnamed array arr_0
            arrays = {"message": array}
    message_name = columns.resolve_roles(list(arrays))["message"][0]
    check_batch_axis(arrays[message_name])
    used_arrays = {name: array for name, array in arrays.items() if columns.may_have_role(name)}
    return convert_to_table(used_arrays, "arrays")


def read_parquet(path: Path, columns: ColumnResolver, row_filter: Any = None) -> pa.Table:
    """Read the columns that may have a role, and the optional columns of a bitspeak log.

    Args:
        path: a Parquet file, or a directory of them.
        columns: decides which columns have a role.
        row_filter: an Arrow expression that selects rows, or None for all.
    """
    dataset = open_parquet_dataset(path)
    row_count = dataset.count_rows(filter=row_filter)
    if row_count > MAX_ROWS:
        raise BadInput(f"it has {row_count:,} rows, and the limit is {MAX_ROWS:,}")
    # Validates the header, and records the unused columns before they are dropped.
    columns.resolve_roles(dataset.schema.empty_table().flatten().column_names)
    has_layouts = LAYOUTS_METADATA_KEY in (dataset.schema.metadata or {})
    optional_names = [
        field.name for field in OPTIONAL_FIELDS if field != PIXELS_FIELD or has_layouts
    ]
    names = [
        name
        for name in dataset.schema.names
        if columns.may_have_role(name) or name in optional_names
    ]
    return dataset.to_table(columns=names, filter=row_filter)


def open_parquet_dataset(path: Path) -> Any:
    """Return a Parquet file, or a directory of them with Hive partitions, as an Arrow dataset."""
    files = list(_find_parquet_files(path)) if path.is_dir() else [path]
    if not files:
        raise BadInput(
            "it is not a run directory, and has no Parquet files, "
            "either directly or in partition directories such as team=a"
        )
    # Files may differ in their columns, and a run's first file lacks the metadata.
    file_schemas = [pq.read_schema(file) for file in files]
    unified_schema = pa.unify_schemas(
        list(map(_decode_dictionaries, file_schemas)), promote_options="permissive"
    )
    metadata: dict[bytes, bytes] = {}
    for file_schema in file_schemas:
        metadata.update(file_schema.metadata or {})

    partition_names = [name for file in files for name in file.relative_to(path).parts[:-1]]
    partition_keys = dict.fromkeys(name.partition("=")[0] for name in partition_names)
    partition_schema = pa.schema(
        [(key, pa.string()) for key in partition_keys if key not in unified_schema.names]
    )

    # Most text columns have few distinct values, so dictionary encoding saves memory.
    text_names = [
        field.name for field in unified_schema if field.type in (pa.string(), pa.large_string())
    ]
    dictionary_type = pa.dictionary(pa.int32(), pa.string())
    fields = [
        field.with_type(dictionary_type) if field.name in text_names else field
        for field in unified_schema
    ]
    return ds.dataset(
        files,
        schema=pa.schema([*fields, *partition_schema], metadata),
        format=ds.ParquetFileFormat(read_options={"dictionary_columns": text_names}),
        partitioning=ds.partitioning(partition_schema, flavor="hive"),
        partition_base_dir=str(path),
    )


def _find_parquet_files(directory: Path) -> Iterator[Path]:
    # Only `key=value` subdirectories belong to the table. Others, as in a run, are other logs.
    for path in sorted(directory.iterdir()):
        if path.is_dir() and "=" in path.name:
            yield from _find_parquet_files(path)
        elif path.suffix.lower() in PARQUET_SUFFIXES and not path.name.startswith((".", "_")):
            yield path


def _decode_dictionaries(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    )
