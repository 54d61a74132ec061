"""`(review, policies, cluster, now) -> decision`. The server and the CLI both come here."""

from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from webhook.adapters.table import SUSPENDABLE_KINDS, WORKLOAD_KINDS
from webhook.admission.attributes import build_attributes, missing_from_cache, unproven_pod
from webhook.admission.decision import Decision
from webhook.admission.patch import draft_of, json_patch
from webhook.admission.review import Review
from webhook.admission.workloads import for_workload
from webhook.cluster.state import MOST_OFFERS
from webhook.conflicts.share_tree import review_deletion
from webhook.kinds.reading import PolicyError, read_policy
from webhook.kinds.table import POLICY_KINDS, Validator, kinds_in, mutators_in, validators_in
from webhook.model.budget import OutOfTime, Pause
from webhook.model.decoding import Json, Reference, decode
from webhook.model.dra.claims import read_claim
from webhook.model.errors import FieldError
from webhook.model.namespaces.settings import Named
from webhook.model.pods.pod import MIRROR_ANNOTATION, WAIT_REASON, read_pod
from webhook.policy.fair_share import FairShare
from webhook.queue.admission.annotations import bad_annotations, ignored_on_workload
from webhook.queue.admission.first_reason import reason_for_object
from webhook.queue.admission.gate import gets_gate, queued_by
from webhook.queue.admission.group_admission import may_form_group, validate_groups
from webhook.queue.admission.reapply import restore_pins, restore_tolerations
from webhook.queue.admission.suspension import keep_in_queue
from webhook.quota.membership import QuotaTrees
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_defaults import restore
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.booking import Booking
from webhook.rules.gaps.survey import gaps_of


def mutate(
    review: Review, context: PolicyContext, now: datetime, pause: Pause = None, offline: bool = False
) -> Decision:
    """Return the patch and the warnings for a review.

    Mutation never refuses: an object that cannot be read here is left for the API server to reject.
    """
    decision = Decision()
    try:
        if review.kind in WORKLOAD_KINDS and review.kind not in SUSPENDABLE_KINDS and review.operation == "UPDATE":
            return _warn_of_edit(review, context, now, pause)
        draft = _draft(review, context, now, pause, offline, decision)
    except FieldError:
        return Decision()
    if draft is not None and draft != review.obj:
        decision.mutated, decision.patch = draft, list(json_patch(review.obj, draft))
    return decision


def validate(
    review: Review,
    context: PolicyContext,
    now: datetime,
    pause: Pause = None,
    offline: bool = False,
    skipped: Container[Validator] = (),
) -> Decision:
    """Run the rules of every policy kind on a review, except the `skipped` ones, and return the decision.

    Raises FieldError for an object that cannot be read.
    """
    if review.kind == "Policy":
        return _validate_policy(review, context, now, pause)
    decision = Decision()
    kinds, grouped, queue = kinds_in(context.policies), [], None
    for attrs in build_attributes(review, context, now, pause, offline, decision.unread) if kinds else ():
        decision.error = decision.error or _why_uncountable(attrs)
        decision.missing += missing_from_cache(attrs)
        decision.unproven_pod = unproven_pod(attrs)
        for rule in validators_in(context.policies, attrs.trigger):
            for result in rule(attrs) if rule not in skipped else ():
                if isinstance(result, Finding):
                    decision.add(for_workload(result, attrs) if attrs.template else result)
                elif isinstance(result, Booking):
                    decision.booking = decision.booking.merged(result) if decision.booking else result
                else:
                    decision.left_to_kueue = None if review.dry_run else result
        if attrs.template and not queue and attrs.pod:
            queue = queued_by(attrs, attrs.pod, attrs.match_input)
        if may_form_group(attrs):
            grouped.append(attrs)
    if queue:
        annotations = decode(review.obj, Named).metadata.annotations
        for finding in (*bad_annotations(annotations, queue), *ignored_on_workload(review.kind, annotations, queue)):
            decision.add(finding)
    for attrs, finding in _validate_groups(review, grouped) if grouped else ():
        decision.add(for_workload(finding, attrs) if attrs.template else finding)
    return decision


def _why_uncountable(attrs: Attributes) -> str:
    """Return why no policy could count the object rightly once it is stored, or ""."""
    pod, claim = attrs.pod, attrs.claim
    if pod and MIRROR_ANNOTATION in pod.annotations and attrs.is_new_pod and pod.spec.wants_devices:
        return f"only a kubelet may create a pod with devices and the annotation {MIRROR_ANNOTATION}"
    if claim and claim.offer:
        offered = attrs.context.cluster.claims_offered(claim.namespace, *claim.offer)
        if len(other_claims := [other for other in offered if other.name != claim.name]) >= MOST_OFFERS:
            return (
                f'its owner has several claims for "{claim.pod_claim_name}" already, such as "{other_claims[0].name}"; '
                "delete those that it does not use"
            )
    return ""


