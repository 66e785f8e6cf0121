import numpy as np
import pandas as pd
import pytest
import torch
from small_networks import MODULES, convolutional, dense, random_data, setting, strided
from support import simulate
from torch import nn

import desim as ds
from desim.problems.base import Batch
from desim.problems.batched_modules import BatchedTorchBackend
from desim.problems.tasks import Task

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def with_dropout():
    return nn.Sequential(nn.Dropout(0.5), *dense())


def requests(start):
    """Three batches of one size, two of another, an empty one, and enough records for clipping to take two passes."""
    rng, sizes = np.random.default_rng(3), [9, 5, 9, 0, 5, 9, *[80] * 14]
    models = start + rng.normal(0, 0.1, (len(sizes), len(start))).astype(np.float32)
    return models, [Batch(draw % 3, 1, rng.permutation(80)[:size], draw) for draw, size in enumerate(sizes)]


def assert_agree(found, expected):
    work = requests(expected.initial_model)
    np.testing.assert_allclose(found.gradients(*work), expected.gradients(*work), atol=1e-5)
    for norm in (1, 2):
        np.testing.assert_allclose(*(side.clipped_sums(*work, 0.7, norm) for side in (found, expected)), atol=1e-4)
    np.testing.assert_allclose(found.test_scores(work[0])[0], expected.test_scores(work[0])[0], rtol=1e-5)


@pytest.mark.parametrize("make", [*MODULES, with_dropout])
def test_batching_clients_equals_a_loop_or_falls_back_to_one(make):
    looped, batched = (setting(make, random_data())[0] for _ in range(2))
    batched.backend = BatchedTorchBackend(make(), Task(nn.functional.cross_entropy), torch.device("cpu"), 0)
    assert_agree(batched, looped)
    assert batched.backend._batches_clients == (make in (convolutional, dense, strided))


@needs_gpu
@pytest.mark.parametrize("make", MODULES)
def test_a_gpu_agrees_with_the_cpu(make):
    assert_agree(setting(make, random_data(), device="cuda")[0], setting(make, random_data())[0])


@needs_gpu
@pytest.mark.parametrize("make", [convolutional, strided, with_dropout])
@pytest.mark.parametrize("method", [ds.DGD(), ds.FedAvg(noise_multiplier=1.0)])
def test_a_run_on_a_gpu_repeats_itself(make, method):
    problem = ds.Neural(make, random_data(), device="cuda", batch_size=8)
    first, second = (simulate(method, link=ds.Link(loss=0.2), problem=problem, rounds=4) for _ in range(2))
    pd.testing.assert_frame_equal(first.metrics, second.metrics, check_exact=True)
    np.testing.assert_array_equal(first.models["a"], second.models["a"])
