"""Compile the .proto files into the package: a descriptor and a type stub for each.

Usage: python proto/generate.py [OUTPUT_FOLDER]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
MODULES = {"caffe": "schema", "saved": "saved_schema"}
HEADER = "# Generated from proto/{}.proto by `make schema`.\n# mypy: ignore-errors\n"
FOOTERS = {"caffe": "\nfrom typing import Any\ndef __getattr__(forks_message: str) -> Any: ...\n"}


def generate(output: Path) -> None:
    for name, module in MODULES.items():
        with tempfile.TemporaryDirectory() as stubs:
            flags = [f"-I{HERE}", f"-o{output / module}.desc", f"--pyi_out={stubs}"]
            subprocess.run(
                [sys.executable, "-m", "grpc_tools.protoc", *flags, f"{name}.proto"], check=True
            )
            stub = Path(stubs, f"{name}_pb2.pyi").read_text()
        (output / f"{module}.pyi").write_text(HEADER.format(name) + stub + FOOTERS.get(name, ""))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent / "mpicaffe" / "formats")
