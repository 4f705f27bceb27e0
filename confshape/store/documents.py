"""JSON documents under the hash of their content: network sets, and the models that are made from them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from confshape.errors import SweepError
from confshape.home import Home, check_format, digest, write_missing_files

FORMAT_VERSION = 1


def get_document_path(reference: str) -> str:
    """Return the path of the document `reference`, relative to the home directory."""
    return f"documents/{reference[:2]}/{reference}.json"


class DocumentStore:
    """A content-addressed store. It is safe to use from any number of threads and processes."""

    def __init__(self, home: Home) -> None:
        self._home_directory = str(home.path)

    def put(self, document: dict[str, Any]) -> str:
        """Persist `document`, and return its reference."""
        files: dict[str, bytes] = {}
        reference = self.encode(document, files)
        write_missing_files(files)
        return reference

    def encode(self, document: dict[str, Any], files: dict[str, bytes]) -> str:
        """Add the path and content of `document` to `files`, and return its reference. Nothing is written."""
        reference = digest(document)
        files[self._get_path(reference)] = json.dumps(
            {"format": FORMAT_VERSION, "content": document}
        ).encode()
        return reference

    def get(self, reference: str) -> dict[str, Any]:
        """Return the document `reference`.

        Raises:
            SweepError: If its file is missing, damaged or of an unsupported format.
        """
        path = self._get_path(reference)
        try:
            record = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise SweepError(f"{path} is missing or damaged: {error}.") from None
        check_format(record.get("format"), FORMAT_VERSION, path)
        return record["content"]

    def get_result_keys(self, set_references: Iterable[str]) -> set[str]:
        """Return the store keys of all networks in the network-set documents `set_references`."""
        return {network["key"] for reference in set_references for network in self.get(reference)["jobs"]}

    def remove(self, reference: str) -> None:
        """Remove the document `reference`, if it exists."""
        Path(self._get_path(reference)).unlink(missing_ok=True)

    def _get_path(self, reference: str) -> str:
        return f"{self._home_directory}/{get_document_path(reference)}"
