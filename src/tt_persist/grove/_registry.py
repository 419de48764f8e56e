"""Loads Grove files into a registry, which gives their Temporal names, code and workers."""

import linecache
import os
import sys
import types
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from temporalio.client import Client, WorkflowHandle
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker, WorkerDeploymentConfig

from tt_persist.grove import _local as local
from tt_persist.grove._codegen.definitions import Names
from tt_persist.grove._codegen.modules import formatted, generate
from tt_persist.grove._language import program
from tt_persist.grove._language.checker import check
from tt_persist.grove._language.parser import version_of
from tt_persist.grove._language.scope import suggestion
from tt_persist.grove._language.source import GroveError, Problem, Source, SourceError
from tt_persist.grove.runtime import Module
from tt_persist.grove.runtime import _wire as wire


def load(*paths: str | os.PathLike[str]) -> "Registry":
    """Read and check Grove files. A folder stands for the `.grove` files in it, at any depth.

    Raises `SourceError` if the files have errors, and `GroveError` if one cannot be read. None of
    the Python functions that they name is imported.
    """
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            # Editors and archivers leave hidden copies of files.
            visible = path.rglob("[!.]*")
            found = sorted(x for x in visible if x.suffix.lower() == ".grove" and x.is_file())
            if not found:
                raise GroveError(f"there is no .grove file in {path}")
        files |= {each.resolve(): each for each in found}
    return Registry(check(Source.read(path) for path in files.values()))


