"""Trained weights for 411.image-recognition, whose own are not in SeBS's wheel."""

import shutil
from pathlib import Path

from wallet._build.cache import cached
from wallet._build.requirements import Requirements
from wallet._build.zygote import Recipe
from wallet._errors import WalletError
from wallet._lab.sebs import native
from wallet._system.progress import step

# On Hugging Face. It has the layers of torchvision's ResNet-50, under the same names.
MODEL = "timm/resnet50.a1_in1k"
_SHA256 = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
_CONVERTED = "resnet50.pth"

_TOOLS = Recipe(Requirements(wanted=["huggingface_hub", "safetensors"]))
_DOWNLOAD = """
import hashlib, pathlib, pickle, huggingface_hub, safetensors
try:
    file = huggingface_hub.hf_hub_download(sys.argv[1], "model.safetensors", local_dir=".")
except Exception as error:
    sys.exit(str(error))
data = pathlib.Path(file).read_bytes()
if hashlib.sha256(data).hexdigest() != sys.argv[2]:
    sys.exit("the file does not have the pinned hash")
pathlib.Path("tensors.pickle").write_bytes(pickle.dumps(safetensors.deserialize(data)))
"""
_SAVE = """
import pathlib, pickle, torch
types = {"F32": torch.float32, "I64": torch.int64}
torch.save({
    name: torch.frombuffer(tensor["data"], dtype=types[tensor["dtype"]]).reshape(tensor["shape"])
    for name, tensor in pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
}, sys.argv[2])
"""


def resnet50(programs: native.Native) -> Path:
    """The weights as the PyTorch of `programs` saves them. They are fetched once."""

    def fetch(folder: Path) -> None:
        (scratch := folder / "scratch").mkdir()
        with step(f"downloading the weights {MODEL}"):
            try:
                native.python(_TOOLS, scratch, _DOWNLOAD, MODEL, _SHA256)
            except WalletError as error:
                message = f"cannot download {MODEL}; --data can give SeBS's own weights. {error}"
                raise WalletError(message) from error
        programs.python(_SAVE, scratch / "tensors.pickle", folder / _CONVERTED)
        shutil.rmtree(scratch)

    return cached("sebs", _SHA256, fetch) / _CONVERTED
