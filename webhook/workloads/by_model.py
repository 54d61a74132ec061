"""A workload that may run on several GPU models stands in line for each, and takes the best that its turn offers."""

from dataclasses import replace

from webhook.model.memo import hashed_once
from webhook.model.nodes.constraints import GpuModel
from webhook.quota.charged import WaitReason
from webhook.quota.gpu_models import GpuModels, on_model
from webhook.workloads.workload import PodSet, Workload

_MOST_TOLD = 4
SEVERAL_SHARES = WaitReason("group", "on no GPU model are all the pods of its group in one share")


def on_each_model(workload: Workload, models: GpuModels) -> list[Workload]:
    """In order of preference. The pods that have a choice get one model, and that of the rest of their group."""
    pod_sets = workload.pod_sets
    choices = [pod_sets]
    if undecided := [pod_set for pod_set in pod_sets if pod_set.options]:
        by_model = {pod_set: {option.model: option for option in pod_set.options} for pod_set in undecided}
        common = [model for model in by_model[undecided[0]] if all(model in own for own in by_model.values())]
        if workload.pod_count > 1 or workload.peers:
            decided = [*workload.peers, *(pod_set for pod_set in pod_sets if not pod_set.options)]
            common = _like_the_others(common, decided, models)
        choices = [tuple(by_model[one][model] if one.options else one for one in pod_sets) for model in common]
        choices = choices or [tuple(one.options[-1] if one.options else one for one in pod_sets)]
    choices = [choice for choice in choices if all(pod_set.share is choice[0].share for pod_set in choice)]
    if not choices:
        return [replace(workload, obstacle=workload.obstacle or SEVERAL_SHARES)]
    if workload.obstacle or not undecided:
        return [workload]
    shape = hashed_once((workload.shape, tuple(choice[0].shape for choice in choices)))
    options = [replace(workload, pod_sets=choice, shape=(shape, rank)) for rank, choice in enumerate(choices)]
    for option in options:
        option.options = tuple(options)
    return options


def reason_on_all(reasons: list[tuple[GpuModel | None, WaitReason]]) -> WaitReason:
    """One reason from those on each model. It is `never` only if all are."""
    named = [(model, reason) for model, reason in reasons if model]
    named = [(model, reason) for model, reason in named if model.inside or reason.code != "never"] or named
    if not named or len({reason for _, reason in reasons}) == 1 < len(named):
        return reasons[0][1]
    named.sort(key=lambda pair: (pair[1].code == "never", pair[1].code == "ahead"))
    return WaitReason(named[0][1].code, "; ".join(f"on {model}, {reason.text}" for model, reason in named[:_MOST_TOLD]))


def _like_the_others(choice: list[GpuModel | None], others: list[PodSet], models: GpuModels) -> list[GpuModel | None]:
    pinned = [model for model in choice if model]
    same = [model for model in pinned if all(models.is_on(on_model(one.pod, one.model), model) for one in others)]
    return [*(same or pinned)]
