"""The operator on kopf, which has a thread of its own: it takes over the event loop it runs on."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import kopf
from kubernetes import config
from kubernetes.client import ApiException, CustomObjectsApi
from urllib3.exceptions import HTTPError

from parl_infra.tasks import first_of
from parl_operator import modules
from parl_operator.resource import GROUP, PLURAL, VERSION, Phase, Spec, status
from parl_schemas.catalog import AgentEntry
from parl_schemas.errors import ConfigError, ParlError, Unreachable

log = logging.getLogger("parl")

_MOST_DELAY_S = 60
_DEPLOY_S = 300  # Storing a module would wait for ever while Redis is down.


class Fleet(Protocol):
    """`parl.Client` fits."""

    async def deploy(
        self,
        agent: str,
        wasm: bytes | None,
        *,
        version: str,
        weight: int,
        tools: Iterable[str] | None,
        limits: Mapping[str, int],
    ) -> AgentEntry: ...


async def serve(
    fleet: Fleet, namespace: str, ready: Callable[[], None], stop: asyncio.Event
) -> None:
    await asyncio.to_thread(_check_access, namespace)
    loop, registry, stopping = (
        asyncio.get_running_loop(),
        kopf.OperatorRegistry(),
        threading.Event(),
    )

    # Not on resuming: an operator that restarts must not undo a `parl rollback`.
    @kopf.on.create(GROUP, VERSION, PLURAL, registry=registry)
    @kopf.on.update(GROUP, VERSION, PLURAL, registry=registry)
    async def deploy(body: kopf.Body, patch: kopf.Patch, retry: int, **_: Any) -> None:
        if body.status.get("phase") == "Deployed" and _is_current(body):
            return  # Only its labels or annotations have changed.
        work = _deploy(fleet, body.meta["name"], namespace, Spec.model_validate(dict(body.spec)))
        phase, message = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        log.info("%s is %s: %s", body.meta["name"], phase, message)
        patch.status.update(status(phase, message, body.meta["generation"], dict(body.status)))
        if phase == "Pending":
            raise kopf.TemporaryError(message, delay=min(2**retry, _MOST_DELAY_S))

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


def _is_current(body: kopf.Body) -> bool:
    return bool(body.status.get("observedGeneration") == body.meta["generation"])


async def _deploy(fleet: Fleet, name: str, namespace: str, spec: Spec) -> tuple[Phase, str]:
    limits = spec.limits.model_dump(exclude_none=True)
    try:
        async with asyncio.timeout(_DEPLOY_S):
            entry = await fleet.deploy(
                spec.agent or name,
                await modules.fetch(spec.module, namespace) if spec.module else None,
                version=spec.version,
                weight=spec.weight,
                tools=spec.tools,
                limits=limits,
            )
    except (Unreachable, TimeoutError) as error:
        return "Pending", str(error) or "the fleet did not answer; run `parl doctor`"
    except ParlError as error:
        return "Failed", str(error).replace(", with --wasm", ", as module")
    return "Deployed", entry.traffic


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # It would need rights over the whole cluster.
    settings.posting.enabled = False
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=GROUP)
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix=GROUP)
    # A watch can die without a word, behind a load balancer.
    settings.watching.server_timeout, settings.watching.client_timeout = 240, 270
    return settings


def _check_access(namespace: str) -> None:
    """Without it kopf would only log, and go on waiting."""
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
