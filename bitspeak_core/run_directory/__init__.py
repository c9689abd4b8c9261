"""The files of a run directory: their layout, their formats, and how to write them safely."""
