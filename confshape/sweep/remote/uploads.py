"""Files too large for one job are sent as parts of a tar archive, one job each, and cached on the head."""

import hashlib
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from confshape.home import Home, write_atomically

# Ray's dashboard accepts 100 MiB in one request, and a job also carries the package.
MAX_PART_BYTES = 90 * 2**20
_CACHE_EXPIRY_SECONDS = 7 * 24 * 3600


def split_into_parts(files: Mapping[str, Path], output_directory: Path) -> list[Path]:
    """Archive `files`, which are given by their path in the job's working directory, and split the archive.

    Returns:
        The parts in order, each named by its SHA-256 hash. Equal content gives equal parts.
    """
    part_paths = []
    with tempfile.TemporaryFile(dir=output_directory) as archive_file:
        with tarfile.open(fileobj=archive_file, mode="w") as archive:
            for name, path in sorted(files.items()):
                member = tarfile.TarInfo(name)
                member.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(member, file)
        archive_file.seek(0)
        while content := archive_file.read(MAX_PART_BYTES):
            part_paths.append(output_directory / hashlib.sha256(content).hexdigest())
            part_paths[-1].write_bytes(content)
    return part_paths


class PartCache:
    """The parts that the head node has received. One that no sweep has used for a week is removed."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._directory = home.path / "uploads"

    def list_missing_parts(self, part_hashes: Iterable[str]) -> list[str]:
        """Return those of `part_hashes` that are not cached. Renew the others, and remove expired parts."""
        missing_hashes = set(part_hashes)
        for path in self._directory.glob("[!.]*"):
            if path.name in missing_hashes:
                missing_hashes.remove(path.name)
                path.touch()
            elif time.time() - path.stat().st_mtime > _CACHE_EXPIRY_SECONDS:
                path.unlink(missing_ok=True)
        return sorted(missing_hashes)

    def add_part(self, content: bytes) -> None:
        """Cache `content` under its hash."""
        self._home.create()
        write_atomically(self._directory / hashlib.sha256(content).hexdigest(), content)

    def extract_files(self, part_hashes: Iterable[str], output_directory: Path) -> None:
        """Join the parts `part_hashes`, and extract the archive into `output_directory`."""
        with tempfile.TemporaryFile(dir=output_directory) as archive_file:
            for part_hash in part_hashes:
                with (self._directory / part_hash).open("rb") as part_file:
                    shutil.copyfileobj(part_file, archive_file)
            archive_file.seek(0)
            with tarfile.open(fileobj=archive_file, mode="r:") as archive:
                archive.extractall(output_directory, filter="data")
