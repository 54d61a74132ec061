"""Tenants may read a Reservation's conditions, so those name nobody's pod."""

from types import SimpleNamespace

from webhook.cluster.state import ClusterState
from webhook.controller.reservation.reconciler import ReservationReconciler
from webhook.kube.transport import ApiError


def trouble(errors, of_guards):
    reconciler = ReservationReconciler(SimpleNamespace(cluster=ClusterState()), None, None, "pause", None, None)
    reconciler._report(errors, of_guards, set(), set(), ())
    return reconciler._reporter.trouble


def test_only_the_log_names_a_pod_that_could_not_be_labelled(caplog):
    told = trouble([ApiError(403, "Forbidden", 'pods "secret-project" is forbidden')], [])
    assert "403, Forbidden" in told
    assert "secret-project" not in told
    assert "secret-project" in caplog.text


def test_the_refusal_of_a_guard_pod_is_quoted():
    refusal = ApiError(403, "Forbidden", "exceeded quota")
    assert trouble([refusal], [refusal]) == "exceeded quota (403 Forbidden)"