def _validate_groups(review: Review, changed: list[Attributes]) -> Iterator[tuple[Attributes, Finding]]:
    templates, first = changed, changed[0]
    if review.operation == "UPDATE":  # A group has the pods of its other templates too.
        as_create = msgspec.structs.replace(review, operation="CREATE")
        all_templates = build_attributes(as_create, first.context, first.now, first.budget.pause, first.offline, [])
        templates = list(filter(may_form_group, all_templates))
    return validate_groups(review.obj, review.name, templates, {attrs.path for attrs in changed})


def _draft(
    review: Review, context: PolicyContext, now: datetime, pause: Pause, offline: bool, decision: Decision
) -> Json | None:
    """Return a mutated copy of the object, or None if no mutation applies. Findings are added to `decision`."""
    if review.kind == "ResourceClaim" and review.operation == "UPDATE" and not review.request.get("subResource"):
        for obj in (review.obj, review.old):
            read_claim(review.kind, obj, pause=pause)
        draft = draft_of(review.obj, pause)
        restore(review.old, draft)
        return draft
    if review.kind == "Pod" and review.operation == "UPDATE" and not review.request.get("subResource"):
        for obj in (review.obj, review.old):
            read_pod(obj, pause=pause)
        draft = draft_of(review.obj, pause)
        restore_pins(review.old, draft)
        restore_tolerations(review.old, draft, context.index(QuotaTrees, now).tolerations)
        return draft
    if review.kind in SUSPENDABLE_KINDS and not (offline or review.request.get("subResource")):
        return _draft_of_workload(review, context, now, pause)
    if review.operation != "CREATE" or not (mutators := mutators_in(context.policies, review.kind)):
        return None
    if (attrs := next(build_attributes(review, context, now, pause, offline, []), None)) is None:
        return None
    decision.missing, draft = missing_from_cache(attrs), draft_of(review.obj, pause)
    decision.unproven_pod = unproven_pod(attrs)
    for position, mutator in enumerate(mutators):
        if position and draft != attrs.obj:  # Each sees the edits of those before it, as validation will.
            edited = msgspec.structs.replace(review, obj=draft)
            attrs = next(build_attributes(edited, context, now, pause, offline, []))
            draft = draft_of(draft, pause)
        for finding in mutator(attrs, draft):
            decision.add(finding)
    return draft


def _draft_of_workload(review: Review, context: PolicyContext, now: datetime, pause: Pause) -> Json | None:
    """Return a copy of a workload that can be suspended, with the edits that keep it in the queue."""

    def is_queued() -> bool:
        as_create = msgspec.structs.replace(review, operation="CREATE")
        templates = build_attributes(as_create, context, now, pause, False, [])
        return any(not attrs.is_managed and gets_gate(attrs) for attrs in templates)

    if review.operation not in ("CREATE", "UPDATE"):
        return None
    draft, old = draft_of(review.obj, pause), review.old if review.operation == "UPDATE" else None
    context.cluster.advance(now)
    queued = keep_in_queue(review.kind, old, draft, context.cluster, is_queued, pause)
    if queued and (reason := reason_for_object(queued._replace(namespace=review.namespace), context, now, pause)):
        draft["metadata"]["annotations"][WAIT_REASON] = reason
    return draft


def _warn_of_edit(review: Review, context: PolicyContext, now: datetime, pause: Pause) -> Decision:
    """Return the warnings for an edit that leaves a workload's devices alone.

    They are part of mutation, so that no fault here can refuse a new image.
    """
    decision, rules = Decision(), validators_in(context.policies, "template-edit")
    for attrs in build_attributes(review, context, now, pause, False, [], same_devices=True) if rules else ():
        for result in (result for rule in rules for result in rule(attrs) if isinstance(result, Finding)):
            decision.add(for_workload(result, attrs)._replace(refuses=False))
    return decision


def _validate_policy(review: Review, context: PolicyContext, now: datetime, pause: Pause) -> Decision:
    # A stored policy that is invalid must still accept status, label and finalizer changes.
    unchanged = review.operation == "UPDATE" and review.obj.get("spec") == review.old.get("spec")
    if review.operation in ("CREATE", "UPDATE") and not unchanged:
        try:
            policy = read_policy(review.obj)
        except PolicyError as error:
            return Decision(error=f"invalid policy: {error}", status=422)
        problems = policy.spec.unrepeatable_conditions()
        notices = [Finding(policy, "unrepeatable-condition", f"spec.{problem}") for problem in problems]
        gaps = []
        with suppress(OutOfTime):
            gaps = gaps_of(policy, context, now, pause)
            if reviewer := POLICY_KINDS[policy.kind].review:
                notices += reviewer(policy, context, now, pause)
        # A parent that was applied a moment before its child may not have reached the cache.
        parent = policy.spec.parent if isinstance(policy.spec, FairShare) and notices else None
        missing = [Reference("FairShare", "", parent)] if parent else []
        notices += (gap.as_finding(policy) for gap in gaps)
        return Decision(notices=notices, missing=missing + [gap.missing for gap in gaps if gap.missing])
    if review.operation == "DELETE" and review.old.get("kind") == "FairShare":
        return Decision(notices=list(review_deletion(review.name, context)))
    return Decision()
