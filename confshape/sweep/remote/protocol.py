"""The protocol between a job and its submitter. Both run the same code, as each job carries the package."""

import hashlib
from pathlib import PurePosixPath

# In a job's working directory.
REQUEST_FILE = "request.json"
DATA_DIRECTORY = "data"
PART_FILE = "part"
# In a download archive, beside the home directory's files.
MANIFEST_FILE = "manifest.json"
# A line of a job's output that starts with one of these continues with one JSON value.
RESPONSE_PREFIX = "confshape-response: "
ERROR_PREFIX = "confshape-error: "


def get_result_key(path: str) -> str:
    """Return the store key of a weights file or a logits file."""
    return PurePosixPath(path).name.partition(".")[0]


def compute_weights_hash(content: bytes) -> str:
    """Hash a safetensors file without its header, whose entries have no fixed order."""
    return hashlib.sha256(content[8 + int.from_bytes(content[:8], "little") :]).hexdigest()
