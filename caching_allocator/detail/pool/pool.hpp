// The engine's one entrance: the life of a block from allocate to free. docs/dev/design.md explains the whole.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "../base/abstract_pool.hpp"
#include "../base/lifetimes.hpp"
#include "../debug/observers.hpp"
#include "configuration.hpp"
#include "decay.hpp"
#include "domains.hpp"
#include "free_path.hpp"
#include "idle_frees.hpp"
#include "miss_path.hpp"
#include "orphans.hpp"
#include "peers.hpp"
#include "reporter.hpp"
#include "scavenger.hpp"
#include "streams.hpp"
#include "use_tracker.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// AbstractPool documents each method.
//
// The classes of this folder are templates for one reason: a file that constructs no allocator then never instantiates
// their code, nor that of the containers which they use.
template <typename Unused>
class Pool final : public AbstractPool, public std::enable_shared_from_this<Pool<Unused>> {
 public:
  // For `replaces_bins`, see DomainSetup.
  [[gnu::cold]] static std::shared_ptr<Pool> Make(const Options& options, MemoryKind kind, const bool* debug,
                                                  bool replaces_bins) {
    // A forked child abandons the pool, which another thread of the parent may have been changing.
    std::shared_ptr<Pool> made(new Pool(options, kind, debug, replaces_bins), [](const Pool* pool) {
      if (!pool->fork_guard_.IsInherited()) delete pool;
    });
    AllPeers().Add(made, ThisLibrary<Pool>::Tag());
    return made;
  }

  [[gnu::cold]] ~Pool() override {
    if (!options_.skip_cleanup) contexts_.ForEach([](Context& context) { context.ReleaseResources(); });
  }

  [[gnu::cold]] void Close() noexcept override {
    if (fork_guard_.IsInherited()) return;
    const std::shared_ptr<Pool> self = this->weak_from_this().lock();
    is_closed_.store(true);
    streams_.IgnoreThreadExits();
    attachments_.OrphanIf([](const Context&) { return true; });  // Their streams may not have outlived it.
    const bool cleans_up = !options_.skip_cleanup;
    if (cleans_up) scavenger_.ReleaseMemory();
    const bool had_observers = observers_.HasUsers();
    observers_.Users().RemoveAll();
    if (cleans_up && had_observers) scavenger_.ReleaseMemory();  // Their destructors may have freed blocks.
    if (options_.report_leaks) ReportLeaks("at the allocator's end", ToLog());
    LeavePeers(self);
    if (!cleans_up) return;
    Orphans<>::ReleaseMemory();
    Orphans<>::AdoptIfNeeded(self, fork_guard_, scavenger_);
  }

  void KeepCodeLoaded() noexcept override { GraphWatch::KeepCodeLoaded(); }

  [[nodiscard]] const Options& GetOptions() const override { return options_; }
  [[nodiscard]] const char* ConfigurationError() const override { return problem_; }
  [[nodiscard]] const std::size_t& MaxCachedBytes() const override { return domains_.MaxCachedBytes(); }

  // These three are each compiled as one piece, less the slow paths marked noinline. Left to itself, a compiler stops
  // inlining in a large file, and a warm pair then takes half as long again.
  [[gnu::noinline, gnu::flatten]] cudaError_t Allocate(const Request& request, void** pointer) noexcept override {
    if (pointer == nullptr) return cudaErrorInvalidValue;
    *pointer = nullptr;
    Block* block = nullptr;
    cudaError_t error = Check(request);
    if (error == cudaSuccess) error = Enter([&] { return Obtain(request, block); });
    if (Rarely(error != cudaSuccess)) error = RetryOrReport(request, error, block);
    if (error != cudaSuccess) return error;
    if (observers_.AreActive()) ShowAllocation(*block, __builtin_return_address(0));
    *pointer = block->address;
    const std::uint64_t frees_before = block->age.second;
    block->Publish();
    decay_.OnAllocation(frees_before);
    return cudaSuccess;
  }

