"""Where the policies of a running server come from. A bad edit never takes away a good policy."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from webhook.kinds.reading import PolicyError, last_valid_version, read_policy
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.files import expand
from webhook.manifests.loading import load_policies
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.quota.last_valid import KeptShare, LastValid, Records, record_in, records_of, with_last_valid

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_SHARE = FairShare.__name__


class PolicyFiles:
    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = tuple(paths)
        self._loaded = self._stamps()
        self._records: Records = {}
        self._take(load_policies(self._paths))
        self.errors = 0
        self.on_change: Callable[[], None] = lambda: None

    async def run(self) -> None:
        previous = self._loaded
        while "-" not in self._paths:
            await asyncio.sleep(POLL_SECONDS)
            stamps = await asyncio.to_thread(self._stamps)
            # A file that is being written may be valid and yet incomplete, so wait until it rests.
            if stamps == previous != self._loaded:
                self._loaded = stamps
                await self._reload()
            previous = stamps

    async def _reload(self) -> None:
        try:
            self._take(await asyncio.to_thread(load_policies, self._paths))
        except InputError as error:
            self.errors = 1
            log.error("keeping the last good policies: %s", error)
        else:
            self.errors = 0
            log.info("loaded %d policies", len(self.policies))
            self.on_change()

    def _take(self, written: Policies) -> None:
        self.policies = with_last_valid(written, self._records)
        self._records = records_of(self.policies, self._records)
        for share in self.policies.of(FairShare):
            if isinstance(share, KeptShare) and share.problem:
                log.error("FairShare %s: %s", share.name, share.problem)

    def _stamps(self) -> object:
        try:
            stats = [(path, path.stat()) for path in expand(self._paths)]
        except (InputError, OSError) as error:
            return str(error)
        return [(path, stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in stats]


class PolicyResources:
    """A reflector's sink for the custom resources."""

    def __init__(self) -> None:
        self.objects: dict[str, dict[str, Json]] = {kind: {} for kind in POLICY_KINDS}
        self.problems: dict[tuple[str, str], str] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._good: dict[tuple[str, str], Policy[Spec]] = {}
        self._stored: dict[str, LastValid] = {}
        self._shares: tuple[Policies, Records] | None = None

    @property
    def policies(self) -> Policies:
        return Policies([*(loaded for loaded in self._good.values() if loaded.kind != _SHARE), *self._resolved()[0]])

    def record_to_keep(self, kind: str, name: str, waiting: bool | None) -> LastValid | None:
        """Return what a policy's status should keep, so that a replica that starts later knows a valid version."""
        if kind == _SHARE:
            return self.record_of(name, waiting)
        policy = self.in_force(kind, name)
        return LastValid(1, {name: policy.written}) if policy else None

    def record_of(self, name: str, waiting: bool | None) -> LastValid | None:
        """Return what the status of a FairShare should keep. `waiting` is None until the leader has seen the queue."""
        if (record := self._resolved()[1].get(name)) is None:
            return None
        if waiting is None:
            waiting = name in self._stored and self._stored[name].waiting
        return replace(record, waiting=waiting)

    def _resolved(self) -> tuple[Policies, Records]:
        if self._shares is None:
            shares = with_last_valid((loaded for loaded in self._good.values() if loaded.kind == _SHARE), self._stored)
            self._shares = shares, records_of(shares, self._stored)
            # Until the leader has written one. A role is left out: the rest of the tree may be on its way.
            for name in (self._shares[1].keys() & self.objects[_SHARE].keys()) - self._stored.keys():
                self._stored[name] = LastValid(1, self._shares[1][name].specs)
        return self._shares

    @property
    def errors(self) -> int:
        return len(self.problems)

    def in_force(self, kind: str, name: str) -> Policy[Spec] | None:
        return self._good.get((kind, name))

    def keys(self, kind: str) -> Iterable[str]:
        return self.objects[kind].keys()

    def version(self, kind: str, key: str) -> str | None:
        obj = self.objects[kind].get(key)
        return obj["metadata"].get("resourceVersion") if obj else None

    def apply(self, obj: Json) -> None:
        kind, name = obj["kind"], obj["metadata"]["name"]
        old, self.objects[kind][name] = self.objects[kind].get(name), obj
        if old and old["metadata"].get("uid") != obj["metadata"].get("uid") and kind == _SHARE:
            self._stored.pop(name, None)
        is_news = kind == _SHARE and self._store_record(name, record_in(obj))
        if old and all(old["metadata"].get(field) == obj["metadata"].get(field) for field in ("uid", "generation")):
            if self._fall_back(obj) or is_news:
                self._changed(kind)
            return
        try:
            self._good[kind, name] = read_policy(obj)
            self.problems.pop((kind, name), None)
        except PolicyError as error:
            self.problems[kind, name] = str(error)
            log.error("%s %s is invalid: %s", kind, name, error)
            self._fall_back(obj)
        self._changed(kind)

    def _fall_back(self, obj: Json) -> bool:
        """Take the version in the policy's status if no other is in force. Return whether one was taken."""
        key = obj["kind"], obj["metadata"]["name"]
        if key in self._good or (last_valid := last_valid_version(obj)) is None:
            return False
        self._good[key] = last_valid
        return True

    def _store_record(self, name: str, record: LastValid | None) -> bool:
        """Remember the record from a FairShare's status, and return whether it could change what is in force.

        Mostly it is what this replica would have written too.
        """
        if record is None or record == (before := self._stored.get(name)):
            return False
        self._stored[name] = record
        if self._shares is None or record != self.record_of(name, record.waiting):
            return True
        is_parent = (share.spec.parent == name for share in self._shares[0].of(FairShare))
        return record.waiting != bool(before and before.waiting) and any(is_parent)

    def remove(self, kind: str, key: str) -> None:
        self.objects[kind].pop(key, None)
        self.problems.pop((kind, key), None)
        self._good.pop((kind, key), None)
        if kind == _SHARE:
            self._stored.pop(key, None)
        self._changed(kind)

    def _changed(self, kind: str) -> None:
        if kind == _SHARE:
            self._shares = None
        self.on_change()
