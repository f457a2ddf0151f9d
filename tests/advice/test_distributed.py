"""The collectives and the options of DDP and FSDP that advice names, in a process group of one."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook, fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_collectives_start_early_and_take_joined_tensors():
    sent, received = torch.arange(4.0), torch.empty(4)
    dist.all_to_all_single(received, sent, async_op=True).wait()
    dist.all_reduce(received)
    assert_close(received, sent)


def test_ddp_reduces_only_outside_no_sync():
    model, reduced = DDP(nn.Linear(2, 1), gradient_as_bucket_view=True, bucket_cap_mb=50), []
    model.register_comm_hook(
        None, lambda state, bucket: reduced.append(bucket.index()) or bf16_compress_hook(state, bucket)
    )
    with model.no_sync():
        model(torch.ones(2)).backward()
    assert reduced == []
    model(torch.ones(2)).backward()
    assert (reduced, model.module.bias.grad.item()) == ([0], 2)


def test_ddp_on_gloo_takes_the_hook_for_float16():
    model = DDP(nn.Linear(2, 1))
    model.register_comm_hook(None, fp16_compress_hook)
    model(torch.ones(2)).backward()
    assert model.module.bias.grad.item() == 1


def test_fsdp_keeps_its_parameters_in_16_bits_after_the_forward_pass():
    layer, policy = nn.Linear(2, 2), fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    fsdp.fully_shard(layer, mesh=dist.init_device_mesh("cpu", (1,)), reshard_after_forward=False, mp_policy=policy)
    out = layer(torch.ones(2))
    assert (out.dtype, layer.weight.dtype) == (torch.bfloat16, torch.bfloat16)
    out.sum().backward()
