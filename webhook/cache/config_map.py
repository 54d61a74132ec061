"""Follows one ConfigMap of gpuwarden's own. Neither readiness nor the cache's age depends on it."""

from collections.abc import Callable, Iterable

from webhook.kube.client import Api
from webhook.kube.reflector import Reflector
from webhook.model.decoding import Json


class ConfigMapFollower:
    def __init__(self, api: Api, namespace: str, name: str, apply: Callable[[Json], None]) -> None:
        """Call `apply` with each version of the ConfigMap. While it is gone, what was last applied stands."""
        self._apply = apply
        self._reflector = Reflector(api, "ConfigMap", self, namespace=namespace, field_selector=f"metadata.name={name}")

    async def run(self) -> None:
        await self._reflector.run()

    def apply(self, obj: Json) -> None:
        self._apply(obj)

    def remove(self, kind: str, key: str) -> None:
        pass

    def keys(self, kind: str) -> Iterable[str]:
        return ()

    def version(self, kind: str, key: str) -> str | None:
        return None
