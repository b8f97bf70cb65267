"""A cluster's gateway at a URL. Like a node, it is not trusted."""

from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from wallet._client.remote import RemoteNode
from wallet._errors import Unavailable, WalletError
from wallet._formats.api import MAX_NODES


class Listed(BaseModel):
    """Only a bare address passes, so that a gateway cannot choose the path that we then ask for."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")]
    url: Annotated[str, Field(pattern=r"^http://[0-9]{1,3}(\.[0-9]{1,3}){3}:[0-9]{1,5}$")]


class _Listing(BaseModel):
    nodes: Annotated[list[Listed], Field(max_length=2 * MAX_NODES)]


def listed_nodes(url: str) -> list[Listed]:
    """The nodes that the gateway at `url` says that it has."""
    with RemoteNode(url) as gateway:
        try:
            return _Listing.model_validate_json(gateway._ask("GET", "/nodes")).nodes
        except Unavailable:
            raise
        except (WalletError, ValidationError) as error:
            raise WalletError(f"{url} does not list a cluster's nodes: is it a node?") from error
