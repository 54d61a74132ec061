"""Gives a workload one option for each GPU model that it could run on.

The workload stands in line once for each option, and takes the best that its turn offers.
"""

from dataclasses import replace

from webhook.model.memo import hashed_once
from webhook.model.nodes.constraints import GpuModel
from webhook.quota.charged import WaitReason
from webhook.quota.gpu_models import GpuModels, on_model
from webhook.workloads.workload import PodSet, Workload

_MOST_MODELS_NAMED = 4
SEVERAL_SHARES = WaitReason("group", "on no GPU model are all the pods of its group in one share")


def on_each_model(workload: Workload, models: GpuModels) -> list[Workload]:
    """Return a copy of the workload for each GPU model that it could get, in order of preference.

    In each copy, all the pods that have a choice get the same model, which is that of the rest of their group.
    """
    pod_sets = workload.pod_sets
    choices = [pod_sets]
    if undecided := [pod_set for pod_set in pod_sets if pod_set.options]:
        by_model = {pod_set: {option.model: option for option in pod_set.options} for pod_set in undecided}
        common = [
            model
            for model in by_model[undecided[0]]
            if all(model in model_options for model_options in by_model.values())
        ]
        if workload.pod_count > 1 or workload.peers:
            decided = [*workload.peers, *(pod_set for pod_set in pod_sets if not pod_set.options)]
            common = _models_matching(common, decided, models)
        choices = [
            tuple(by_model[pod_set][model] if pod_set.options else pod_set for pod_set in pod_sets) for model in common
        ]
        choices = choices or [tuple(pod_set.options[-1] if pod_set.options else pod_set for pod_set in pod_sets)]
    choices = [choice for choice in choices if all(pod_set.share is choice[0].share for pod_set in choice)]
    if not choices:
        return [replace(workload, obstacle=workload.obstacle or SEVERAL_SHARES)]
    if workload.obstacle or not undecided:
        return [workload]
    shape = hashed_once((workload.shape, tuple(choice[0].shape for choice in choices)))
    return [replace(workload, pod_sets=choice, shape=(shape, rank)) for rank, choice in enumerate(choices)]


def reason_on_all(reasons: list[tuple[GpuModel | None, WaitReason]]) -> WaitReason:
    """Combine a workload's wait reasons on each model into one. Its code is `never` only if all of theirs are."""
    named = [(model, reason) for model, reason in reasons if model]
    named = [(model, reason) for model, reason in named if model.inside or reason.code != "never"] or named
    if not named or len({reason for _, reason in reasons}) == 1 < len(named):
        return reasons[0][1]
    named.sort(key=lambda pair: (pair[1].code == "never", pair[1].code == "ahead"))
    texts = (f"on {model}, {reason.text}" for model, reason in named[:_MOST_MODELS_NAMED])
    # A remark that holds on several models is made once, after the last of them.
    clauses = dict.fromkeys(reversed("; ".join(texts).split("; ")))
    return WaitReason(named[0][1].code, "; ".join(reversed(clauses)))


def _models_matching(
    candidates: list[GpuModel | None], decided: list[PodSet], models: GpuModels
) -> list[GpuModel | None]:
    pinned = [model for model in candidates if model]
    same = [
        model
        for model in pinned
        if all(models.is_on(on_model(pod_set.pod, pod_set.model), model) for pod_set in decided)
    ]
    return [*(same or pinned)]
