"""Upper limits on input. Each is far above normal use, and docs/files.md lists them."""

MAX_ACTIONS = 10_000  # text queries in a search, or classes in training
MAX_ACTION_CHARACTERS = 1000
MAX_ARRAY_BYTES = 4 * 10**9  # of a feature file or a checkpoint, uncompressed
MAX_DURATION_SECONDS = 30 * 24 * 3600  # only corrupt timestamps reach this
MAX_DIRECTORY_DEPTH = 100
MAX_FRAME_SIDE_PX = 8192  # of a square frame; other aspect ratios may have the same pixel count
MAX_FEATURE_DIM = 32_768
MAX_TEXT_BYTES = 10**9
