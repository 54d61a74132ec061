"""Stores the queue's record, the lasting part of its history, in a ConfigMap."""

import asyncio
import logging
from collections.abc import Callable

from webhook.cluster.state import QUEUE_RECORD, QUEUE_RECORD_KEY
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError

log = logging.getLogger(__name__)


class RecordStore:
    """Loads and saves the record. A failed save is only logged.

    The queue works without the record: evictions still end under each leader, and a broken group still times out.
    """

    def __init__(self, api: Api, namespace: str, text: Callable[[], str]) -> None:
        self._api, self._namespace, self._text = api, namespace, text
        self._stored, self._exists = "", False
        self._writing, self._errors = asyncio.Lock(), ErrorLog(log)

    async def load(self) -> str:
        """Return the record's text. Raise ApiError if a record might exist but cannot be read now."""
        self._stored = self._text()
        try:
            stored = await self._api.get("ConfigMap", QUEUE_RECORD, self._namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            self._errors.report(f"cannot read the ConfigMap {self._namespace}/{QUEUE_RECORD}: {error}")
            return ""
        if stored:
            self._stored, self._exists = str((stored.get("data") or {}).get(QUEUE_RECORD_KEY, "")), True
        return self._stored

    async def save(self) -> None:
        async with self._writing:
            if (text := self._text()) == self._stored:
                return
            metadata = {"name": QUEUE_RECORD, "namespace": self._namespace}
            config_map = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": metadata,
                "data": {QUEUE_RECORD_KEY: text},
            }
            try:
                await (self._api.replace if self._exists else self._api.create)(config_map)
                self._stored, self._exists = text, True
            except ApiError as error:
                self._exists = {404: False, 409: True}.get(error.status, self._exists)
                self._errors.report(
                    f"cannot write the ConfigMap {self._namespace}/{QUEUE_RECORD}: {error}", error.status
                )