class Registry:
    """The workflows and activities of a set of checked files, as `load` returns them.

    A `name` is `project::module::name::vN` or its dotted form. Without a version it means the
    latest, and the project and module can be left out where that leaves no doubt. A name that
    matches nothing, or more than one thing, raises `GroveError`.
    """

    def __init__(self, modules: Iterable[program.Module]) -> None:
        self._modules = {module.task_queue: module for module in modules}
        self._compiled: dict[str, Module] = {}
        self._workflows = [x.name for module in self._modules.values() for x in module.workflows]
        self._declared = [x for module in self._modules.values() for x in module.activities]
        self._activities = [each.name for each in self._declared]

    @property
    def task_queues(self) -> list[str]:
        """The task queue of each module that has a workflow or an activity, in sorted order."""
        return sorted({name.task_queue for name in self._workflows + self._activities})

    @property
    def warnings(self) -> list[Problem]:
        """The likely mistakes that do not stop the program from running, in source order."""
        found = (each for module in self._modules.values() for each in module.warnings)
        return sorted(found, key=lambda each: (each.path, each.line, each.column))

    def temporal_type(self, name: str) -> str:
        """Return the type under which Temporal knows a workflow or an activity."""
        return _find(name, self._workflows + self._activities, "workflow or activity").temporal_type

    def task_queue(self, name: str) -> str:
        """Return the task queue that serves a workflow or an activity."""
        return _find(name, self._workflows + self._activities, "workflow or activity").task_queue

    def generate(self) -> dict[str, str]:
        """Return the files that `grove compile` writes: each module's worker, by file name."""
        names = Names(taken=())
        return {
            f"{names.lower(f'{queue}_worker')}.py": formatted(generate(self._modules[queue]))
            for queue in self.task_queues
        }

    async def worker(
        self,
        client: Client,
        module: str,
        *,
        deployment_config: WorkerDeploymentConfig | None = None,
    ) -> Worker:
        """Return a worker for one module, such as `orders` or `acme::orders`, not yet running.

        The folders of the module's files are added to `sys.path`, its functions are imported, and
        its search attributes are registered. Raises `GroveError` if any of that fails.
        `deployment_config` is the SDK's, and makes it a versioned worker.
        """
        parts = _split(module)
        queues = [each for each in self.task_queues if _split(each)[-len(parts) :] == parts]
        if len(queues) != 1:
            known = ", ".join(queues or self.task_queues) or "none"
            raise GroveError(f"'{module}' is not one of the modules with work to do: {known}")
        self._find_functions(self._modules[queues[0]], stubbed=())
        return await self._compile(queues[0]).worker(client, deployment_config=deployment_config)

    async def start(
        self,
        client: Client,
        name: str,
        input: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
        signals: Iterable[tuple[str, object]] = (),
    ) -> WorkflowHandle[Any, Any]:
        """Start a workflow, send it `signals` (names with payloads), and return its handle.

        Raises `GroveError`, and starts nothing, if the input or a payload does not fit its type or
        has an unknown field. The handle's result is plain JSON.
        """
        found = _find(name, self._workflows, "workflow")
        compiled = self._compile(found.task_queue).workflow(found.temporal_type)
        argument = _packed(compiled.input, input, f"the input of {found}")
        hints = {signal.name: signal.payload for signal in compiled.signals}
        messages = []
        for signal, payload in signals:
            if signal not in hints:
                known = ", ".join(hints) or "none"
                raise GroveError(f"{found} waits for no signal '{signal}'; it waits for: {known}")
            messages.append((signal, _packed(hints[signal], payload, f"signal '{signal}'")))
        handle = await client.start_workflow(
            found.temporal_type,
            argument,
            id=id or f"{found.name}-{uuid.uuid4()}",
            task_queue=found.task_queue,
        )
        try:
            for signal, message in messages:
                await handle.signal(signal, message)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # It ended without needing the signal.
                raise
        return handle

    async def run(
        self,
        name: str,
        input: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
        signals: Iterable[tuple[str, object]] = (),
        stubs: Mapping[str, str] | None = None,
        timeout_seconds: float = 60,
    ) -> Any:
        """Run a workflow on an embedded server that skips time, and return its result as JSON.

        `signals` arrive before any time is skipped. `stubs` maps an activity, a `service.operation`
        or a `module.function` to the `module.function` that stands in for it. Every other function
        is called for real. Raises the SDK's `WorkflowFailureError` if the workflow fails, and
        `GroveError` if it has not ended after `timeout_seconds` of real time.
        """
        functions, operations = self._prepare_local_run(stubs or {})
        modules = list(map(self._compile, self._modules))
        async with local.embedded(modules, functions, operations) as client:
            handle = await self.start(client, name, input, id=id, signals=signals)
            await local.skip_time(client)
            return await local.result_within(handle, timeout_seconds)

    def real_functions(self, name: str, stubs: Mapping[str, str] | None = None) -> list[str]:
        """Return the functions, other than stubs, that `run` can call for this workflow."""
        stubbed, _ = self._prepare_local_run(stubs or {})
        found = _find(name, self._workflows, "workflow")
        (workflow,) = (x for x in self._modules[found.task_queue].workflows if x.name == found)
        called = {
            (action.endpoint.task_queue, action.endpoint.temporal_type)
            for step in workflow.steps
            for action in (step.action, step.compensation)
            if isinstance(action, program.Call)
        }
        functions = {
            each.function
            for each in self._declared
            if each.function and (each.name.task_queue, each.name.temporal_type) in called
        }
        return sorted(functions - stubbed.keys())

    def _prepare_local_run(self, stubs: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """Import the functions that have no stub. Return the stubs by function and by operation.

        A function is replaced in every activity that names it, so that no other way leads to it.
        """
        labels = {each.label for module in self._modules.values() for each in module.operations}
        functions: dict[str, str] = {}
        for target, stub in stubs.items():
            for function in () if target in labels else self._functions_of(target, labels):
                if functions.setdefault(function, stub) != stub:
                    raise GroveError(f"{function} has two stubs: {functions[function]} and {stub}")
        for module in self._modules.values():
            self._find_functions(module, stubbed=functions)
        return functions, {target: stub for target, stub in stubs.items() if target in labels}

    def _functions_of(self, target: str, operations: Collection[str]) -> list[str]:
        """Return the functions that a stub replaces. A name with no version means all versions."""
        if any(each.function == target for each in self._declared):
            return [target]
        try:
            name = _find(target, self._activities, "activity")
        except GroveError as error:
            known = ", ".join(sorted(operations)) or "none"
            message = f"cannot stub '{target}': {error} (the services' operations are: {known})"
            raise GroveError(message) from None
        if version_of(_split(target)[-1]) and len(_split(target)) > 1:
            named = [each for each in self._declared if each.name == name]
        else:
            named = [x for x in self._declared if replace(x.name, version=name.version) == name]
        if functions := [each.function for each in named if each.function]:
            return functions
        raise GroveError(f"cannot stub '{target}'; stub the operation that it fetches")

    def _compile(self, queue: str) -> Module:
        if queue not in self._compiled:
            text = generate(self._modules[queue])
            file_name = f"<grove {queue}>"
            # This lets tracebacks show the generated lines.
            linecache.cache[file_name] = (len(text), None, text.splitlines(True), file_name)
            module = types.ModuleType(queue)
            exec(compile(text, file_name, "exec"), vars(module))
            self._compiled[queue] = module.MODULE
        return self._compiled[queue]

    def _find_functions(self, module: program.Module, stubbed: Collection[str]) -> None:
        for path in module.paths:
            if (folder := str(path.resolve().parent)) not in sys.path:
                sys.path.insert(0, folder)
        problems = []
        compiled = self._compile(module.task_queue).activities.values()
        for declared, activity in zip(module.activities, compiled, strict=True):
            try:
                if activity.function and activity.function not in stubbed:
                    self._check_not_hidden(activity.function, declared.bound_at.path)
                    activity.find_function()
            except GroveError as error:
                problems.append(replace(declared.bound_at, message=str(error)))
        if problems:
            raise SourceError(problems)

    def _check_not_hidden(self, function: str, source: Path) -> None:
        """Refuse a function whose Python module is hidden by a namesake from another folder.

        Python imports one module of each name, though every folder may hold an `activities.py`.
        """
        package = function.partition(".")[0]
        imported = getattr(sys.modules.get(package), "__file__", None)
        folders = {path.resolve().parent for x in self._modules.values() for path in x.paths}
        specs = {folder: PathFinder.find_spec(package, [str(folder)]) for folder in folders}
        files = {folder: spec.origin for folder, spec in specs.items() if spec}
        own = files.get(source.resolve().parent)
        if own and imported and imported != own and imported in files.values():
            advice = "rename one, or give each module a process with --module"
            raise GroveError(f"{own} is hidden by {imported}; {advice}")


def _packed(hint: Any, value: object, what: str) -> RawValue:
    try:
        return wire.pack(wire.conform(hint, value, what, exact=True))
    except wire.TypeMismatch as error:
        raise GroveError(error.message) from None


def _split(name: str) -> list[str]:
    return name.replace("::", ".").split(".")


def _find(text: str, names: list[program.Name], kind: str) -> program.Name:
    parts = _split(text)
    version = version_of(parts[-1]) if len(parts) > 1 else None
    if version:
        parts.pop()
    found = [x for x in names if [x.project, x.module, x.name][-len(parts) :] == parts]
    if not found:
        hint = suggestion(parts[-1], (name.name for name in names if name.name != parts[-1]))
        raise GroveError(f"there is no {kind} '{text}'{hint}")
    places = sorted({f"{name.project}::{name.module}::{name.name}" for name in found})
    if len(places) > 1:
        raise GroveError(f"'{text}' could be {' or '.join(places)}")
    if version is None:
        return max(found)
    if (wanted := replace(found[0], version=version)) not in found:
        versions = ", ".join(f"v{name.version}" for name in sorted(found))
        raise GroveError(f"{places[0]} has no v{version}; it has {versions}")
    return wanted
