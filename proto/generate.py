"""Regenerate the wire code from the .proto files here. With --check, only report drift."""

import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

HERE = Path(__file__).resolve().parent
PACKAGE = "scalebridge/rpc/generated"
TARGET = HERE.parent / "server" / PACKAGE

# The contract fixes our package name, so in protobuf's default pool our symbols would collide
# with anyone else's build of the same contract.
PRIVATE_POOL = {
    "from google.protobuf import descriptor_pool as _descriptor_pool": (
        "from scalebridge.rpc.generated import POOL as _POOL"
    ),
    "_descriptor_pool.Default()": "_POOL",
}


def generate() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        arguments = [
            "protoc",
            f"--proto_path={PACKAGE}={HERE}",
            f"--proto_path={files('grpc_tools') / '_proto'}",
            f"--python_out={out}",
            f"--pyi_out={out}",
            *(f"{PACKAGE}/{source.name}" for source in sorted(HERE.glob("*.proto"))),
        ]
        if protoc.main(arguments):
            sys.exit("protoc failed")
        generated = {path.name: path.read_text() for path in Path(out, PACKAGE).iterdir()}
    for old, new in PRIVATE_POOL.items():
        generated = {name: text.replace(old, new) for name, text in generated.items()}
    return generated


def main() -> None:
    wanted = generate()
    present = {path.name: path.read_text() for path in TARGET.glob("*_pb2.py*")}
    drifted = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if drifted and "--check" in sys.argv:
        sys.exit(f"generated code is out of date ({', '.join(drifted)}); run `make proto`")
    for name in drifted:
        if name in wanted:
            (TARGET / name).write_text(wanted[name])
        else:
            (TARGET / name).unlink()


if __name__ == "__main__":
    main()
