"""Slide to table: zoo against LazySlide, WSInfer and TIAToolbox, with one network, tile size and slide, in one run.

    python benchmarks/slides.py                                     # LazySlide on every case, the others on the first
    python benchmarks/slides.py --peers lazyslide --cases 224 --tiles 3000

Needs Linux. The peers are installed under .peers/ on first use, and the synthetic slides are kept there.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe

from zoo.parallel import cores
from zoo.progress import say
from zoo.spec import Task, TileSpec
from zoo.synthetic.tissue import GLASS, Look, draw_tissue
from zoo.synthetic.writer import Codec, write_slide

HERE = Path(__file__).resolve().parent
HOME = HERE.parent / ".peers"
PEERS = {
    "lazyslide": ("LazySlide 0.13", ["lazyslide==0.13.*", "fastslide"]),
    "wsinfer": ("WSInfer 0.6.1", ["wsinfer==0.6.1", "zarr<3"]),
    "tiatoolbox": ("TIAToolbox 2.1.3", ["tiatoolbox==2.1.3"]),
}
SLOWEST_RATE = 15  # Tiles per second, below which a peer is taken to have hung.
CHARM = TileSpec(1000, 0.25, overlap=0.5)
CASES: dict[str, tuple[TileSpec, Codec]] = {
    "224": (TileSpec(224, 0.5), "jpeg"),
    "150": (TileSpec(150, 0.5, input_px=150), "jpeg"),
    "charm": (CHARM, "jpeg"),
    "224-j2k": (TileSpec(224, 0.5), "jpeg2000"),
    "charm-j2k": (CHARM, "jpeg2000"),
}
# Thread limits and a ban on bytecode would slow one tool more than another, and none needs to look anything up.
_UNSET = ("_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.endswith(_UNSET)} | {
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


def installed(peer: str) -> Path:
    """Return the Python of a peer's environment. It sees ours, so torch is installed again only if the peer pins it."""
    home = HOME / peer
    python = home / "bin" / "python"
    if not (home / ".installed").exists():
        say(f"Installing {PEERS[peer][0]} in {home}.")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
        (next(home.glob("lib/*/site-packages")) / "project.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[peer][1]], check=True)
        (home / ".installed").touch()
    return python


def slide_of(tiles: int, codec: Codec) -> Path:
    """Return a 40x slide with an oval of tissue that holds about so many tiles of 224 px at 0.5 microns."""
    path = HOME / "slides" / f"{tiles}-{codec}.svs"
    if path.exists():
        return path
    say(f"Writing {path}.")
    radius = 448 * np.sqrt(tiles / np.pi)
    width, height = round(2.9 * radius), round(2 * radius)
    pattern = draw_tissue(1024, 1024, Look(spacing_px=38, radius_px=9), np.ones(3), np.random.default_rng(0))

    def render(x: int, y: int, w: int, h: int) -> np.ndarray:
        rows, columns = np.arange(y, y + h), np.arange(x, x + w)
        pixels = pattern.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
        across, down = (columns - width / 2) / (1.2 * radius), (rows - height / 2) / (radius / 1.2)
        pixels[across**2 > 1 - down[:, None] ** 2] = GLASS
        return pixels

    return write_slide(path, render, (width, height), 0.25, codec, quality=70)


def model_of(tile: TileSpec, folder: Path) -> Path:
    """Save a ResNet-18 with random weights, which cost as much to run as any."""
    import torch

    from zoo import ResNet18PatchClassifier
    from zoo.training.bundling import stored_module

    torch.manual_seed(0)
    module = ResNet18PatchClassifier(tasks=[Task("label", tuple("abcdefgh"))], pretrained=False)
    stored_module(module, tile).save(folder)
    return folder


class Failed(Exception):
    pass


def call(*command: object, limit_s: float | None = None) -> float:
    """Run a command, and return the seconds that it took. None of its loader workers outlives it."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], env=ENVIRONMENT, stdout=log, stderr=log, process_group=0)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit_s)
            seconds = time.perf_counter() - start
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait():
            log.seek(0)
            raise Failed(f"{command[0]} ended with {process.returncode} after {seconds:.0f} s:\n{log.read()[-2000:]}")
    return seconds


def measure(
    tool: str, jobs: list[dict[str, Any]], repeats: int, scratch: Path, limit_s: float | None = None
) -> dict[str, Any]:
    python = sys.executable if tool == "zoo" else installed(tool)
    say(f"Timing {tool}: {', '.join(job['case'] for job in jobs)}.")
    start = time.time()
    # -P keeps this folder, whose files are named like libraries' modules, off the tool's path.
    call(
        python,
        "-P",
        HERE / "slides_peers.py",
        tool,
        json.dumps(jobs),
        repeats,
        scratch / "result.json",
        limit_s=limit_s,
    )
    results = json.loads((scratch / "result.json").read_text())
    results[jobs[0]["case"]]["cold_s"] = results.pop("first_table_at") - start
    return results


def row(case: str, tool: str, result: dict[str, Any], ours: dict[str, Any]) -> str:
    tile, codec = CASES[case]
    rate = result["tiles"] / result["seconds"]
    cells = [
        f"{tile.size_px} px{', 50% overlap' * bool(tile.overlap)}, {'JPEG' if codec == 'jpeg' else 'JPEG 2000'}",
        tool,
        f"{result['tiles']:,}",
        f"{rate:.0f}",
        "" if result is ours else f"{ours['tiles'] / ours['seconds'] / rate:.1f}x",
        f"{result['network_rate']:.0f} ({rate / result['network_rate']:.0%})" if result is ours else "",
        f"{result['cold_s']:.1f}" if "cold_s" in result else "",
        f"{result['peak_mb']:,.0f} ({result['extra_mb']:,.0f})",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:4])
    parser.add_argument("--every-peer", action="store_true", help="time all the peers on all the cases")
    parser.add_argument("--tiles", type=int, default=500, help="the tissue's area, in tiles of 224 px at 0.5 microns")
    parser.add_argument("--repeats", type=int, default=1, help="pairs of warm calls, of which the fastest counts")
    args = parser.parse_args()
    if (load := os.getloadavg()[0]) > cores() / 4:
        say(f"The load is {load:.1f}. Other work slows the peers' torch threads more than zoo, and inflates its lead.")

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ENVIRONMENT["XDG_CACHE_HOME"] = str(scratch / "cache")
        jobs, ours, first_s = [], {}, []
        for case in args.cases:
            tile, codec = CASES[case]
            slide, model = slide_of(args.tiles, codec), model_of(tile, scratch / case)
            jobs.append(asdict(tile) | {"case": case, "slide": str(slide), "model": str(model)})
            command = (sys.executable, "-m", "zoo", "predict", model, slide, "--out")
            if all(job["input_px"] != tile.input_px for job in jobs[:-1]):  # Converts the network, once for good.
                first_s.append(call(*command, scratch / f"first-{case}"))
            ours |= measure("zoo", jobs[-1:], args.repeats, scratch)
            ours[case]["cold_s"] = call(*command, scratch / f"cold-{case}")
        theirs: dict[str, dict[str, Any]] = {peer: {} for peer in args.peers}
        for peer in args.peers:
            share = jobs if args.every_peer or peer == args.peers[0] else jobs[:1]
            limit_s = 60 + (1 + 2 * args.repeats * len(share)) * args.tiles / SLOWEST_RATE
            try:
                theirs[peer] = measure(peer, share, args.repeats, scratch, limit_s)
            except Failed as error:
                say(str(error))

    machine = f"{describe()}; load {load:.1f} at the start"
    print(f"{machine}. ResNet-18 on a synthetic 40x slide.\n")
    print(
        "| Tiles | Tool | Count | Warm, tiles/s | zoo's lead | Network alone, tiles/s (share reached) "
        "| Cold command, s | Peak MB (beyond the model) |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for case in args.cases:
        print(row(case, "zoo", ours[case], ours[case]))
        for peer, results in theirs.items():
            if case in results:
                print(row(case, PEERS[peer][0], results[case], ours[case]))
    print(
        f"\nzoo's cold command also draws the heatmap. Its first ever, which converts the network: {first_s[0]:.1f} s."
    )
    print("Memory is the main process's, without the peers' loader workers.")
    if failed := [peer for peer, results in theirs.items() if not results]:
        raise SystemExit(f"No result for {', '.join(failed)}: see above.")


if __name__ == "__main__":
    main()
