"""Downloads files from Hugging Face into its shared cache, and translates its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from msgspec import Struct

from ramet.errors import RametError, SettingsError
from ramet.providers.protocol import AccountError, ProviderError

_TIMEOUT_SECONDS = 30
_ERROR_CLASS_BY_STATUS: dict[int, type[RametError]] = {401: AccountError, 403: AccountError, 404: SettingsError}


class RepositoryInfo(Struct, frozen=True):
    id: str
    file_names: list[str]
    revision: str | None = None
    architecture: str | None = None
    """The architecture of the repository's GGUF files, if the hub reports it."""


class HuggingFaceClient:
    """`progress_bar_class` is the `tqdm` subclass that displays downloads."""

    def __init__(self, progress_bar_class: Callable[..., Any]) -> None:
        self._progress_bar_class: Any = progress_bar_class

    def fetch_repository_info(self, repository_id: str) -> RepositoryInfo:
        with _translate_errors(repository_id):
            info = huggingface_hub.model_info(repository_id, timeout=_TIMEOUT_SECONDS)
        file_names = [sibling.rfilename for sibling in info.siblings or ()]
        return RepositoryInfo(repository_id, file_names, info.sha, (info.gguf or {}).get("architecture"))

    def download_file(self, repository: RepositoryInfo, file_name: str) -> Path:
        """Return the cached path. All downloads of one revision share a directory."""
        with _translate_errors(repository.id):
            path = huggingface_hub.hf_hub_download(
                repository.id, file_name, revision=repository.revision, tqdm_class=self._progress_bar_class
            )
        return Path(path)


@contextmanager
def _translate_errors(repository_id: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise AccountError(f"{repository_id} is gated. Accept its terms on Hugging Face, and set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise SettingsError(
            f"{repository_id} is neither a path nor a Hugging Face repository. If it is private, set HF_TOKEN."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        error_class = _ERROR_CLASS_BY_STATUS.get(status, ProviderError)
        raise error_class(
            f"Hugging Face responded with HTTP {status} for {repository_id}. Check the name, and HF_TOKEN if set."
        ) from error
    except (httpx2.HTTPError, errors.XetDownloadError, OSError) as error:
        raise ProviderError(f"Cannot download {repository_id} from Hugging Face: {error}") from error
