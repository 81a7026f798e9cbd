"""Downloads a model from the Hugging Face Hub. Only the client does this: the service fetches nothing."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.frontend.files import weight_files
from intarsia.paths import home
from intarsia_cli.terminal import say


def download_model(address: str) -> Path:
    """Fetch `hf://OWNER/REPO/PATH`, and the weight files that it names."""
    parts = address.removeprefix("hf://").split("/")
    if len(parts) < 3 or {"", ".", ".."} & set(parts):
        raise BadInputError(f"{address!r} names no file; write hf://OWNER/REPO/PATH, with the path of an ONNX file")
    repository, path = "/".join(parts[:2]), PurePosixPath(*parts[2:])
    model = _download(repository, path)
    for location in weight_files(model):
        _download(repository, path.parent / location)
    return model


def _download(repository: str, path: PurePosixPath) -> Path:
    address = f"hf://{repository}/{path}"
    say(f"Fetching {address}")
    try:
        # A folder of ordinary files, since ONNX refuses the links that the Hub's cache is made of.
        return Path(hf_hub_download(repository, str(path), local_dir=home() / "hub" / repository))
    except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError, httpx2.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        if isinstance(error, HFValidationError) or _is_refusal(error) or _is_refusal(error.__cause__):
            raise BadInputError(
                f"cannot fetch {address}: check the name, and set HF_TOKEN if the repository is private ({reason})"
            ) from error
        raise IntarsiaError(f"cannot fetch {address}: check the network, or download it yourself ({reason})") from error


def _is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
