"""Tries each thing that mawl depends on, and says how to mend what fails."""

from __future__ import annotations

import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from mawl import probe, sandbox, state
from mawl.adapters import Adapter
from mawl.errors import MawlError
from mawl.export.address import Address
from mawl.export.transports import Failure, transport_for
from mawl.installation import installation
from mawl.policy import Policy, load
from mawl.policy_tools.lint import lint
from mawl.store import TraceStore


@dataclass(frozen=True)
class Result:
    check: str
    state: Literal["ok", "unused", "failed"]
    detail: str
    remedy: str | None = None


def examine(policy_file: Path | None, endpoint: str | None, workflow: Path | None = None) -> Iterator[Result]:
    versions = f"mawl {metadata.version('mawl')}, opentelemetry-sdk {metadata.version('opentelemetry-sdk')}"
    yield Result("python", "ok", f"{platform.python_version()} at {sys.executable}; {versions}")
    yield from _adapters()
    verdict, policy = _policy(policy_file)
    yield verdict
    yield _store()
    yield _state()
    yield _endpoint(endpoint)
    policies = [policy] if policy else []
    if workflow:
        verdict, policy = _workflow(workflow)
        policies += [policy] if policy else []
        yield verdict
    yield _sandbox(needed=any(tool.isolation for policy in policies for tool in policy.tools.values()))


def _adapters() -> list[Result]:
    adapters = installation.adapters
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(_adapter, adapters.known, adapters.known.values()))
    results += [Result(name, "failed", *why) for name, why in adapters.broken.items()]
    return sorted(results, key=lambda result: result.check)


def _adapter(name: str, adapter: Adapter) -> Result:
    """Have each installed framework try a call that a policy denies, in a process of its own."""
    first_hooks = {hook.distribution: hook for hook in reversed(adapter.hooks)}
    installed = {hook: version for hook in reversed(first_hooks.values()) if (version := hook.installed)}
    if not installed:
        return Result(name, "unused", f"{adapter.hooks[0].distribution} is not installed")
    sys.stderr.write(f"Trying {name}...\n")  # in one write, since the probes start on several threads
    if problem := probe.in_subprocess(name):
        return Result(
            name, "failed", problem.cause, f"{problem.remedy}, or run it unchecked with --skip {name}."
        )
    versions = ", ".join(
        f"{hook.distribution} {version}{' (newer than those tested)' * hook.is_untested(version)}"
        for hook, version in installed.items()
    )
    proof = "a scripted call was denied, and did not run" if adapter.probe else "hooked; it has no probe"
    return Result(name, "ok", f"{versions}: {proof}")


def _policy(file: Path | None) -> tuple[Result, Policy | None]:
    if file is None:
        return Result("policy", "unused", "none is given, by --policy or MAWL_POLICY"), None
    try:
        policy = load(file)
    except MawlError as error:
        return Result(
            "policy", "failed", str(error), "No app starts under a policy that does not load."
        ), None
    if errors := sum(remark.severity == "error" for remark in lint(policy)):
        return Result(
            "policy", "failed", f"{file} has errors ({errors})", f"See: mawl policy check {file}"
        ), policy
    return Result("policy", "ok", f"{file}, in {policy.mode} mode"), policy


def _workflow(file: Path) -> tuple[Result, Policy | None]:
    from mawl import workflows
    from mawl.workflows.execution.runner import preflight

    try:
        workflow = workflows.load(file)
        with redirect_stdout(sys.stderr):
            served = preflight(workflow)
    except MawlError as error:
        return Result("workflow", "failed", str(error), "`mawl run` would stop here too."), None
    models = dict.fromkeys(workflow.spec.model_of(agent).name for agent in workflow.spec.agents)
    found = [
        f"{file} loads, with {', '.join(workflow.spec.agents)}",
        f"model: {', '.join(models)} (not asked)",
        *(f"{server} serves {', '.join(tools) or 'no tool'}" for server, tools in served.items()),
    ]
    return Result("workflow", "ok", "; ".join(found)), workflow.policy


def _store() -> Result:
    store = TraceStore.default()
    try:
        files = len(store.segments())
        nearest = next(
            folder for folder in (store.root / "traces", store.root, *store.root.parents) if folder.exists()
        )
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(b"mawl")
            probe.flush()
            os.fsync(probe.fileno())
    except (MawlError, OSError) as error:
        return Result("store", "failed", str(error), "Point MAWL_STORE at a folder that you can write to.")
    waiting = "; some spans are undelivered, which `mawl export` sends" if store.unsent() else ""
    return Result("store", "ok", f"{store.root} can be written (files: {files}){waiting}")


def _state() -> Result:
    remedy = "Mend the store, or point MAWL_STATE_URL at another."
    try:
        address = state.Address.default()
        if address.file and not address.file.exists():
            return Result("state", "unused", f"{address.file} is made when a policy first needs it")
        store = address.open()
    except MawlError as error:
        return Result("state", "failed", str(error), remedy)
    try:
        # A write, which expires in a second, since a replica would answer a read.
        store.transact(lambda transaction: transaction.edit(state.Subject.of(None, "doctor"), 1))
    except state.StateError as error:
        return Result("state", "failed", f"{store.name} cannot be used: {error}", remedy)
    finally:
        store.close()
    return Result("state", "ok", f"{store.name} can be read and written")


def _endpoint(endpoint: str | None) -> Result:
    """An empty export request is valid OTLP, so it tests the whole way there and leaves nothing behind."""
    try:
        where = Address.parse(endpoint) if endpoint else Address.from_environment()
        if where is None:
            return Result("endpoint", "unused", "none is given, by --endpoint or OTEL_EXPORTER_OTLP_ENDPOINT")
        with closing(transport_for(where)) as transport:
            transport.send({"resourceSpans": []})
    except (MawlError, Failure) as error:
        remedy = (
            "See that the collector is up, that the port fits OTEL_EXPORTER_OTLP_PROTOCOL (4318 for HTTP, "
            "4317 for grpc), and that OTEL_EXPORTER_OTLP_HEADERS has any key that it needs."
        )
        return Result("endpoint", "failed", str(error), remedy)
    return Result("endpoint", "ok", f"{where} takes OTLP")


def _sandbox(*, needed: bool) -> Result:
    try:
        sandbox.run("true")
    except sandbox.SandboxError as error:
        remedy = "Install bubblewrap, and allow user namespaces. Only mawl.sandbox needs them."
        return Result("sandbox", "failed" if needed else "unused", str(error), remedy)
    return Result("sandbox", "ok", "bubblewrap runs a command")
