"""Functions that write a message or an observation in each documented cell format."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch

VOCABULARY_SIZE = 12
WORDS = [f"w{letter}" for letter in "abcdefghijkl"]
LABELS = ["dark blue", "green", "red"]


def pad_message(message, value):
    return message + [value] * (4 - len(message))


def encode_one_hot(symbols, size=VOCABULARY_SIZE):
    return np.eye(size)[symbols].tolist()


SYMBOL_FORMATS = {
    "list": list,
    "floats": lambda message: list(map(float, message)),
    "printed list": str,
    "spaced": lambda message: " ".join(map(str, message)),
    "printed tensor": lambda message: repr(torch.tensor(message)),
    "printed array": lambda message: str(np.array(message)),
    "padded": lambda message: pad_message(message, -1),
    "one-hot": encode_one_hot,
    "padded one-hot": lambda message: pad_message(encode_one_hot(message), [0.0] * VOCABULARY_SIZE),
    "probabilities": lambda message: (0.4 * np.array(encode_one_hot(message)) + 0.05).tolist(),
}
WORD_FORMATS = {
    "letters": lambda message: "".join("abcdefghijkl"[symbol] for symbol in message),
    "words": lambda message: [WORDS[symbol] for symbol in message],
}
BIT_FORMATS = {
    "list": list,
    "string": lambda message: "".join(map(str, message)),
    "spaced": SYMBOL_FORMATS["spaced"],
    "signs": lambda message: [2 * bit - 1 for bit in message],
    "booleans": lambda message: list(map(bool, message)),
    "one-hot": lambda message: encode_one_hot(message, 2),
}
SINGLE_SYMBOL_FORMATS = {
    "integer": lambda message: message[0],
    "list": list,
    "one-hot": lambda message: encode_one_hot(message)[0],
    "nested one-hot": encode_one_hot,
}
NUMERIC_OBSERVATION_FORMATS = {
    "list": list,
    "printed list": str,
    "printed tensor": lambda item: repr(torch.tensor(item)),
    "spaced": SYMBOL_FORMATS["spaced"],
    "one-hot": lambda item: np.eye(3)[item].ravel().tolist(),
}
OBSERVATION_FORMATS = NUMERIC_OBSERVATION_FORMATS | {
    "matrix": lambda item: [item],
    "boolean one-hot": lambda item: np.eye(3, dtype=bool)[item].ravel().tolist(),
    "words": lambda item: [LABELS[value] for value in item],
    "object": lambda item: {"colour": LABELS[item[0]], "size": item[1]},
}
CONTAINERS = {
    "list": list,
    "pandas": pd.Series,
    "polars": pl.Series,
    "arrow": pa.array,
    "numpy": lambda cells: pd.Series(cells).to_numpy(),
}
