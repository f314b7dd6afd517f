import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gemmsmith
import numpy as np
import pytest
from gemmsmith import Gemm, MoE, Norm, Quantize
from ml_dtypes import bfloat16, float8_e4m3fn

PROBLEM = Gemm(n=24, k=64, max_m=8, weights="fp16", output="fp32")
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def integers(*shape, dtype=np.float16):
    """Small enough that every sum is exact."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def product(x, weights):
    return x.astype(float) @ weights.astype(float).swapaxes(-1, -2)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("n", [2, 256, 390])
def test_fp8_blocks_are_bf16_output_quantised(runner, n):
    problem = Gemm(n=n, k=64, max_m=8, nonlinearity="swiglu")
    x, weights = integers(5, 64, dtype=bfloat16), integers(n, 64, dtype=bfloat16)
    h = runner.prepare(problem).run(x, weights)
    codes, scales = runner.prepare(Quantize(k=n // 2, max_m=8, output="fp8_block")).run(h)
    op, room = runner.prepare(replace(problem, output="fp8_block")), np.zeros((len(scales), 8), np.float32)
    assert op.run(x, weights, out_scales=room[:, :5]).tobytes() == codes.tobytes()
    assert np.array_equal(room[:, :5], scales) and not room[:, 5:].any()
    with pytest.raises(ValueError, match="finds its own scales"):
        op.run(x, weights, out_scales=room[:, :5], out_scale=np.ones(1, np.float32))


@pytest.mark.parametrize("m", [0, 1, 5])
def test_strided_views_with_an_epilogue(runner, m):
    op = runner.prepare(replace(PROBLEM, bias="element"))
    x, weights, bias = integers(m, 80)[:, 8:72], integers(48, 64)[::2], integers(m, 30, dtype=np.float32)[:, :24]
    room = np.full((m, 40), 99, np.float32)
    op.run(x, weights, room[:, 3:27], bias=bias, alpha=np.array(0.5, np.float32))
    assert np.array_equal(room[:, 3:27], 0.5 * product(x, weights) + bias)
    assert (room[:, :3] == 99).all() and (room[:, 27:] == 99).all()


@pytest.mark.parametrize("m", [1, 4])
def test_batch_strides(runner, m):
    op = runner.prepare(replace(PROBLEM, batch=3))
    x, weights = integers(m, 3, 64).swapaxes(0, 1), integers(6, 24, 64)[::2]
    assert np.array_equal(op.run(x, weights), product(x, weights))


def test_a_norm_updates_the_residual_in_place_and_writes_codes(runner):
    x, residual, weight = integers(3, 64), integers(3, 80)[:, :64], integers(64)
    total = x.astype(float) + residual
    expected = total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-6) * weight
    scales, problem = np.empty(3, np.float32), Norm(k=64, max_m=3, input="fp16", output="int8", residual=True)
    codes = runner.prepare(problem).run(x, weight, residual=residual, residual_out=residual, scales=scales)
    assert np.array_equal(residual, total) and (abs(codes).max(-1) == 127).all()
    assert (abs(codes * scales[:, None] - expected) <= 0.501 * scales[:, None]).all()


def test_each_matrix_of_a_batch_has_its_own_group_index(runner):
    op = runner.prepare(Gemm(n=8, k=128, batch=2, max_m=1, weights="int4", group_size=64, activations="fp16"))
    codes, scales = np.zeros((2, 8, 64), np.uint8), np.ones((2, 8, 2), np.float16)
    index = np.arange(128, dtype=np.int32) // 64
    with pytest.raises(ValueError, match=r'"group_index" has shape \(128,\), but must have \(2, 128\)'):
        op.pack(codes, scales, group_index=index)
    with pytest.raises(NotImplementedError, match="act-order"):
        op.pack(codes, scales, group_index=np.stack([index, index[::-1]]))


def test_any_dlpack_array(runner):
    x, weights, out = integers(5, 80)[:, :64], integers(24, 64), np.empty((5, 24), np.float32)
    op = runner.prepare(PROBLEM)
    op.run(OnlyDLPack(x), OnlyDLPack(weights), OnlyDLPack(out))
    assert np.array_equal(out, product(x, weights))
    with pytest.raises(TypeError, match='"x" has dtype int16'):
        op.run(OnlyDLPack(x.astype(np.int16)), weights)


def test_cupy_arrays_in_a_cuda_graph():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no CUDA device")
    op = gemmsmith.Runner("cuda:0").prepare(PROBLEM)
    x, weights = integers(5, 64), integers(24, 64)
    with cupy.cuda.Stream() as stream:
        arrays = cupy.asarray(x), cupy.asarray(weights), cupy.empty((5, 24), np.float32)
        workspace = cupy.empty(op.workspace_bytes + 1, np.uint8)
        stream.begin_capture()
        op.run(*arrays, workspace=workspace, stream=stream.ptr)
        stream.end_capture().launch(stream)
        assert np.array_equal(arrays[2].get(), product(x, weights))
    with pytest.raises(ValueError, match='"x" is on host, but must be on cuda:0'):
        op.run(x, *arrays[1:], workspace=workspace)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("x", integers(5, 64, dtype=bfloat16), TypeError, "dtype bfloat16, but must have float16"),
        ("x", integers(5, 64, dtype=">f2"), TypeError, "dtype"),
        ("x", integers(5, 63), ValueError, r"shape \(5, 63\), but must have \(5, 64\)"),
        ("x", integers(64), ValueError, "2 dimensions"),
        ("x", integers(64, 5).T, ValueError, "strides"),
        ("x", integers(5, 64)[::-1], ValueError, "strides"),
        ("x", np.broadcast_to(integers(64), (5, 64)), ValueError, "strides"),
        ("x", [[1.0] * 64], TypeError, "list"),
        ("weights", integers(64, 24), ValueError, "shape"),
        ("weights", None, ValueError, "null"),
        ("out", np.empty((4, 24), np.float32), ValueError, "shape"),
        ("out", read_only(np.empty((5, 24), np.float32)), ValueError, "read-only"),
        ("alpha", np.ones(2, np.float32), ValueError, "shape"),
        ("bias", np.ones(24, np.float32), TypeError, "not an argument"),
        ("workspace", np.ones(24, np.float32), ValueError, "uint8"),
    ],
)
def test_a_wrong_array_is_named(runner, name, value, error, words):
    with pytest.raises(error, match=f'"{name}".*{words}'):
        runner.prepare(PROBLEM).run(**{"x": integers(5, 64), "weights": integers(24, 64), name: value})


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"weights": "fp4"}, ValueError, '"weights" is .fp4., but must be one of bf16, fp16'),
        ({"n": 2.5}, TypeError, '"n" is 2.5'),
        ({"n": 2**70}, TypeError, '"n"'),
        ({"n": -1}, ValueError, '"n" is -1'),
        ({"weights": "nvfp4", "k": 40}, NotImplementedError, '"k" is 40'),
        ({"max_m": 4}, ValueError, '"m" is 5.*"max_m" of 4'),
    ],
)
def test_a_wrong_problem_is_named(runner, fields, error, words):
    with pytest.raises(error, match=words):
        runner.prepare(replace(PROBLEM, **fields)).run(integers(5, 64), integers(24, 64))


def weights_seen(op, packed, **arrays):
    """The weights as the product uses them."""
    dtype = np.float16 if op.problem.activations == "fp16" else bfloat16
    return op.run(np.eye(op.problem.k, dtype=dtype), packed, **arrays).T


def test_known_answers_of_fp4_checkpoints(runner):
    codes = np.full((8, 16), 0xF2, np.uint8)
    op = runner.prepare(Gemm(n=8, k=32, max_m=32, weights="nvfp4", output="fp32"))
    packed = op.pack(codes, np.full((8, 2), 0x40, np.uint8))
    assert weights_seen(op, packed, alpha=np.array(0.25, np.float32))[0, :2].tolist() == [0.5, -3]
    op = runner.prepare(replace(op.problem, weights="mxfp4"))
    assert weights_seen(op, op.pack(codes, np.full((8, 1), 126, np.uint8)))[0, :2].tolist() == [0.5, -3]
    with pytest.raises(ValueError, match="NaN"):
        op.pack(codes, np.full((8, 1), 255, np.uint8))


def test_known_answers_of_int4_checkpoints(runner):
    def words(*shape, value=0x76543210):
        return np.full(shape, value, np.int32)

    problem = Gemm(n=8, k=32, max_m=32, weights="int4", activations="fp16", group_size=32, output="fp32")
    op, ones = runner.prepare(problem), np.ones((1, 8), np.float16)
    packed = op.pack(words(8, 4), ones.T, source="compressed_tensors")
    assert weights_seen(op, packed)[0, :8].tolist() == list(range(-8, 0))
    packed = op.pack(words(4, 8), ones, zeros=words(1, 1, value=0x77777777), source="gptq")
    assert weights_seen(op, packed)[0, :8].tolist() == list(range(-8, 0))
    op = runner.prepare(replace(problem, zero_points=True))
    packed = op.pack(words(32, 1), ones, zeros=words(1, 1, value=0), source="awq")
    assert weights_seen(op, packed)[:, 0].tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
    with pytest.raises(ValueError, match=r'"codes" has shape \(4, 8\), but must have \(32, 1\)'):
        op.pack(words(4, 8), ones, zeros=words(1, 1), source="awq")


@pytest.mark.parametrize("layout", ["packed", "plain"])
def test_quantised_weights_in_a_strided_view(runner, layout):
    codes, scales = runner.prepare(Quantize(k=96, max_m=24, output="nvfp4")).run(integers(24, 96, dtype=bfloat16))
    codes, scales = codes[:, :32], scales[:, :4]
    values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(24, 64)] * scales.astype(float).repeat(16, 1)
    assert np.abs(values - integers(24, 96)[:, :64]).max() <= 0.5
    op = runner.prepare(Gemm(n=24, k=64, max_m=64, weights="nvfp4", output="fp32", layout=layout))
    plain = {"weight_scales": scales} if layout == "plain" else {}
    assert np.array_equal(weights_seen(op, codes if plain else op.pack(codes, scales), **plain), values)


def test_fp8_blocks(runner):
    x, weights = integers(3, 200, dtype=bfloat16), integers(130, 200, dtype=float8_e4m3fn)
    x[:, ::64] = 3.5  # makes every block's scale a power of two
    scales = np.array([[1, 2], [4, 8]], np.float32)
    codes, x_scales = runner.prepare(Quantize(k=200, max_m=3, output="fp8_block")).run(x)
    op = runner.prepare(Gemm(n=130, k=200, max_m=3, weights="fp8_block", output="fp32"))
    expected = product(x, weights.astype(float) * scales.repeat(128, 0).repeat(128, 1)[:130, :200])
    assert np.array_equal(op.run(codes, weights, x_scales=x_scales, weight_scales=scales), expected)


def test_moe_with_a_router(runner):
    problem = MoE(experts=4, top_k=2, hidden=32, intermediate=16, max_m=8, weights="fp16", router="renormalize")
    x, w1, w2 = integers(1, 32) / 8, integers(4, 32, 32), integers(4, 32, 16)
    ids = np.empty((1, 2), np.int32)
    out = runner.prepare(problem).run(x, w1, w2, logits=np.array([[1, 3, 2, 0]], np.float32), chosen_ids=ids)
    assert ids.tolist() == [[1, 2]]
    gate, up = np.split(product(x, w1), 2, -1)
    hidden = gate / (1 + np.exp(-gate)) * up
    shares = np.array([0, 0.731059, 0.268941, 0])
    bound = 3 * 2**-11 * np.tensordot(shares, product(abs(hidden), abs(w2)), 1)  # three roundings to FP16
    assert (abs(out - np.tensordot(shares, product(hidden, w2), 1)) <= bound).all()


def test_threads_share_an_operation(runner):
    op, weights = runner.prepare(PROBLEM), integers(24, 64)
    inputs = [integers(1 + index % 8, 64) for index in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, out in zip(inputs, pool.map(lambda x: op.run(x, weights), inputs), strict=True):
            assert np.array_equal(out, product(x, weights))


def test_a_forked_child_runs_and_exits():
    script = """if True:
        import os, signal, sys, numpy, gemmsmith
        op = gemmsmith.Runner("host").prepare(gemmsmith.Gemm(n=512, k=64, max_m=512, weights="fp16"))
        ones = numpy.ones((512, 64), "float16")
        op.run(ones, ones)
        if os.fork() == 0:
            signal.alarm(20)
            sys.exit(0 if (op.run(ones, ones) == 64).all() else 1)
        sys.exit(os.wait()[1] != 0)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tune_then_serve_from_the_cache(tmp_path, caplog):
    cache = tmp_path / "tactics.json"
    with caplog.at_level(logging.WARNING, "gemmsmith"):
        runner = gemmsmith.Runner("host", cache=cache)
    assert "tactics.json" in caplog.text
    untuned = runner.prepare(PROBLEM)
    assert untuned.choice(3).source == "model"
    runner.tune([8])
    op = gemmsmith.Runner("host", cache=cache).prepare(PROBLEM)
    assert op.choice(3).source == "cache"
    x, weights = integers(3, 64), integers(24, 64)
    assert np.array_equal(runner.prepare(PROBLEM).run(x, weights), product(x, weights))
    assert runner.counters() == (1, 0, 0)


def test_the_program_and_the_import_need_no_pytorch():
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)

    assert gemmsmith.__version__ in python("-m", "gemmsmith", "--version").stdout
    assert python("-m", "gemmsmith", "explain", "--device", "h100", "--m", "1", "--n", "-1").returncode == 2
    assert python("-c", "import gemmsmith, sys; sys.exit('torch' in sys.modules)").returncode == 0
