"""Draw which parts of tt_persist import which, as a Mermaid flowchart on standard output.

With a package's name, such as `_kinds`, draw the modules inside it instead.
"""

import argparse
import itertools

import grimp

ROOT = "tt_persist"
ROLES = f"{ROOT}._roles"
# Nearly everything imports these, and their arrows would hide the rest.
UBIQUITOUS = {f"{ROOT}.{name}" for name in ("__main__", "_api", "_runtime", "errors", "metrics")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?")
    parser.add_argument("--all", action="store_true", help="keep _api, errors and the like")
    arguments = parser.parse_args()
    graph = grimp.build_graph(ROOT, cache_dir=None)
    package = f"{ROOT}.{arguments.package}" if arguments.package else ROOT
    if package not in graph.modules:
        parser.error(f"there is no package {package}")
    children = graph.find_children(package) - (set() if arguments.all else UBIQUITOUS)
    if ROLES in children:
        children = (children - {ROLES}) | graph.find_children(ROLES)
    parts = sorted(children)
    print("flowchart LR")
    for part in parts:
        print(f'  {node(part)}["{part.rpartition(".")[2]}"]')
    for importer, imported in itertools.permutations(parts, 2):
        if graph.direct_import_exists(importer=importer, imported=imported, as_packages=True):
            print(f"  {node(importer)} --> {node(imported)}")


def node(module: str) -> str:
    """Prefixed, since Mermaid reserves words such as `end` and `graph`."""
    return f"_{module.rpartition('.')[2]}"


if __name__ == "__main__":
    main()
