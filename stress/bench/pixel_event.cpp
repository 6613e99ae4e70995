#include "stress/bench/pixel_event.hpp"

#include "stress/bench/kernel.hpp"

namespace bench {
namespace {

namespace pixel = workloads::pixel;

void CopyBlock(const Block& to, const Block& from) {
  Require(cudaMemcpyAsync(to.pointer, from.pointer, to.bytes, cudaMemcpyDefault, to.stream), "a copy");
}

}  // namespace

void PixelEvent::Take(Worker& worker, int step) {
  const pixel::Buffer& buffer = pixel::kBuffers[pixel::IndexOf(step)];
  Allocator* allocator = buffer.pinned ? stage_.pinned : stage_.device;
  if (allocator == nullptr) {
    At(step) = {fixed_.pointer, buffer.Bytes(size_), StreamOf(buffer.stream)};
  } else if (step > 0) {
    At(step) = worker.Allocate(*allocator, buffer.Bytes(size_), StreamOf(buffer.stream));
  } else {
    worker.Free(*allocator, At(step));
  }
  QueueWorkAfter(step);
}

void PixelEvent::QueueWorkAfter(int step) {
  switch (step) {
    case 9:
    case 18:
    case 24:  // Each of these is filled from the pinned buffer before it.
      return CopyBlock(At(step), At(step - 1));
    case 21:  // Unpacking and clustering.
      CopyBlock(At(20), fixed_);
      CopyBlock(At(21), fixed_);
      LaunchAfter(step);
      CopyBlock(At(12), At(10));
      return CopyBlock(At(19), At(13));
    case pixel::kBeamSpotBuffer:
      CopyBlock(At(step), fixed_);
      return Order(pixel::Stream::kBeamSpot, pixel::Stream::kMain);
    case 44:
      CopyBlock(At(43), At(41));
      Order(pixel::Stream::kMain, pixel::Stream::kCopyBack);
      return CopyBlock(At(44), At(pixel::kTracksBuffer));
    default:
      return LaunchAfter(step);
  }
}

void PixelEvent::LaunchAfter(int step) {
  for (std::size_t left = pixel::KernelsAfter(step); left > 0; --left) {
    LaunchKernel(StreamOf(pixel::Stream::kMain), kernel_);
  }
}

void PixelEvent::Order(pixel::Stream first, pixel::Stream second) {
  Require(cudaEventRecord(order_.get(), StreamOf(first)), "cudaEventRecord");
  Require(cudaStreamWaitEvent(StreamOf(second), order_.get(), 0), "cudaStreamWaitEvent");
}

}  // namespace bench