  [[gnu::noinline, gnu::flatten]] cudaError_t Free(int device, void* pointer, cudaStream_t stream,
                                                   Spelling spelling) noexcept override {
    if (pointer == nullptr) return cudaSuccess;
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    // Asked before the claim, which would hide the block from other threads' valid calls.
    if (Rarely(device != kNoDevice) && map_.IsLiveOnAnotherDevice(pointer, device)) return cudaErrorInvalidDevice;
    Block* block = map_.Claim(pointer);
    if (block == nullptr) return has_peers_ && stream == nullptr ? FreeInPeer(pointer) : cudaErrorInvalidValue;
    if (Rarely(RightOfWay::IsHeld()) && attachments_.KeyOfHandle(block->owner.stream) == 0) RightOfWay::StepAside();
    const bool is_above_bins = bins_.NeverCache(block->requested);
    if (Rarely(is_above_bins && spelling == Spelling::kCub)) {
      observers_.FreeingUnfilled(*block);
      return frees_.ReleaseAsCubDoes(*block);
    }
    const cudaError_t error =
        Rarely(stream != nullptr) ? uses_.HandOver(*block, stream) : uses_.AddFreeingThreadsStream(*block);
    if (Rarely(block->foreign != nullptr)) DropUsesOfOwnStream(*block);
    if (observers_.AreActive()) ShowFree(*block);
    const bool fits_stream_cache = block->HasOneStream() && !is_above_bins && block->bin != classes_.UncachedBin();
    if (Rarely(error != cudaSuccess || !fits_stream_cache)) return frees_.FenceThenCacheOrRelease(*block, error);
    const PutResult result = block->owner.cache->Put(*block, Aside::kLeave);
    return Usually(result.outcome == PutResult::Outcome::kCached) ? cudaSuccess
                                                                  : frees_.AfterRefusal(*block, result, spelling);
  }

  [[gnu::noinline, gnu::flatten]] cudaError_t FreeIdle(void* pointer) noexcept override {
    if (pointer == nullptr) return cudaSuccess;
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    Block* block = map_.Claim(pointer);
    if (block == nullptr) return cudaErrorInvalidValue;
    if (observers_.AreActive()) observers_.FreeingIdle(*block);
    idle_frees_.Begin(*block);
    return cudaSuccess;
  }

  cudaError_t RecordStream(const void* pointer, cudaStream_t stream) noexcept override {
    const cudaError_t error = OnLiveBlock(pointer, [&](Block& block) {
      CheckAttachment(stream, /*is_named=*/true);
      return uses_.RecordStream(block, stream);
    });
    if (!fork_guard_.IsInherited()) scavenger_.ForgetDeadContexts();
    return error;
  }

  cudaError_t DescribeBlock(const void* pointer, BlockEvent& event) noexcept override {
    return OnLiveBlock(pointer, [&](const Block& block) {
      event = observers_.EventOf(block);
      return cudaSuccess;
    });
  }

  cudaError_t FindContextOfBlock(const void* pointer, ContextHandle& handle) noexcept override {
    return OnLiveBlock(pointer, [&](const Block& block) { return ContextOf(block, kind_).FindHandle(handle); });
  }

  cudaError_t DrainContextsOfBlock(const void* pointer) noexcept override {
    return OnLiveBlock(pointer, [&](const Block& block) {
      return kind_.IsPortable() ? contexts_.DrainAll(kNoDevice) : block.home->DrainOrSynchronize();
    });
  }

  // --- Streams, limits and observers. See pool_settings.hpp.

  cudaError_t Attach(cudaStream_t stream, StreamKey& key) noexcept override;
  cudaError_t Detach(cudaStream_t stream, StreamKey key) noexcept override;
  [[gnu::cold]] cudaError_t JoinGraphSet(cudaStream_t stream, std::uint64_t set) noexcept override;
  [[gnu::cold]] cudaError_t Reserve(std::size_t bytes, cudaStream_t stream) noexcept override;
  cudaError_t Trim(std::size_t keep_bytes) noexcept override;
  [[gnu::cold]] cudaError_t SetMaxCachedBytes(std::size_t bytes) noexcept override;
  [[gnu::cold]] cudaError_t SetHardLimit(int device, std::size_t bytes) noexcept override;
  cudaError_t AddObserver(std::shared_ptr<Observer> observer) noexcept override;
  cudaError_t RemoveObserver(const Observer& observer) noexcept override;

  // --- For Peers. See pool_peers.hpp.

  [[nodiscard]] bool Owns(const void* pointer) const { return has_peers_ && map_.IsLive(pointer); }
  Transit& Visits() { return visits_; }
  [[nodiscard]] bool CouldMakeRoomFor(Domain& needy, const Contexts& known) const;
  [[gnu::cold]] void MakeRoomFor(const Domain& needy) noexcept;
  [[gnu::cold]] void AwaitTransitFor(const Domain& needy) noexcept;
  [[gnu::cold]] void OnLibraryEnd() noexcept;

  // --- Counters, and who holds the memory. See pool_reports.hpp.

