"""Downloads a model from the Hugging Face Hub. Only the client does this: the service fetches nothing."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import constants, hf_hub_download, parse_hf_uri
from huggingface_hub.errors import HfHubHTTPError, HfUriError, LocalEntryNotFoundError

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.frontend.files import weight_files


def download_model(address: str, announce: Callable[[str], None] = lambda _: None) -> Path:
    """Fetch `hf://OWNER/REPO[@REVISION]/PATH`, and the weight files that it names, into the user's own Hub cache."""
    form = "write hf://OWNER/REPO/PATH or hf://OWNER/REPO@REVISION/PATH, with the path of an ONNX file"
    try:
        uri = parse_hf_uri(address)
    except HfUriError as error:
        raise BadInputError(f"{address!r} names no file; {form}") from error
    path = PurePosixPath(uri.path_in_repo)
    if uri.type == "bucket" or not path.parts or ".." in path.parts:
        raise BadInputError(f"{address!r} names no file; {form}")

    def fetch(file: PurePosixPath, revision: str | None) -> Path:
        name = address if file == path else f"{file} for {address}"
        announce(f"Fetching {name}")
        try:
            return Path(hf_hub_download(uri.id, str(file), repo_type=uri.type, revision=revision))
        except (HfHubHTTPError, LocalEntryNotFoundError, httpx2.HTTPError) as error:
            raise _failure(name, error) from error
        except OSError as error:
            raise IntarsiaError(f"cannot fetch {name}: {error}; set HF_HOME to a writable folder with room") from error

    model = fetch(path, uri.revision)
    commit = model.parents[len(path.parts) - 1].name  # the weights must be this commit's, even if the branch moves on
    for location in weight_files(model):
        fetch(path.parent / location, commit)
    return model


def _failure(name: str, error: Exception) -> IntarsiaError:
    if constants.HF_HUB_OFFLINE:
        return IntarsiaError(f"{name} is not in {constants.HF_HUB_CACHE}; unset HF_HUB_OFFLINE to fetch it")
    reason = str(error).strip().partition("\n")[0]
    if _is_refusal(error) or _is_refusal(error.__cause__):
        return BadInputError(
            f"cannot fetch {name}: check the name, and set HF_TOKEN if the repository is private ({reason})"
        )
    return IntarsiaError(f"cannot fetch {name}: check the network, or download it yourself ({reason})")


def _is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
