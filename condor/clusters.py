"""A Dask client for a cluster that is named: by its address, or by a class that briki starts and stops."""

import inspect
import logging
import pkgutil
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask_jobqueue import HTCondorCluster, JobQueueCluster
from distributed import Client, Scheduler, Security

from briki.atomic import cache_folder
from briki.condor.choice import DEFAULT_WORKERS, Choice
from briki.condor.schedd import Queue, condor, last_words
from briki.errors import BrikiError

Watch = Callable[[int], None]

_LOOPBACK = "127.0.0.1:0"
_CERTIFICATE, _KEY = "briki.crt", "briki.key"
_REPLACED_WITHIN = 60  # seconds


class _SentKeys(Security):
    """Keys that a worker finds in its job's own folder."""

    def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
        sent = {"ca_file": _CERTIFICATE, "cert": _CERTIFICATE, "key": _KEY} if role == "worker" else {}
        return super().get_tls_config_for_role(role) | sent


def _job_class(base: type, queue: Queue, keys: list[Path]) -> type:
    """A site's job class, changed at the last moment, since sites rewrite the directives that they are given."""

    def job_script(job: Any) -> str:
        own, header = job.job_header_dict, job.job_header_dict | queue.directive
        if keys:
            sent = [header.get("transfer_input_files"), *map(str, keys)]
            header |= {"transfer_input_files": ",".join(filter(None, sent)), "encrypt_input_files": _KEY}
            header = {"should_transfer_files": "YES", "transfer_output_files": '""'} | header
        job.job_header_dict = header
        try:
            return base.job_script(job)  # type: ignore[attr-defined]
        finally:
            job.job_header_dict = own

    return type(base.__name__, (base,), {"job_script": job_script})


def _watch(queue: Queue, logs: Path) -> Watch:
    last_alive, ever_joined = time.monotonic(), False

    def watch(threads: int) -> None:
        nonlocal last_alive, ever_joined
        try:
            jobs = queue.jobs()
        except BrikiError:  # a busy schedd, or a site without HTCondor's tools
            return
        queue.explain(jobs)
        ever_joined |= threads > 0
        if jobs or threads:
            last_alive = time.monotonic()
            return
        words = next(filter(None, map(last_words, sorted(logs.glob("*.err")))), "")
        if (words and not ever_joined) or time.monotonic() - last_alive > _REPLACED_WITHIN:
            raise BrikiError(
                "HTCondor's jobs ended without joining the scheduler. Check that the nodes have the 'python' of the "
                f"cluster's settings. If they cannot call back, use --cluster htcondor-jobs.{words}"
            )

    return watch


def _on_htcondor(kind: type[HTCondorCluster], options: dict[str, Any], stack: ExitStack) -> Watch:
    """Add fresh keys that travel with each job and a tag to `options`, and see that the jobs are removed."""
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="htcondor-", dir=cache_folder())))
    queue, keys = Queue(secrets.token_hex(8)), []
    stack.callback(queue.remove)
    if "security" not in options:
        options["security"] = security = _SentKeys.temporary()
        keys = [folder / _CERTIFICATE, folder / _KEY]
        for path, text in zip(keys, (security.tls_worker_cert, security.tls_worker_key), strict=True):
            path.write_text(text)
    if kind is HTCondorCluster:
        condor(["condor_version"])
        defaults = {"cores": 1, "memory": "2 GB", "disk": "2 GB", "python": shlex.quote(sys.executable)}
        defaults |= {"log_directory": str(folder), "death_timeout": 60}
        for key, value in defaults.items():
            options.setdefault(key, dask.config.get(f"jobqueue.htcondor.{key}", None) or value)
        options.setdefault("processes", options["cores"])
    options["job_cls"] = _job_class(options.get("job_cls", kind.job_cls), queue, keys)
    return _watch(queue, Path(options.get("log_directory") or folder))


def _private_scheduler(**options: Any) -> Scheduler:
    options["dashboard_address"] = _LOOPBACK
    return Scheduler(**options)


def _start(choice: Choice, stack: ExitStack) -> tuple[Any, Watch | None]:
    try:
        kind = pkgutil.resolve_name(choice.kind)
    except (ImportError, AttributeError, ValueError) as error:
        raise BrikiError(
            f"cluster: {choice.kind} cannot be imported ({error}). Install its package, or check the name."
        ) from None
    options, watch = dict(choice.options), None
    if inspect.isclass(kind) and issubclass(kind, JobQueueCluster):
        if issubclass(kind, HTCondorCluster):
            watch = _on_htcondor(kind, options, stack)
        else:
            options = {"security": True, "shared_temp_directory": str(cache_folder())} | options
        if "dashboard_address" not in options.get("scheduler_options", {}):
            options.setdefault("scheduler_cls", _private_scheduler)
        job = options.get("job_cls") or getattr(kind, "job_cls", None)
        extra = dask.config.get(f"jobqueue.{getattr(job, 'config_name', '')}.worker-extra-args", None) or []
        options["worker_extra_args"] = ["--dashboard-address", _LOOPBACK, *options.get("worker_extra_args", extra)]
        options.setdefault("silence_logs", logging.CRITICAL)
    elif "dashboard_address" in inspect.signature(kind).parameters:
        options.setdefault("dashboard_address", _LOOPBACK)
    if isinstance(options.get("security"), dict):
        options["security"] = Security(**options["security"])
    try:
        cluster = stack.enter_context(kind(**options))
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("job_kwargs=")[0]
        raise BrikiError(f"cluster: {choice.kind} did not start: {cause} Check the cluster's settings.") from error
    # A task takes longer than this, so there is a worker for each task that waits.
    cluster.adapt(minimum=1, maximum=choice.workers or DEFAULT_WORKERS, target_duration="100ms", wait_count=30)
    return cluster, watch


@contextmanager
def connected(choice: Choice) -> Iterator[tuple[Client, Watch | None]]:
    """A client, and a function to call now and then with the cluster's threads, which stops a hopeless wait."""
    with ExitStack() as stack:
        cluster, watch = (choice.kind, None) if choice.is_address else _start(choice, stack)
        try:
            client = Client(cluster, set_as_default=False, **choice.options if choice.is_address else {})
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            raise BrikiError(
                f"cluster: no scheduler answers at {choice.kind} ({error}). "
                "Check that it runs, and for TLS that Dask's configuration has its keys."
            ) from error
        with client:
            yield client, watch
