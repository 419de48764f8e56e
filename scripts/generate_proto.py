"""Generate a module and its type stub from each of the package's .proto files.

With file names as arguments, generate only for those.

The modules are not protoc's own Python output, which refuses every runtime older than protoc.
They embed the file's descriptor in the form that protobuf 3.20 introduced, which later runtimes
promise to load: https://protobuf.dev/support/cross-version-runtime-guarantee/#python
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import empty_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.rpc import status_pb2
from temporalio.api.workflowservice.v1 import request_response_pb2

SOURCE_ROOT = Path(__file__).resolve().parent.parent / "src"

MODULE = '''\
"""Generated from {source} by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

{imports}
DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile({descriptor!r})

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "{module}", globals())
'''


def imported_descriptors() -> bytes:
    """Return the descriptors of what our files import: `temporalio` ships no .proto files."""
    files = {}
    pending = [module.DESCRIPTOR for module in (request_response_pb2, empty_pb2, status_pb2)]
    while pending:
        file = pending.pop()
        if file.name not in files:
            files[file.name] = FileDescriptorProto.FromString(file.serialized_pb)
            pending.extend(file.dependencies)
    return FileDescriptorSet(file=files.values()).SerializeToString()


def module_name(proto: str) -> str:
    name = proto.removesuffix(".proto").replace("/", ".") + "_pb2"
    return name.replace("temporal.api.", "temporalio.api.")


def module_text(file: FileDescriptorProto) -> str:
    imported = (module_name(proto).rpartition(".") for proto in file.dependency)
    return MODULE.format(
        source=file.name,
        imports="".join(f"from {package} import {name} as _\n" for package, _, name in imported),
        descriptor=file.SerializeToString(deterministic=True),
        module=module_name(file.name),
    )


def generate(sources: list[Path]) -> dict[Path, str]:
    """Return the text of each file that is generated from `sources`, by its path."""
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as scratch:
        imported, compiled = Path(scratch, "imported.pb"), Path(scratch, "compiled.pb")
        imported.write_bytes(imported_descriptors())
        subprocess.run(
            [
                sys.executable,
                "-c",
                "import sys, grpc_tools.protoc as p; exit(p.main(sys.argv))",
                f"--descriptor_set_in={imported}",
                f"--proto_path={SOURCE_ROOT}",
                f"--descriptor_set_out={compiled}",
                f"--mypy_out=quiet:{scratch}",
                *map(str, sources),
            ],
            check=True,
            env={**os.environ, "PATH": f"{plugins}{os.pathsep}{os.environ['PATH']}"},
        )
        generated = {}
        for file in FileDescriptorSet.FromString(compiled.read_bytes()).file:
            stem = file.name.removesuffix(".proto") + "_pb2"
            stub = Path(scratch, f"{stem}.pyi").read_text()
            stub = stub.replace("from temporal.api", "from temporalio.api")
            generated[SOURCE_ROOT / f"{stem}.pyi"] = stub
            generated[SOURCE_ROOT / f"{stem}.py"] = module_text(file)
        return generated


def main() -> None:
    sources = [Path(name).resolve() for name in sys.argv[1:]]
    for path, text in generate(sources or sorted(SOURCE_ROOT.rglob("*.proto"))).items():
        path.write_text(text)


if __name__ == "__main__":
    main()
