"""The operator on kopf. kopf takes over its event loop, so it runs in a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import kopf
from kubernetes import config
from kubernetes.client import ApiException, CustomObjectsApi
from urllib3.exceptions import HTTPError

from parl_infra.tasks import first_of
from parl_operator import reconcile
from parl_operator.reconcile import Fleet
from parl_operator.resource import GROUP, PLURAL, VERSION, Spec, status
from parl_schemas.errors import ConfigError, Unreachable

log = logging.getLogger("parl")

T = TypeVar("T")

_MAX_RETRY_DELAY_S = 60


async def serve(
    fleet: Fleet, namespace: str, ready: Callable[[], None], stop: asyncio.Event
) -> None:
    await asyncio.to_thread(_check_access, namespace)
    loop, stopping = asyncio.get_running_loop(), threading.Event()
    registry = kopf.OperatorRegistry()

    def on_our_loop(work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    # No handler for resuming: an operator that restarts must not undo a `parl rollback`.
    @kopf.on.create(GROUP, VERSION, PLURAL, registry=registry)
    @kopf.on.update(GROUP, VERSION, PLURAL, registry=registry)
    async def deploy(body: kopf.Body, patch: kopf.Patch, retry: int, **_: Any) -> None:
        is_current = body.status.get("observedGeneration") == body.meta["generation"]
        if is_current and body.status.get("phase") == "Deployed":
            return  # Only its labels or annotations have changed.
        agent, spec = _read(body)
        phase, message, created = await on_our_loop(reconcile.deploy(fleet, agent, namespace, spec))
        log.info("%s is %s: %s", body.meta["name"], phase, message)
        patch.status.update(status(phase, message, body.meta["generation"], dict(body.status)))
        if created:
            patch.status["created"] = True
        if phase == "Pending":
            raise kopf.TemporaryError(message, delay=min(2**retry, _MAX_RETRY_DELAY_S))

    @kopf.on.delete(GROUP, VERSION, PLURAL, registry=registry, backoff=10)
    async def withdraw(body: kopf.Body, **_: Any) -> None:
        created = body.status.get("created", False)
        await on_our_loop(reconcile.withdraw(fleet, *_read(body), created))

    kopf.on.login(registry=registry)(kopf.login_via_client)
    options: dict[str, Any] = {"registry": registry, "settings": _settings(), "stop_flag": stopping}
    work = asyncio.to_thread(kopf.run, standalone=True, namespaces=[namespace], **options)
    running = asyncio.create_task(work)
    try:
        ready()
        await first_of(asyncio.wait([running]), stop.wait())
    finally:
        stopping.set()
        await running


def _read(body: kopf.Body) -> tuple[str, Spec]:
    spec = Spec.model_validate(dict(body.spec))
    return spec.agent or body.meta["name"], spec


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # Scanning needs rights over the whole cluster.
    settings.posting.enabled = False
    settings.persistence.finalizer = f"{GROUP}/undeploy"
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=GROUP)
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix=GROUP)
    # Behind a load balancer, a watch can die silently.
    settings.watching.server_timeout, settings.watching.client_timeout = 240, 270
    return settings


def _check_access(namespace: str) -> None:
    """Fails early if ParlAgents can't be listed. kopf would only log that, and go on waiting."""
    try:
        try:
            config.load_incluster_config()
        except config.ConfigException:
            config.load_kube_config()
        CustomObjectsApi().list_namespaced_custom_object(
            GROUP, VERSION, namespace, PLURAL, limit=1, _request_timeout=10
        )
    except config.ConfigException:
        raise ConfigError("the operator needs a pod's service account, or KUBECONFIG") from None
    except HTTPError:
        raise Unreachable("can't reach the Kubernetes API server") from None
    except ApiException as error:
        advice = "apply the chart's CRD" if error.status == 404 else "give it the chart's Role"
        raise ConfigError(
            f"can't list ParlAgents in {namespace}: {error.reason}; {advice}"
        ) from None
