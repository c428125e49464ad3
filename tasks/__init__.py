"""The built-in catalogue: a folder for each task, with its starter and example solutions."""
