"""`gpusketch features` and `gpusketch accuracy`."""

import errno
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gpusketch as gs
from tests.truth import assert_close

MAIN = "features train.csv --label-column -1 --components 300 -o out.npy --device cpu"


@pytest.fixture
def train(command, digits):
    x, y = digits[0][:40].astype("f4"), digits[1][:40]
    header = ",".join([*(f"pixel {i}" for i in range(64)), "digit"])
    np.savetxt("train.csv", np.column_stack([x, y]), "%.9g", ",", header=header, comments="")
    return x, y


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", gs.PolynomialSketch(n_components=300, random_state=0)),
        (
            "--degree 3 --gamma 2 --coef0 1 --method recursive --seed 4",
            gs.PolynomialSketch(3, 2.0, 1.0, 300, "recursive", 4),
        ),
        ("--kernel RBF", gs.RBFSketch(n_components=300, random_state=0)),
    ],
)
def test_gives_the_estimators_features_and_its_model(
    command, train, device, options, model, nothing_proven, monkeypatch
):
    monkeypatch.setattr("gpusketch.features.feature_map.STREAMED_BYTES", 10_000)
    result, (x, y) = command(MAIN, options, f"--device {device}"), train
    assert_close(np.load("out.npy"), model.fit_transform(x))
    assert np.load("out.npy").dtype == "f4" and np.load("out.labels.npy").tolist() == y.tolist()
    saved = gs.load("out.model.npz")
    assert saved.get_params() == model.get_params()
    assert_close(saved.transform(x), np.load("out.npy"))
    for fact in (f"backend          {device}", "rows/s", "check  passed", f"error     {model.kernel_error(x):.2%}"):
        assert fact in result.out


def test_the_printed_command_gives_a_test_set_the_same_map(command, train):
    summary = command(MAIN, ["--ignore-column", "Pixel 3", "-o", "it's $HOME.npy"]).out
    lines = Path("train.csv").read_text().splitlines()
    Path("TEST_FILE").write_text("\n".join(lines[:1] + lines[30:]))
    assert command(shlex.split(summary.partition("for a test set")[2])[1:]).status == 0
    assert_close(np.load("test_features.npy"), np.load("it's $HOME.npy")[29:])


@pytest.mark.parametrize("first", [0, 1])
def test_a_libsvm_test_file_need_not_use_the_outer_columns(command, first):
    Path("train").write_text(f"1 {first}:1 {first + 4}:2\n-1 {first + 2}:3\n")
    Path("test").write_text(f"-1 {first + 2}:3\n")
    command("features train -o train.npy --device cpu")
    command("features test -o test.npy --model train.model.npz --device cpu")
    assert_close(np.load("test.npy"), np.load("train.npy")[1:])


def test_float64_arrays_keep_their_precision(command, digits):
    np.save("x.npy", x := digits[0][:9] + 1e8)
    command("features x.npy -o out.npy --kernel rbf --device cpu")
    np.savetxt("x.txt", x)
    command("features x.txt -o text.npy --kernel rbf --device cpu")
    assert np.load("out.npy").dtype == "f8"
    assert_close(np.load("text.npy"), np.load("out.npy"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--coef0 -1", "coef0 must be at least 0"),
        ("--components 0", "--components"),
        ("--gamma scale", "--gamma must be a number"),
        ("--kernel rbf --degree 3", "--degree is for the polynomial kernel"),
        ("--label-column 65", "no column 65"),
        ("--label-column class", "no columns are named 'class'"),
        ("--device tpu", "device must be"),
        ("--device cuda:99", "there is no cuda:99"),
        ("--gamma 1e30 --degree 3", "overflow float32"),
        ("-o nowhere/out.npy", "there is no folder nowhere"),
        ("-o out.csv", "plain .npy file"),
        ("--model out.model.npz", "--components is set by the model"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(command, train, options, message):
    command(MAIN)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = command(MAIN, options)
    assert result.status and message in result.error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_refuses_other_columns(command, train):
    command(MAIN)
    apply = "features train.csv --model out.model.npz -o other.npy --device cpu"
    assert "takes 64 columns and the input has 65" in command(apply).error
    assert "feature 1 is 'pixel 1', where the model was fitted on 'pixel 0'" in command(apply, "--label-column 0").error
    assert "was not written by" in command(apply, "--model train.csv").error


def test_never_overwrites_its_input(command):
    for name in ("x.npy", "y.labels.npy"):
        np.save(name, np.ones((2, 2)))
    os.symlink("x.npy", "link.npy")
    for words in ("x.npy -o ./x.npy", "x.npy -o link.npy", "y.labels.npy -o y.npy"):
        assert "would overwrite the input" in command("features", words).error


def test_refuses_at_once_what_cannot_fit_the_disk(command):
    np.lib.format.open_memmap("x.npy", "w+", "u1", (10**8, 1)).flush()
    assert "would take 40,000,000.00 GB" in command("features x.npy -o out.npy --components 100000000").error


def test_a_full_disk_leaves_the_earlier_files(command, train, monkeypatch):
    command(MAIN)
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in command(MAIN, "--seed 1").error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_the_earlier_file(tmp_path, project_environment, stop):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (200_000, 64)).flush()
    (tmp_path / "out.npy").write_bytes(b"earlier")
    words = [sys.executable, "-m", "gpusketch", "features", "x.npy", "-o", "out.npy", "--device", "cpu"]
    process = subprocess.Popen(
        words,
        cwd=tmp_path,
        env=project_environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob("out.npy.*.partial")):
        time.sleep(0.005)
    process.send_signal(stop)
    error = process.communicate()[1]
    assert (tmp_path / "out.npy").read_bytes() == b"earlier"
    assert stop == signal.SIGKILL or (
        error.strip() == "gpusketch: interrupted" and not list(tmp_path.glob("*.partial"))
    )


def test_accuracy_lists_the_error_of_each_width(command, train):
    result = command("accuracy train.csv --label-column digit --components 512,64 --repeats 2 --plot error.png")
    for line, m in zip(result.out.splitlines()[-2:], (64, 512), strict=True):
        errors = [
            gs.PolynomialSketch(n_components=m, random_state=seed).fit(train[0]).kernel_error(train[0])
            for seed in (0, 1)
        ]
        assert line.split() == [str(m), "series", f"{np.sqrt(np.mean(np.square(errors))):.3%}", f"{max(errors):.3%}"]
    assert Path("error.png").read_bytes().startswith(b"\x89PNG")
