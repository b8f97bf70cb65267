"""SeBS's `storage` for a native run: plain files, so that it shares no fault with Wallet's."""

import os
import shutil
from io import BytesIO
from pathlib import Path

_ROOT = Path(__file__).parents[1] / "objects"


class storage:
    @classmethod
    def get_instance(cls) -> "storage":
        return cls()

    def upload(self, bucket: str, file: str, filepath: str) -> str:
        return self.upload_stream(bucket, file, BytesIO(Path(filepath).read_bytes()))

    def upload_stream(self, bucket: str, file: str, bytes_data: BytesIO) -> str:
        key = f".{os.urandom(4).hex()}".join(os.path.splitext(file))
        (_ROOT / bucket / key).parent.mkdir(parents=True, exist_ok=True)
        (_ROOT / bucket / key).write_bytes(bytes_data.getvalue())
        return key

    def download(self, bucket: str, file: str, filepath: str) -> None:
        shutil.copyfile(_ROOT / bucket / file, filepath)

    def download_stream(self, bucket: str, file: str) -> bytes:
        return (_ROOT / bucket / file).read_bytes()

    def download_directory(self, bucket: str, prefix: str, path: str) -> None:
        shutil.copytree(_ROOT / bucket / prefix, Path(path, prefix))
