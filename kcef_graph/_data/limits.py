"""The sizes of table that the package accepts."""

MIN_ROWS = 5
MAX_COLUMNS = 2_000
MAX_LEVELS = 1_000
MAX_MAGNITUDE = 1e150
MAX_FILE_BYTES = 4 * 2**30
