"""The generated modules and stubs are checked in, so they can fall behind their .proto files."""

from scripts.generate_proto import SOURCE_ROOT, generate


def test_the_generated_files_match_the_proto_files():
    expected = generate(sorted(SOURCE_ROOT.rglob("*.proto")))
    found = {
        path: path.read_text() for path in SOURCE_ROOT.rglob("*_pb2.py*") if path.suffix != ".pyc"
    }
    assert expected
    stale = [path for path in expected.keys() | found if expected.get(path) != found.get(path)]
    assert not stale, "run `make proto`, and delete what has no .proto file"
