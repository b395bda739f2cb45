"""Compiles one CUDA C++ file to PTX and, unless the output is that PTX, on to a fatbin.

It uses NVRTC rather than nvcc, so the host's C++ compiler has no say and every machine gets the
same PTX. Each cubin is assembled from that one PTX, which is also what the simulator runs.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARCHITECTURES = (80, 86, 89, 90, 100, 120)


class Library:
    """One of NVIDIA's libraries, whose calls all return zero for success."""

    def __init__(self, path: Path, prefix: str) -> None:
        self.functions, self.prefix = ctypes.CDLL(str(path)), prefix

    def attempt(self, name: str, *arguments: object) -> int:
        return int(self.functions[self.prefix + name](*arguments))

    def call(self, name: str, *arguments: object) -> None:
        if status := self.attempt(name, *arguments):
            sys.exit(f"{self.prefix}{name} failed with status {status}")

    def fetch(self, handle: ctypes.c_void_p, size_call: str, data_call: str) -> bytes:
        size = ctypes.c_size_t()
        self.call(size_call, handle, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        self.call(data_call, handle, data)
        return data.raw


def c_strings(strings: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(strings))(*(s.encode() for s in strings))


def compile_ptx(toolchain: Path, source: Path, architecture: int, includes: list[Path]) -> bytes:
    folder = toolchain / "cuda_nvrtc/lib"
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))  # NVRTC opens it by name
    nvrtc, program = Library(folder / "libnvrtc.so.12", "nvrtc"), ctypes.c_void_p()
    nvrtc.call("CreateProgram", ctypes.byref(program), source.read_bytes(), str(source).encode(), 0, None, None)
    options = [f"--gpu-architecture=compute_{architecture}", "--std=c++17", "-default-device", "-DNDEBUG"]
    options += [f"-I{path}" for path in [source.parent, *includes, *sorted(toolchain.glob("*/include"))]]
    failed = nvrtc.attempt("CompileProgram", program, len(options), c_strings(options))
    sys.stderr.write(nvrtc.fetch(program, "GetProgramLogSize", "GetProgramLog").rstrip(b"\0").decode())
    if failed:
        sys.exit(f"{source} did not compile")
    return nvrtc.fetch(program, "GetPTXSize", "GetPTX").rstrip(b"\0")


def assemble(toolchain: Path, ptx: Path, architecture: int) -> tuple[bytes, str]:
    """Gives a cubin and ptxas's report on it. A spill, or any other use of local memory, is an error."""
    with tempfile.NamedTemporaryFile() as cubin:
        command = [toolchain / "cuda_nvcc/bin/ptxas", f"--gpu-name=sm_{architecture}", "--verbose"]
        command += ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error", ptx, "-o", cubin.name]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{ptx} did not assemble for sm_{architecture}:\n{done.stderr}")
        return Path(cubin.name).read_bytes(), done.stderr


def bundle(toolchain: Path, name: str, ptx: bytes, architecture: int, cubins: dict[int, bytes]) -> bytes:
    nvfatbin, handle = Library(toolchain / "nvfatbin/lib/libnvfatbin.so.12", "nvFatbin"), ctypes.c_void_p()
    # Uncompressed, so that old drivers and the simulator can read it.
    nvfatbin.call("Create", ctypes.byref(handle), c_strings(["-compress=false"]), ctypes.c_size_t(1))
    for target, cubin in cubins.items():
        nvfatbin.call("AddCubin", handle, cubin, ctypes.c_size_t(len(cubin)), b"%d" % target, name.encode())
    nvfatbin.call("AddPTX", handle, ptx, ctypes.c_size_t(len(ptx)), b"%d" % architecture, name.encode(), b"")
    return nvfatbin.fetch(handle, "Size", "Get")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path, help="a .ptx file, or a .fatbin, which gets a .ptx and a .log beside it")
    parser.add_argument("--toolchain", type=Path, required=True, help="where requirements-cuda.txt is installed")
    parser.add_argument("--architecture", type=int, default=ARCHITECTURES[0], help="the oldest that it must run on")
    parser.add_argument("--include", type=Path, action="append", default=[])
    args = parser.parse_args()

    toolchain, ptx_path = args.toolchain / "nvidia", args.output.with_suffix(".ptx")
    ptx = compile_ptx(toolchain, args.source, args.architecture, args.include)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    ptx_path.write_bytes(ptx)
    if args.output == ptx_path:
        return
    targets = [target for target in ARCHITECTURES if target >= args.architecture]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cubins, reports = zip(*pool.map(lambda target: assemble(toolchain, ptx_path, target), targets), strict=True)
    args.output.with_suffix(".log").write_text("".join(reports))
    by_target = dict(zip(targets, cubins, strict=True))
    args.output.write_bytes(bundle(toolchain, args.source.stem, ptx, args.architecture, by_target))


if __name__ == "__main__":
    main()
