"""The JSON data of the episode viewer, which the report and the console share."""