  void ResetPeaks() noexcept override;
  [[gnu::cold]] Statistics Stats() override;
  Statistics Tally() override;
  Usage TotalUsage(int device) override;
  [[nodiscard, gnu::cold]] const char* Validate() override;
  [[gnu::cold]] void ListLiveBlocks(const BlockSink& out) override;
  [[gnu::cold]] void Report(const LineSink& out) override;
  [[gnu::cold]] void ExplainShortage(Text& text) noexcept override;

 private:
  [[gnu::cold]] Pool(Options options, MemoryKind kind, const bool* debug, bool replaces_bins)
      : options_(std::move(options)),
        kind_(kind),
        bins_(options_, replaces_bins),
        problem_(FindProblem(options_, kind)),
        classes_(problem_ == nullptr && !options_.no_cache ? SizeClasses(options_, kind.HeapAlignment())
                                                           : SizeClasses()),
        observers_(options_, kind, debug) {}

  template <typename Operation>
  cudaError_t Enter(Operation operation) noexcept {
    fork_guard_.Enter();
    return UnlessInherited(operation);
  }

  template <typename Operation>
  cudaError_t UnlessInherited(Operation operation) noexcept {
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    try {
      return operation();
    } catch (const std::bad_alloc&) {
      ThisThreadsRefusal() = {Shortage::kHost, kNoDevice};
      return cudaErrorMemoryAllocation;
    }
  }

  template <typename Operation>
  cudaError_t OnLiveBlock(const void* pointer, Operation operation) noexcept {
    return Enter([&] {
      Block* block = map_.FindLive(pointer);
      return block != nullptr ? operation(*block) : cudaErrorInvalidValue;
    });
  }

  template <typename Operation>
  cudaError_t OnEachDomain(Operation operation) noexcept {
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    scavenger_.CatchUp();
    cudaError_t error = cudaSuccess;
    domains_.ForEach([&](Domain& domain) { error = FirstError(error, operation(domain)); });
    return error;
  }

  // Visits each domain once its counters are up to date. It makes no CUDA call.
  template <typename Visit>
  void ForEachCounted(Visit visit) {
    if (fork_guard_.IsInherited()) return;
    idle_frees_.Finish();
    domains_.ForEach(visit);
  }

  [[nodiscard, gnu::noinline]] Statistics WithUntrackedPeaks(Statistics statistics) const;

  [[nodiscard]] LineSink ToLog() const {
    return [this](const char* line) { LogLine(options_, line); };
  }

  [[gnu::cold]] void ReportLeaks(const char* when, const LineSink& out);

  // --- Showing calls to the observers. See pool_events.hpp.

  [[gnu::noinline, gnu::flatten]] void ShowAllocation(Block& block, const void* caller);
  [[gnu::noinline]] void ShowFree(Block& block);
  [[gnu::noinline]] void AnnounceAllocation(const Block& block);
  [[gnu::noinline]] void AnnounceFree(Block& block);
  [[gnu::noinline]] void CheckAttachment(cudaStream_t stream, bool is_named);
  [[gnu::noinline, gnu::cold]] cudaError_t RetryOrReport(const Request& request, cudaError_t error,
                                                         Block*& block) noexcept;
  [[nodiscard]] Refusal RefusalOf(const Request& request) const;

  // --- Allocating.

  [[nodiscard]] cudaError_t Check(const Request& request) const {
    if (Rarely(problem_ != nullptr)) return cudaErrorInvalidValue;
    if (request.device < kNoDevice) return cudaErrorInvalidDevice;
    return request.bytes > kLargestRequest ? cudaErrorMemoryAllocation : cudaSuccess;
  }

  // Only an idle block can be checked and filled with poison at once, or stand in for one from cudaMalloc.
  [[nodiscard]] Reuse ReuseOf(const Request& request) const {
    return Rarely(options_.poison) || Rarely(bins_.NeverCache(request.bytes)) ? Reuse::kWhenFinished : request.reuse;
  }

  // Gives a claimed block that is counted as live. May throw std::bad_alloc, and then holds nothing.
  cudaError_t Obtain(const Request& request, Block*& block) {
    StreamKey key = 0;
    StreamCache* cache = attachments_.CacheOfHandle(request.stream);
    if (cache == nullptr) cache = FindCacheQuickly(request.stream, key);
    if (cache != nullptr && !Serves(*cache, {}, request.device)) cache = nullptr;
    block = cache != nullptr ? TakeFrom(*cache, key, request) : nullptr;
    return Usually(block != nullptr) ? cudaSuccess : ObtainSlowly(request, cache, block);
  }

