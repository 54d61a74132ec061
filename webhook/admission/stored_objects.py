"""What the policies have against one object that the cache holds, apart from what other pods use."""

from collections.abc import Hashable
from datetime import datetime

from webhook.admission.attributes import STEPS_PER_REVIEW
from webhook.admission.audit import stands
from webhook.allocator.requirements import resolve_claim
from webhook.kinds.table import KIND_HOOKS, kinds_in
from webhook.model.budget import Budget, Exhausted, OutOfTime, Pause
from webhook.model.decoding import Json
from webhook.model.dra.claims import Claim
from webhook.model.errors import FieldError
from webhook.model.memo import Memo
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy, Spec
from webhook.policy.matching import MatchInput
from webhook.rules.attributes import STORED, Attributes, Finding
from webhook.rules.claim_users import devices_key
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.visible_devices import VARIABLE, exposures

Breaches = frozenset[tuple[Policy[Spec], str]]
"""The policies that an object breaks, each with the finding's code."""

NO_BREACHES: Breaches = frozenset()


class StoredJudge:
    """Judges the objects in the cache. Alike pods share a verdict, so use one judge only for a short run of pods."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        self._context, self._now = context, now
        matches = (
            match
            for policy in context.policies
            for match in {**policy.spec.own_matches(), **policy.spec.stored_pod_matches()}.values()
        )
        self._conditions = list({match.condition: None for match in matches if match and match.condition})
        self._verdicts: Memo[Hashable, Breaches] = Memo(4096)
        self.judged = 0
        """How often the rules have run."""

    def of_pod(self, pod: Pod, pause: Pause) -> Breaches | None:
        """Return what the pod breaks, or None if that cannot be told."""
        pace = Budget.unlimited(pause)
        match_input = self._context.match_input_of(pod, pace)
        # Unpacking costs more than all the rest, and only this variable is read from the object.
        obj = pod.as_object() if pod.mentions(VARIABLE) else {"spec": {}}
        try:
            key = self._likeness(pod, obj, match_input, pause)
            if (breaches := self._verdicts.get(key)) is None:
                self._context.warm_selector_cache(pod, pause)
                breaches = self._verdicts.put(key, self._judge(obj, match_input, pod, None, pause))
        except (Exhausted, OutOfTime, FieldError):
            return None
        return breaches

    def of_claim(self, claim: Claim, pause: Pause) -> Breaches | None:
        """Return what the claim breaks, or None if that cannot be told.

        The cache keeps too little of a claim for a condition to read `object`.
        """
        request = {"operation": "CREATE", "namespace": claim.namespace, "name": claim.name}
        labels = self._context.cluster.labels_of_namespace(claim.namespace)
        pace = Budget.unlimited(pause)
        match_input = MatchInput(claim.namespace, labels, claim.labels, lambda: {"request": request}, budget=pace)
        try:
            return self._judge({}, match_input, None, claim, pause)
        except (Exhausted, OutOfTime):
            return None

    def _likeness(self, pod: Pod, obj: Json, match_input: MatchInput, pause: Pause) -> Hashable:
        """Return a key that is equal for pods that the rules cannot tell apart."""
        context, cluster = self._context, self._context.cluster
        claims = (resolve_claim(pod, ref, cluster) for ref in pod.spec.claims)
        return (
            (pod.namespace, pod.controller_kind, pod.pod_group, *pod.labels.items()),
            tuple(pod.annotations.items()),
            pod.node if context.selects_nodes else bool(pod.node),
            tuple((cluster.shared_units.on(pod.node) or {}).items()),
            devices_key(pod, cluster),
            tuple(claim and (claim.spec, claim.allocation) for claim in claims),
            tuple(map(match_input.verdict, self._conditions)),
            bool(obj["spec"]) and any(exposures(obj, pause)),
        )

    def _judge(
        self, obj: Json, match_input: MatchInput, pod: Pod | None, claim: Claim | None, pause: Pause
    ) -> Breaches:
        self.judged += 1
        request_fields = claim.kind if claim else "Pod", STORED, match_input.namespace, obj, match_input, pod, claim
        budget = Budget(STEPS_PER_REVIEW, pause)
        attrs = Attributes(self._context, self._now, budget, KIND_HOOKS, {}, "stored", *request_fields)
        is_running = bool((pod and pod.node) or (claim and claim.allocation))
        kinds = (kind for kind in kinds_in(self._context.policies) if kind.audit == "always" or not is_running)
        rules = dict.fromkeys(rule for kind in kinds for rule in kind.validate.get("stored", ()))
        findings = (
            result for rule in rules for result in rule(attrs) if isinstance(result, Finding) and result.refuses
        )
        breaches = frozenset((finding.policy, finding.code) for finding in findings if stands(finding, is_running))
        if pause:
            pause()  # A search that was cut short only says `unknown`. This raises again.
        return breaches or NO_BREACHES
