import json
import sys
from pathlib import Path

import pytest
import torch
from support.profiles import figures

from opsmith import library
from opsmith.distributed import fuse_all_reduce, matmul_all_reduce

PROGRAM = Path(__file__).parent / "ranks.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}


def torchrun(count, function):
    flags = "--standalone --local-addr=127.0.0.1 --nproc-per-node".split()
    return [sys.executable, "-m", "torch.distributed.run", *flags, str(count), PROGRAM, function]


def by_hand(count, function, folder):
    """Unlike torchrun, this leaves the others running when one dies."""
    place = f"STORE=file://{folder}/store WORLD_SIZE={count} RANK=$k LOCAL_RANK=$k"
    loop = f'for k in $(seq 0 {count - 1}); do {place} "$@" & done; wait'
    return ["sh", "-c", loop, "sh", sys.executable, PROGRAM, function]


def test_four_ranks_get_the_sum(run, tmp_path):
    assert run(by_hand(4, "results", tmp_path), **LOOPBACK).count("right") == 4


def test_the_profile_of_two_ranks(opsmith, opened):
    flags = "--launch-count=5", "--aic-metrics=BasicInfo"
    done = opsmith("profile", *flags, *torchrun(2, "pipeline"), **LOOPBACK)
    folders = sorted(str(p.parent.relative_to(done.root)) for p in done.root.rglob("profile.json"))
    assert folders == [f"device{k}/{n}/0" for k in (0, 1) for n in ("matmul_all_reduce", "relu")]
    (trace,) = done.root.glob("device1/*/0/trace.json")
    spans = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    lanes = {}
    for span in spans:
        lanes.setdefault((span["pid"], span["tid"]), []).append(
            (span["ts"], span["ts"] + span["dur"])
        )
    assert sorted(lanes) == [
        (f"device{k}", lane) for k in (0, 1) for lane in ("communication", "compute")
    ]
    for chunk in range(3):  # on one clock, no rank has a sum before every rank has its term
        computed = max(lanes[f"device{k}", "compute"][chunk][1] for k in (0, 1))
        assert all(lanes[f"device{k}", "communication"][chunk][1] > computed for k in (0, 1))
    own = figures(done.launches[2])
    sent, working = lanes["device1", "communication"], lanes["device1", "compute"]
    both = sum(max(min(b, d) - max(a, c), 0) for a, b in sent for c, d in working)
    assert own["hidden_share"] == pytest.approx(100 * both / own["communication_time"], abs=0.5)
    assert "hidden" in done.stderr
    page = opened(done.root / "report.html")
    page.get_by_role("button", name="matmul_all_reduce").first.click()
    page.wait_for_selector('body[data-ready="Timeline"]')
    assert "hidden" in page.locator("main").inner_text()
    assert page.locator("main canvas").count()


def test_when_a_rank_dies_the_others_raise_and_keep_their_profiles(opsmith, tmp_path):
    done = opsmith("profile", "--launch-count=5", *by_hand(2, "death", tmp_path), **LOOPBACK)
    assert done.stdout == "raised\n"
    for rank in (0, 1):
        assert (done.root / f"device{rank}/matmul_all_reduce/0/trace.json").exists()


@pytest.mark.needs("llvm-mca")
def test_the_simulator_refuses_a_collective(opsmith, tmp_path):
    command = "--soc-version=zen3", "--kernel-name=matmul", *by_hand(1, "pipeline", tmp_path)
    assert "collective" in opsmith("simulate", *command, status=1, **LOOPBACK).stderr


def test_mistakes():
    with pytest.raises(RuntimeError, match="init_process_group"):
        matmul_all_reduce(torch.ones(2, 2), torch.ones(2, 2))
    with pytest.raises(ValueError, match="chunks= must be above 0"):
        matmul_all_reduce(torch.ones(2, 2), torch.ones(2, 2), chunks=0)
    with pytest.raises(ValueError, match="split= must name tensors of matmul: a, b"):
        fuse_all_reduce(library.matmul, "x")
