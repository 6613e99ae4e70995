// allocator-stress with allocators that each have one flaw, to show that every check can fail.
#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "stress/harness/cli/program.hpp"
#include "stress/runtime/contexts.hpp"
#include "stress/runtime/driver_entry_points.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/runtime/thread_state.hpp"
#include "stress/subjects/hardened.hpp"
#include "tests/stress/body_flaws.hpp"

namespace {

using stress_test::BodyFlaws;
using subjects::Allocator;
using subjects::Config;
using subjects::Memory;

constexpr std::size_t kSlabBytes = 1 << 23;
constexpr std::size_t kSmallestMerger = 1 << 18;

cudaError_t Give(void** pointer, void* block, cudaError_t result = cudaSuccess) {
  *pointer = block;
  return result;
}

bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess && status != cudaStreamCaptureStatusNone;
}

/// The temporaries of the capture that a thread is making, which the sound allocator takes to be live until it ends.
struct Temporaries {
  Allocator* allocator = nullptr;
  cudaStream_t stream = nullptr;  // One of the capture's.
  std::map<void*, std::size_t> sizes;
  std::multimap<std::size_t, void*> freed;
};
thread_local Temporaries temporaries;

/// A capture's freed blocks serve any of its branches, joined or not; or ordinary work; or nobody; or they are lost.
bool KeepsTemporaries(const std::string& flaw) {
  return flaw == "ignores-branches" || flaw == "ignores-graphs" || flaw == "no-reuse-in-capture" ||
         flaw == "keeps-temporaries";
}

/// The hardened allocator, but for the flaw that it is named after.
class Flawed final : public Allocator {
 public:
  Flawed(std::string flaw, Memory memory, Config config, const BodyFlaws& bodies)
      : flaw_(std::move(flaw)), pinned_(memory == Memory::kPinned), bodies_(bodies) {
    if (Has("sound-on-an-old-driver")) harness::LimitDriverVersion(12020);
    if (Has("ignores-cap")) config.max_cached_bytes = SIZE_MAX;
    if (Has("never-caches")) config.max_cached_bytes = 0;
    sound_ = subjects::Hardened().make(memory, config);
    if (Has("hands-out-live") || Has("short-blocks")) sound_->Allocate(&slab_, kSlabBytes, nullptr);
  }