  // For the usual case, a known stream whose context is current. Anything else, errors included, is ObtainSlowly's.
  StreamCache* FindCacheQuickly(cudaStream_t stream, StreamKey& key) const {
    // The questions would fail, and compute-sanitizer reports each call that does.
    if (IsDefaultStream(stream) && !IsAnyContextCurrent()) return nullptr;
    StreamCache* cache = ReadStreamKey(stream, key) == cudaSuccess ? streams_.Find(key) : nullptr;
    if (cache == nullptr || kind_.IsPortable() || IsDefaultStream(stream)) return cache;
    const Context* context = cache->GetContext();
    return context != nullptr && context->HasCurrentHandle() ? cache : nullptr;
  }

  Block* TakeFrom(StreamCache& cache, StreamKey key, const Request& request) {
    Block* block = cache.Take(key, request.stream, classes_.Classify(request.bytes), ReuseOf(request));
    if (block == nullptr || IsMemoryAlive(*block, cache.GetContext())) return block;
    misses_.KeepForGraphOrDefer(*block);
    return nullptr;
  }

  // `tried` is a cache that has just had nothing, or null.
  [[gnu::noinline]] cudaError_t ObtainSlowly(const Request& request, const StreamCache* tried, Block*& block) {
    ThisThreadsRefusal() = {};
    StreamIdentity stream{request.stream, attachments_.KeyOfHandle(request.stream), {}};
    Location place;  // Where the caller wants the memory. Unknown if the stream decides that.
    if (stream.key == 0) {
      const bool needs_place = !kind_.IsPortable() || IsDefaultStream(stream.handle);
      cudaError_t error = needs_place ? contexts_.Locate(request.device, place) : cudaSuccess;
      if (error == cudaSuccess) error = IdentifyAt(place, stream);
      if (error != cudaSuccess) return error;
    }
    // A postponed free may end in that very cache, and no later search looks there.
    if (idle_frees_.HasUnfinished()) idle_frees_.Finish();
    if (idle_frees_.HasEverPostponed()) tried = nullptr;
    StreamCache* cache = streams_.Find(stream.key);
    const bool may_hit = cache != nullptr && cache != tried && Serves(*cache, place, request.device);
    block = may_hit ? TakeFrom(*cache, stream.key, request) : nullptr;
    if (block != nullptr) return cudaSuccess;
    // The driver may give out the address of a block that has died. The user's observers must hear of that end first.
    if (observers_.HasUsers()) scavenger_.AwaitNewsOfTheDead();
    return misses_.Obtain(stream, place, request.device, {classes_.Classify(request.bytes), ReuseOf(request)}, block);
  }

  // --- Freeing for a peer.

  [[gnu::noinline]] cudaError_t FreeInPeer(void* pointer);
  cudaError_t FreeForPeer(void* pointer);
  void CleanUpIfClosed();
  [[gnu::cold]] void LeavePeers(const std::shared_ptr<Pool>& self);

  const Options options_;
  const MemoryKind kind_;
  ProgramBins bins_;
  const char* const problem_;
  const SizeClasses classes_;
  const bool has_peers_ = kind_.Type() == Memory::kDevice && OverlayIsInUse().load();
  std::atomic<bool> is_closed_{false};
  Transit visits_;  // Of other pools' threads: see Peers::VisitIf.
  Observers observers_;
  ForkGuard fork_guard_;
  Holders<> holders_{options_.call_stacks};
  BlockMap map_;
  Contexts contexts_;
  Domains<> domains_{{options_, kind_, classes_, map_, contexts_, observers_.Listener(), bins_.AreReplaced()}};
  StreamRegistry<> streams_{contexts_, domains_};
  Attachments<> attachments_{contexts_, streams_};
  Captures<> captures_{!kind_.IsOnHost() && !options_.no_cache, options_.heap, bins_.Exist()};
  UseTracker<> uses_{streams_, attachments_, contexts_, captures_};
  IdleFrees<> idle_frees_{classes_, captures_};
  Scavenger<> scavenger_{map_, contexts_, domains_, streams_, attachments_, captures_, idle_frees_};
  MissPath<> misses_{options_, kind_, contexts_, domains_, streams_, captures_, uses_, scavenger_};
  FreePath<> frees_{bins_, classes_, observers_, contexts_, captures_, uses_, scavenger_};
  Decay<> decay_{options_, contexts_, domains_, scavenger_};
  Reporter<> reporter_{options_, kind_, map_, contexts_, domains_, holders_};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
