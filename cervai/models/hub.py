"""Reading from Hugging Face: the cache first, and errors that name their cause."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from typing import TypeVar
from urllib.error import URLError

import torch
from huggingface_hub import constants as hub
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError

from cervai.errors import InputError
from cervai.files import is_disk_full

T = TypeVar("T")


def load_cache_first(
    name: str, load: Callable[[], T], pretrained: bool = True, is_config: bool = False
) -> T:
    """Call `load`, which may read from Hugging Face. It connects only if the cache lacks a file."""
    if not pretrained:
        return load()
    random_state = torch.get_rng_state()
    try:
        try:
            with _offline():
                return load()
        except OSError:  # transformers has no narrower error for a file that is not cached.
            if hub.HF_HUB_OFFLINE:
                raise
        torch.set_rng_state(random_state)  # A seed gives one network, whatever the cache held.
        return load()
    except InputError:
        raise
    except Exception as error:  # The hub's client, its HTTP library and timm each have their own.
        if is_config:  # Which random weights need too.
            raise InputError(
                f"The config of {name} could not be loaded: {_explain(error)}"
            ) from error
        raise InputError(
            f"The pretrained weights of {name} could not be loaded: {_explain(error)} "
            "To start from random weights, set `pretrained` to false."
        ) from error


@contextmanager
def _offline() -> Iterator[None]:
    """Neither timm nor segmentation-models-pytorch passes `local_files_only` on to the hub."""
    before, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        hub.HF_HUB_OFFLINE = before


def _explain(error: BaseException) -> str:
    """The cause and the remedy."""
    while type(error) in (OSError, hub_errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    words = " ".join(str(error).split())[:300]
    status = getattr(getattr(error, "response", None), "status_code", None)
    sign_in = "run `hf auth login`, or set HF_TOKEN"
    elsewhere = "point HF_HOME at a cache that holds them"
    if is_disk_full(error):
        return f"the disk of {hub.HF_HUB_CACHE} is full. Make room, or point HF_HOME at another."
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return f"HF_HUB_OFFLINE is set. Unset it to connect to huggingface.co once, or {elsewhere}."
    if isinstance(error, hub_errors.GatedRepoError):
        return f"their repository is gated. Accept its terms on huggingface.co, then {sign_in}."
    if isinstance(error, hub_errors.RepositoryNotFoundError):
        return f"there is no such repository. Check the name. If it is private, {sign_in}."
    if status in (401, 403):
        return f"the hub refused access ({status}). With a token that may read them, {sign_in}."
    if status == 404:
        return f"the repository lacks this revision, or a file ({words})."
    if status:
        return f"the hub answered with error {status}. Try again later."
    if _is_connection_fault(error):
        return f"there is no connection ({words}). Connect to huggingface.co once, or {elsewhere}."
    if isinstance(error, SafetensorError | JSONDecodeError):
        return f"a cached file is damaged ({words}). Delete their folder in {hub.HF_HUB_CACHE}."
    return f"{words.rstrip('.')}."


def _is_connection_fault(error: BaseException) -> bool:
    # By name, because the hub's HTTP library is `httpx` or `httpx2` according to its version.
    in_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    return in_transport or isinstance(error, ConnectionError | TimeoutError | URLError)
