"""What the service refuses. Each limit is set well above real use."""

MAX_MODEL_BYTES = 2 << 30  # the most that protobuf can parse
MAX_BLOB_BYTES = 64 << 30
MAX_JSON_BYTES = 16 << 20
MAX_PROBLEM_BYTES = 64 << 20
MAX_JSON_VALUES = 500_000
MAX_PROBLEM_VALUES = 5_000_000
MAX_SOLVE_SECONDS = 600
MAX_NODES = 100_000
MAX_TENSOR_BYTES = 32 << 30
MAX_GRAPH_DEPTH = 16  # bodies within bodies
MAX_OUTLINE_BYTES = 128 << 20  # of a model, less its weights
MAX_LOOKUP_KEYS = 10_000
MAX_LOOKUP_REGIONS = 1000
MAX_QUEUED_JOBS = 1000
DEFAULT_REQUESTS_PER_MINUTE = 60_000
