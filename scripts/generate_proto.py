"""Compile the package's .proto files against the API messages in the installed `temporalio` wheel.

With file names as arguments, compile only those.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2, empty_pb2
from google.rpc import status_pb2
from temporalio.api.workflowservice.v1 import request_response_pb2

ROOT = Path(__file__).resolve().parent.parent


def imported_descriptors() -> bytes:
    """The wheel has no .proto files, so imports are resolved from its descriptors."""
    files = {}
    pending = [module.DESCRIPTOR for module in (request_response_pb2, empty_pb2, status_pb2)]
    while pending:
        file = pending.pop()
        if file.name not in files:
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            pending.extend(file.dependencies)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()


def main() -> None:
    sources = [Path(name).resolve() for name in sys.argv[1:]]
    sources = sources or sorted((ROOT / "src").rglob("*.proto"))
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = Path(scratch, "imports.pb")
        descriptors.write_bytes(imported_descriptors())
        subprocess.run(
            [
                *(
                    sys.executable,
                    "-c",
                    "import sys, grpc_tools.protoc as p; exit(p.main(sys.argv))",
                ),
                f"--descriptor_set_in={descriptors}",
                f"--proto_path={ROOT / 'src'}",
                f"--python_out={scratch}",
                f"--mypy_out=quiet:{scratch}",
                *map(str, sources),
            ],
            check=True,
            env={**os.environ, "PATH": f"{plugins}{os.pathsep}{os.environ['PATH']}"},
        )
        for generated in Path(scratch).rglob("*_pb2.py*"):
            text = generated.read_text().replace("from temporal.api", "from temporalio.api")
            (ROOT / "src" / generated.relative_to(scratch)).write_text(text)


if __name__ == "__main__":
    main()