  ~Flawed() override {
    void* block = nullptr;
    cudaEvent_t event = nullptr;
    if (Has("leaks-device")) cudaMalloc(&block, 1);
    if (Has("leaks-pinned")) cudaHostAlloc(&block, 1, 0);
    if (Has("leaks-addresses")) ReserveAddresses();
    if (Has("leaks-event") || Has("misuses-event")) cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (Has("misuses-event") && cudaEventDestroy(event) == cudaSuccess) cudaEventRecord(event, nullptr);
    if (Has("leaks-host")) host_leak_ = std::malloc(1);
    if (Has("prints-sanitizer-report")) std::fputs("========= ERROR SUMMARY: 3 errors\n", stderr);
  }

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    if (Has("spoils-captures")) cudaStreamQuery(nullptr);
    if (Has("stays-relaxed")) SetCaptureMode(cudaStreamCaptureModeRelaxed);
    if (Has("no-reuse-after-graph")) DrainAndFlush();
    if (const auto set = bodies_.SetFor(stream); set && !pinned_) subjects::JoinGraphSet(*sound_, stream, *set);
    if (Has("data-race")) ++unguarded_;
    if (Has("sends-sigint")) SignalParentOnce(SIGINT);
    if (Has("sends-sigterm")) SignalParentOnce(SIGTERM);
    if (Has("succeeds-with-null")) return Give(pointer, nullptr);
    if (Has("invents-out-of-memory")) return Give(pointer, nullptr, cudaErrorMemoryAllocation);
    if (slab_ != nullptr) return Give(pointer, Carve());
    if (Has("keeps-pointer-on-failure")) return AllocateKeepingPointer(pointer, bytes, stream);
    if (Has("gives-up-when-full") && !FitsWithoutFlush(bytes)) return Give(pointer, nullptr, cudaErrorMemoryAllocation);
    if (Has("pinned-in-stream-order") && pinned_) return sound_->AllocateAsync(pointer, bytes, stream);
    if (Has("ignores-streams")) return AllocateUnordered(pointer, bytes);
    if (Has("idle-at-once")) return AllocateUnordered(pointer, bytes, stream);
    if (KeepsTemporaries(flaw_)) return AllocateTemporary(pointer, bytes, stream);
    if (Has("merges-busy") && bytes >= kSmallestMerger) return AllocateAroundLast(pointer, bytes, stream);
    const cudaError_t error = sound_->Allocate(pointer, bytes, stream);
    if (Has("fences-own-thread") && stream == cudaStreamPerThread) NotePerThread(*pointer);
    return error;
  }

  cudaError_t Free(int device, void* pointer) override {
    if (Has("crashes")) std::raise(SIGSEGV);
    if (Has("aborts")) std::abort();
    if (Has("is-killed")) std::raise(SIGKILL);
    if (Has("exits")) std::_Exit(0);
    if (Has("freezes")) std::raise(SIGSTOP);
    while (Has("hangs")) pause();
    if (Has("fails-free")) return cudaErrorInvalidValue;
    if (Has("binds-primary") && harness::CurrentContext() != nullptr) BindPrimary();
    if (Has("binds-when-none") && harness::CurrentContext() == nullptr) BindPrimary();
    if (Has("changes-device")) cudaSetDevice(3);
    if (Has("ignores-streams")) return FreeUnordered(pointer);
    if (KeepTemporary(pointer)) return cudaSuccess;
    if (Has("fences-own-thread") && ForgetPerThread(pointer)) return sound_->FreeAsync(pointer, cudaStreamPerThread);
    if (Has("merges-busy") && KeepForMerger(pointer)) return cudaSuccess;
    return slab_ != nullptr ? cudaSuccess : sound_->Free(device, pointer);
  }

  cudaError_t AllocateAsync(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return Has("ignores-streams") ? AllocateUnordered(pointer, bytes) : sound_->AllocateAsync(pointer, bytes, stream);
  }
  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override {
    if (Has("ignores-streams")) return FreeUnordered(pointer);
    if (KeepTemporary(pointer)) return cudaSuccess;
    if (Has("grows-slowly") || Has("never-reuses") || Has("warms-up-large")) return Quarantine(pointer, stream);
    return Has("frees-on-first-stream") ? sound_->Free(subjects::kCurrentDevice, pointer)
                                        : sound_->FreeAsync(pointer, stream);
  }
  cudaError_t FreeIdle(void* pointer) override {
    if (Has("ignores-streams") || Has("idle-at-once")) return FreeUnordered(pointer);
    if (Has("idle-calls-cuda")) cudaPeekAtLastError();
    if (Has("idle-fails-in-host-function") && InHostFunction()) return cudaErrorNotPermitted;
    return slab_ != nullptr ? cudaSuccess : sound_->FreeIdle(pointer);
  }
  cudaError_t RecordStream(void* pointer, cudaStream_t stream) override {
    return Has("ignores-record-stream") || Has("ignores-streams") ? cudaSuccess : sound_->RecordStream(pointer, stream);
  }
  cudaError_t AttachStream(cudaStream_t stream) override {
    OpenQuarantine(stream);
    return Has("ignores-attach") ? cudaSuccess : sound_->AttachStream(stream);
  }
  cudaError_t DetachStream(cudaStream_t stream) override {
    ReleaseQuarantine(stream);
    return Has("ignores-attach") ? cudaSuccess : sound_->DetachStream(stream);
  }
  cudaError_t FreeAllCached() override {
    ReleaseMergers();
    return Has("ignores-flush") ? cudaSuccess : sound_->FreeAllCached();
  }
  cudaError_t SetMaxCachedBytes(std::size_t bytes) override {
    return Has("ignores-cap") ? cudaSuccess : sound_->SetMaxCachedBytes(bytes);
  }
  cudaError_t Trim(std::size_t keep_bytes) override { return sound_->Trim(keep_bytes); }

  cudaError_t JoinGraphSet(cudaStream_t stream, std::uint64_t set) {
    if (Has("one-set-for-all") && !BodyFlaws::InBody()) set = 0;
    return subjects::JoinGraphSet(*sound_, stream, bodies_.SetFor(stream).value_or(set));
  }

  std::map<int, subjects::Usage> Counters() override {
    ReleaseUnordered();  // Or an epoch that happens to go well would fail the audit.
    auto counters = sound_->Counters();
    if (Has("miscounts-live")) ++counters[0].live;
    if (Has("overcounts-cached")) ++counters[0].free;
    if (Has("undercounts-cached")) counters.clear();
    return counters;
  }

  subjects::Footprint Measure() override {
    if (Has("statistics-bind-primary")) BindPrimary();
    ReleaseMergers();  // Or an epoch that happens to go well would fail the audit.
    subjects::Footprint footprint = sound_->Measure();
    if (Has("overcounts-reserved")) ++footprint.reserved;
    if (Has("undercounts-reserved")) footprint.reserved /= 2;
    return footprint;
  }

 private:
  static void BindPrimary() {
    int device = 0;
    if (cudaGetDevice(&device) == cudaSuccess) cudaSetDevice(device);
  }

  static cudaStreamCaptureMode SetCaptureMode(cudaStreamCaptureMode mode) {
    cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
  }

  /// A CUDA call would tell too, but the harness would object to that first.
  static bool InHostFunction() { return harness::layer_thread.interceptor == nullptr; }

  static void ReserveAddresses() {
    CUdeviceptr start = 0;
    void* reserve = harness::FindDriverEntryPoint("cuMemAddressReserve", CUDA_VERSION);
    reinterpret_cast<decltype(&cuMemAddressReserve)>(reserve)(&start, kSlabBytes, 0, 0, 0);
  }

  [[nodiscard]] bool Has(const char* flaw) const { return flaw_ == flaw; }

  void* Carve() { return static_cast<char*>(slab_) + (Has("short-blocks") ? 256 * carved_++ : 0); }

  cudaError_t AllocateKeepingPointer(void** pointer, std::size_t bytes, cudaStream_t stream) {
    void* block = nullptr;
    const cudaError_t error = sound_->Allocate(&block, bytes, stream);
    if (error == cudaSuccess) *pointer = block;
    return error;
  }

  [[nodiscard]] bool FitsWithoutFlush(std::size_t bytes) const {
    void* probe = nullptr;
    return pinned_ || (cudaMalloc(&probe, bytes) == cudaSuccess && cudaFree(probe) == cudaSuccess);
  }

  // A cache with no events at all.
  cudaError_t AllocateUnordered(void** pointer, std::size_t bytes, cudaStream_t stream = nullptr) {
    int device = 0;
    if (!pinned_) cudaGetDevice(&device);
    Bin bin{device, 256};
    while (bin.second < bytes) bin.second *= 2;
    std::unique_lock lock(mutex_);
    if (const auto idle = idle_.extract(bin)) return Give(pointer, idle.mapped());
    lock.unlock();  // A CUDA call may wait for a host function that frees.
    const cudaError_t error = sound_->Allocate(pointer, bin.second, stream);
    lock.lock();
    bins_[*pointer] = bin;
    return error;
  }
  cudaError_t FreeUnordered(void* pointer) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace(bins_[pointer], pointer);
    return cudaSuccess;
  }

  void ReleaseUnordered() {
    if (!Has("ignores-streams") && !Has("idle-at-once")) return;
    for (const auto& [bin, block] : std::exchange(idle_, {})) sound_->Free(bin.first, block);
    sound_->FreeAllCached();
  }

  // A heap that merges a freed range with the space before it, and does not wait for its stream. The earlier block then
  // begins far from either end of the new one, and no two blocks have the same address.
  cudaError_t AllocateAroundLast(void** pointer, std::size_t bytes, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    if (range_ == nullptr && sound_->Allocate(&range_, 2 * kSlabBytes, nullptr) == cudaSuccess) room_ = kSlabBytes;
    if (merger_ != nullptr || room_ == 0 || bytes > kSlabBytes) return sound_->Allocate(pointer, bytes, stream);
    room_ -= kSmallestMerger / 32;
    merger_ = static_cast<char*>(range_) + room_;
    return Give(pointer, merger_);
  }
  bool KeepForMerger(void* pointer) {
    const std::scoped_lock lock(mutex_);
    if (pointer != merger_) return false;
    merger_ = nullptr;
    return true;
  }
  void ReleaseMergers() {
    if (range_ != nullptr) sound_->Free(0, std::exchange(range_, nullptr));
  }

  cudaError_t AllocateTemporary(void** pointer, std::size_t bytes, cudaStream_t stream) {
    const bool capturing = IsCapturing(stream);
    if (!pinned_ && Has(capturing ? "ignores-branches" : "ignores-graphs")) {
      const auto fit = temporaries.freed.lower_bound(bytes);
      if (fit != temporaries.freed.end()) return Give(pointer, temporaries.freed.extract(fit).mapped());
    }
    EndTemporaries();
    const cudaError_t error = sound_->Allocate(pointer, bytes, stream);
    if (pinned_ || !capturing) return error;
    temporaries.allocator = sound_.get();
    temporaries.stream = stream;
    temporaries.sizes[*pointer] = bytes;
    return error;
  }
  [[nodiscard]] bool KeepTemporary(void* pointer) const {
    EndTemporaries();
    const auto found = temporaries.sizes.find(pointer);
    if (found != temporaries.sizes.end()) temporaries.freed.emplace(found->second, pointer);
    return found != temporaries.sizes.end();
  }
  void EndTemporaries() const {
    if (temporaries.stream == nullptr || IsCapturing(temporaries.stream)) return;
    const Temporaries ended = std::exchange(temporaries, {});
    if (Has("keeps-temporaries")) return;
    for (const auto& [bytes, block] : ended.freed) ended.allocator->Free(subjects::kCurrentDevice, block);
  }

  /// So that all which a destroyed graph had goes back to the driver. Unlike cudaDeviceSynchronize it spares captures.
  void DrainAndFlush() {
    const cudaStreamCaptureMode mode = SetCaptureMode(cudaStreamCaptureModeRelaxed);
    void* byte = nullptr;
    if (cudaMalloc(&byte, 1) == cudaSuccess) cudaFree(byte);
    SetCaptureMode(mode);
    sound_->FreeAllCached();
  }

  void NotePerThread(void* pointer) {
    const std::scoped_lock lock(mutex_);
    per_thread_.insert(pointer);
  }
  bool ForgetPerThread(void* pointer) {
    const std::scoped_lock lock(mutex_);
    return per_thread_.erase(pointer) != 0;
  }

  // An attached stream's blocks queue up before they can be reused. The queue grows for ever, or as the square root of
  // time, as it does behind an event that is always recorded too late, or it stops at a generous length.
  cudaError_t Quarantine(void* pointer, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    const auto found = quarantines_.find(stream);
    if (found == quarantines_.end()) return sound_->FreeAsync(pointer, stream);
    auto& [blocks, frees] = found->second;
    blocks.push_back(pointer);
    ++frees;
    if (Has("never-reuses") || (Has("grows-slowly") ? blocks.size() * blocks.size() <= 16 * frees : frees <= 80)) {
      return cudaSuccess;
    }
    void* oldest = blocks.front();
    blocks.pop_front();
    return sound_->FreeAsync(oldest, stream);
  }
  void OpenQuarantine(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    quarantines_[stream] = {};
  }
  void ReleaseQuarantine(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    for (void* block : std::exchange(quarantines_[stream], {}).blocks) sound_->FreeAsync(block, stream);
    quarantines_.erase(stream);
  }

  /// Late enough that the trial has done real work.
  static void SignalParentOnce(int signal) {
    static std::atomic<int> allocations{0};
    if (++allocations == 1000) kill(getppid(), signal);
  }

  using Bin = std::pair<int, std::size_t>;  // Device and size.
  struct Queue {
    std::deque<void*> blocks;
    std::size_t frees = 0;
  };

  const std::string flaw_;
  const bool pinned_;
  const BodyFlaws& bodies_;
  std::unique_ptr<Allocator> sound_;
  void* slab_ = nullptr;
  std::atomic<std::size_t> carved_{0};
  int unguarded_ = 0;
  void* volatile host_leak_ = nullptr;
  std::mutex mutex_;  // Guards all that follows.
  void* range_ = nullptr;
  std::size_t room_ = 0;    // Before the latest block of range_.
  void* merger_ = nullptr;  // That block, while it is live.
  std::map<cudaStream_t, Queue> quarantines_;
  std::multimap<Bin, void*> idle_;
  std::map<void*, Bin> bins_;
  std::set<void*> per_thread_;
};

}  // namespace

