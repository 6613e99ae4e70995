"""Trains a small model with and without our allocator, and checks the hooks. Needs PyTorch and a GPU."""

import ctypes
import hashlib
import os
import sys
import traceback
from collections.abc import Callable

SKIPPED = 77
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Makes cuBLAS repeatable.
try:
    import torch
except ImportError:
    sys.exit(SKIPPED)

import caching_allocator_torch  # noqa: E402


def train() -> str:
    """Returns the losses and a digest of the weights."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 8)).cuda()
    inputs, targets = torch.randn(512, 64).cuda(), torch.randn(512, 8).cuda()
    losses = []
    for _ in range(10):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.1 * weights.grad
        losses.append(loss.item())
    assert losses[-1] < losses[0], losses
    digest = hashlib.sha256(repr([weights.tolist() for weights in model.parameters()]).encode())
    return f"{losses} {digest.hexdigest()}"


def check_record_stream() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    flag = ctypes.POINTER(ctypes.c_uint32)()
    assert driver.cuMemAllocHost_v2(ctypes.byref(flag), ctypes.c_size_t(4)) == 0
    flag[0] = 0
    side = torch.cuda.Stream()

    def cycle(record: bool) -> int:
        tensor = torch.empty(3_000_000, device="cuda")
        if record:
            tensor.record_stream(side)
        return int(tensor.data_ptr())

    first = cycle(record=False)
    assert driver.cuStreamWaitValue32_v2(ctypes.c_void_p(side.cuda_stream), flag, 1, 0) == 0
    try:
        assert cycle(record=True) == first, "a freed tensor's memory was not reused"
        assert cycle(record=False) != first, "memory was reused under a recorded stream"
    finally:
        flag[0] = 1
    side.synchronize()


def check_out_of_memory() -> None:
    try:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        assert "CUDA out of memory. caching_allocator" in str(error), error
    else:
        raise AssertionError("a terabyte was allocated")
    assert torch.ones(8, device="cuda").sum().item() == 8


def check_capture() -> None:
    tensor = torch.zeros(16 << 20, device="cuda")  # 64 MiB
    (tensor + 1).sum().item()  # Loads the kernel.
    torch.cuda.empty_cache()
    free_before = torch.cuda.mem_get_info()[0]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tensor
        for _ in range(100):
            result = result + 1
    taken = free_before - torch.cuda.mem_get_info()[0]
    print(f"100 captured steps on 64 MiB took {taken >> 20} MiB", flush=True)
    assert taken < 512 << 20
    for start in range(3):
        tensor.fill_(start)
        graph.replay()
        assert bool((result == start + 100).all()), "the graph gave a wrong result"


def check_memory_fraction() -> None:
    gibibyte = 1 << 30
    torch.cuda.set_per_process_memory_fraction(gibibyte / torch.cuda.mem_get_info()[1])
    torch.empty(gibibyte // 4, dtype=torch.uint8, device="cuda")
    try:
        torch.empty(2 * gibibyte, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        assert "CUDA out of memory. caching_allocator" in str(error), error
    else:
        raise AssertionError("the memory fraction was ignored")
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.empty(2 * gibibyte, dtype=torch.uint8, device="cuda")


def check_cudnn_benchmark() -> None:
    """The manual warns that it raises. Once PyTorch allows it, the warning should go."""
    if not torch.backends.cudnn.is_available():
        return
    torch.backends.cudnn.benchmark = True
    try:
        torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(4, 8, 32, 32, device="cuda"))
    except RuntimeError as error:
        assert "cacheInfo" in str(error), error
    else:
        raise AssertionError("cudnn.benchmark works, but the manual says that it raises")
    finally:
        torch.backends.cudnn.benchmark = False


def train_on_ours() -> str:
    caching_allocator_torch.install()
    result = train()
    assert caching_allocator_torch.usage().cached_bytes > 0, "training did not use our allocator"
    print("trained on ours:", result, flush=True)
    check_record_stream()
    torch.cuda.empty_cache()
    assert caching_allocator_torch.usage().cached_bytes == 0, "empty_cache left blocks"
    check_out_of_memory()
    check_capture()
    check_memory_fraction()
    check_cudnn_benchmark()
    return result


def in_child(job: Callable[[], str]) -> str:
    """A process has one allocator for life. Forking before CUDA starts saves importing PyTorch twice."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        status = 0
        try:
            os.write(writer, job().encode())
        except BaseException:
            traceback.print_exc()
            status = 1
        os._exit(status)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        result = pipe.read()
    assert os.waitpid(child, 0)[1] == 0
    return result


def main() -> int:
    plain = in_child(lambda: train() if torch.cuda.is_available() else "")
    if not plain:
        return SKIPPED
    print("trained on PyTorch's:", plain, flush=True)
    assert train_on_ours() == plain, "the results differ"
    print(f"PyTorch {torch.__version__}: identical losses and weights")
    return 0


if __name__ == "__main__":
    sys.exit(main())