int main(int argc, char** argv) {
  // Any name is a flaw; one that Flawed does not know leaves the allocator sound.
  subjects::Subject subject = subjects::Hardened();
  for (int i = 1; i + 1 < argc; ++i) {
    if (std::string(argv[i]) == "--allocator") subject.name = argv[i + 1];
  }
  subject.summary = "flawed on purpose";
  if (subject.name == "missing") subject.unavailable = "it was left out of this build";
  // `temporaries` follows one capture at a time, so it is spared the bodies.
  BodyFlaws bodies(KeepsTemporaries(subject.name) ? "refuses-cudaGraphAddNode" : subject.name);
  const harness::ScopedInterceptor watching(bodies, harness::ScopedInterceptor::Scope::kAllThreads);
  subject.make = [flaw = subject.name, &bodies](Memory memory, const Config& config) {
    if (flaw == "sound-on-a-full-gpu") harness::LimitMemory(0, SIZE_MAX);
    if (flaw == "sound-on-a-nearly-full-gpu") harness::LimitMemory(std::size_t{200} << 20U, SIZE_MAX);
    return std::make_unique<Flawed>(flaw, memory, config, bodies);
  };
  subject.join_graph_set = [](Allocator& allocator, cudaStream_t stream, std::uint64_t set) {
    return dynamic_cast<Flawed&>(allocator).JoinGraphSet(stream, set);
  };
  if (KeepsTemporaries(subject.name) || subject.name.find("-untold") != std::string::npos)
    subject.join_graph_set = nullptr;
  return stress::Main(argc, argv, {subject});
}
