"""The faults that tests/mutate plants. The text that an edit replaces must occur exactly once in its header."""

from typing import NamedTuple


class Mutation(NamedTuple):
    name: str
    fault: str
    edits: list[tuple[str, str, str]]  # Header, old text, new text.


def edit(name: str, fault: str, header: str, old: str, new: str) -> Mutation:
    return Mutation(name, fault, [(header, old, new)])


CAPTURES = "detail/pool/captures.hpp"
CONTEXT = "detail/gpu/context.hpp"
DOMAIN = "detail/cache/domain.hpp"
ERRORS = "detail/gpu/errors.hpp"
GROWTH_PAUSE = "detail/cache/growth_pause.hpp"
HEAP_BOOKS = "detail/upstream/heap.hpp"
HEAP_SIZER = "detail/upstream/heap_sizer.hpp"
HEAP_SUPPLY = "detail/cache/heap_supply.hpp"
HEURISTICS = "detail/cache/heuristics.hpp"
IDLE_FREES = "detail/pool/idle_frees.hpp"
POOL = "detail/pool/pool.hpp"
RIGHT_OF_WAY = "detail/gpu/right_of_way.hpp"
SCAVENGER = "detail/pool/scavenger.hpp"
STREAM_CACHE = "detail/cache/stream_cache.hpp"
STREAM_FENCES = "detail/cache/stream_fences.hpp"
STREAM_USES = "detail/cache/stream_uses.hpp"
STREAM_HANDLE = "detail/gpu/stream_handle.hpp"
SUPPLY = "detail/cache/supply.hpp"
TIMELINE = "detail/gpu/timeline.hpp"
USE_TRACKER = "detail/pool/use_tracker.hpp"
USES = "detail/cache/uses.hpp"
LOCK = "const std::scoped_lock lock(mutex_);"


def give_up_pending(name: str, fault: str, spare: str) -> Mutation:
    """A stream cache takes pending blocks for finished ones, when it is asked for its blocks in that way."""
    line = "std::uint64_t pending = UINT64_MAX;"
    finish = "[&](Block& block) { Poll(block.owner.fence); fences_.NoteFinished(*block.owner.fence); }"
    return edit(name, fault, STREAM_CACHE, line, f"if (spare == Spare::{spare}) bins_.ForEachBlock({finish}); {line}")


LOCKING = [
    Mutation("unlock-before-record", "A freed block is on offer while its event is being recorded", [
        (STREAM_CACHE, "FenceOff(block, block.owner);",
         "[&] { if (block.owner.fence == nullptr) return FenceOff(block, block.owner);"
         "Use use = block.owner; Timeline::Hold(use.fence); bins_.Push(block);"
         "mutex_.unlock(); const Recording result = FenceOff(block, use); mutex_.lock();"
         "if (block.state == BlockState::kStreamCached && block.owner.cache == this) {"
         "fences_.Drop(block.owner.fence); block.owner = use; bins_.Remove(block); } return result; }();"),
        ("detail/cache/block.hpp", "assert(state == BlockState::kClaimed);", "")]),
    edit("steal-without-lock", "A block is taken from another stream's cache without its mutex", STREAM_CACHE,
         f"StealSettled(const Size& size) {{ {LOCK}", "StealSettled(const Size& size) {"),
    edit("central-cache-without-lock", "A block is taken from the central cache without its mutex",
         "detail/cache/central_cache.hpp", f"{LOCK} Block* block = queues_.TakeSettled(",
         "Block* block = queues_.TakeSettled("),
    edit("flush-without-turn", "An allocation gives up while another thread is still releasing memory",
         "detail/cache/flusher.hpp", "Turn turn(transit_); turn.Await(); cudaError_t error",
         "Transit other; Turn turn(other); cudaError_t error"),
    edit("stale-cache-is-trusted", "A cache that went to another stream before it was locked is used", STREAM_CACHE,
         "if (Rarely(key != 0 ? key != key_ : !fences_.IsAttachedAs(stream))) return nullptr;", ""),
    edit("wait-under-lock", "A cache's mutex is held while waiting for an event", STREAM_USES,
         "return Timeline::Wait(*GetContext(), fence);", f"{LOCK} return Timeline::Wait(*GetContext(), fence);"),
]

STREAMS = [
    edit("compare-handles", "Streams are told apart by handle, not by id", STREAM_HANDLE,
         "key = id + 1;", "key = reinterpret_cast<StreamKey>(stream);"),
    edit("pinned-reused-at-once", "HostAllocate gives a stream its own pending block", "allocator_base.hpp",
         "detail::Reuse::kWhenFinished", "detail::Reuse::kInStreamOrder"),
    edit("wrong-per-thread-stream", "A free records on the freeing thread's per-thread stream", TIMELINE,
         "if (own == stream_) return", "return"),
    edit("one-query-clears-later-fences", "A finished event clears the blocks freed after it", TIMELINE,
         "finished_ = std::max(finished_, fence.sequence);", "finished_ = issued_;"),
    edit("ignore-record-stream", "RecordStream is forgotten", USE_TRACKER, "recorded.push_back(use.HandOn());", ""),
    edit("free-async-forgets-last-user", "FreeAsync hands on a block that its previous owner still uses", USE_TRACKER,
         "block.owner.fence != nullptr &&", "false &&"),
    give_up_pending("sweep-takes-pending", "A quiet cache gives up blocks that are still in use", "kNothing"),
    edit("no-wait-for-pending", "A pending block is handed out without the wait", SUPPLY,
         "WaitForFences(*block);", ""),
]

ATTACHED_STREAMS = [
    Mutation("query-without-record", "An attached stream's event is queried before it is recorded", [
        (STREAM_FENCES, "if (IsOpen(&fence) && IsAttached()) TryRecordAttached();",
         "if (IsAttached()) return Poll(fence);"),
        (TIMELINE, "if (fence.recorded && !IsKnownFinished(fence) && !Query(fence))",
         "if (fence.event != nullptr && !Query(fence))"),
        (TIMELINE, "if (IsKnownFinished(fence)) return", "return")]),
    edit("recorded-fence-stays-open", "Later frees join an event that is already recorded", TIMELINE,
         "AbandonOpen(); return cudaSuccess;", "return cudaSuccess;"),
    edit("no-record-at-detach", "DetachStream records no event", STREAM_FENCES,
         "joined.fence != nullptr ? RecordOpen(attached_) : joined.error", "joined.error"),
    edit("record-after-detach", "A free uses the handle of a stream that was detached and destroyed", STREAM_FENCES,
         "++detachments_;", ""),
]

FAILURES = [
    edit("query-error-is-finished", "An error from a query counts as finished", TIMELINE,
         "const bool finished = SucceededElseClear(",
         "const bool finished = [](cudaError_t error) { SucceededElseClear(error);"
         "return error != cudaErrorNotReady; }("),
    edit("cache-after-failed-record", "A block is cached although its record failed", TIMELINE,
         "error = RecordFence(*fence, stream);",
         "error = cudaSuccess; if (!SucceededElseClear(RecordFence(*fence, stream))) NoteFinished(*fence);"),
    edit("skip-context-restore", "The current context is not restored", "detail/gpu/context_handle.hpp",
         "pushed_ = error == cudaSuccess;", ""),
    edit("last-error-left-behind", "A failure that was worked around stays in cudaGetLastError", ERRORS,
         "(void)cudaGetLastError();", "{}"),
    edit("leak-on-bad-alloc", "A new block leaks when the host is out of memory", SUPPLY,
         "ClearLastError(supply_.GiveBack(block));", "void();"),
    edit("failure-keeps-budget", "A failed driver allocation keeps its share of the hard limit",
         "detail/upstream/upstream.hpp", "hard_limit_.Give(bytes);", ""),
    edit("failed-release-is-forgotten", "A block leaks when its release fails", SUPPLY,
         "error == cudaSuccess ? DropDescriptor(block) : Defer(block);",
         "if (error == cudaSuccess) DropDescriptor(block);"),
]

ONLY_IDLE_MEMORY_LEAVES = [
    edit("no-wait-for-fences", "A release leaves the wait for a block's fences to cudaFree", SUPPLY,
         "WaitForFences(block);", ""),
    edit("no-wait-for-own-context", "A release leaves the wait for unfenced work to cudaFree", SUPPLY,
         "return block.WasInGraph() || block.FindUse(", "return block.home != &context && block.FindUse("),
    edit("no-wait-for-other-devices", "An unfenced block is released while another device uses it", SUPPLY,
         "if (!HasUnfencedWorkIn(context, block))",
         "if (block.home != &context || !HasUnfencedWorkIn(context, block))"),
    edit("release-after-failed-wait", "A block is released although the wait for its work failed", SUPPLY,
         "idle ? GiveBack(*block) : Release(*block)", "GiveBack(*block)"),
]

CONTEXTS = [
    edit("ignore-reset", "A device reset goes unnoticed", CONTEXT, "!alive && key != key_", "false"),
    edit("dead-while-another-is-current", "A context counts as dead because another one is current", CONTEXT,
         "? ReadContextKey(handle_, key)", "? ReadContextKey(current != nullptr ? current : handle_, key)"),
    edit("dead-after-error", "A context counts as dead because the driver would not say", CONTEXT,
         "if (error == cudaSuccess && !alive", "if (!alive"),
    edit("dangling-context-handle", "The driver is given the handle of a destroyed context", CONTEXT,
         "IsPrimary() || current == handle_", "true"),
    edit("green-is-a-context-of-its-own", "A green context is taken to own its memory", "detail/gpu/contexts.hpp",
         "if (!green) return", "return"),
    edit("pinned-leaves-its-context", "Pinned memory of a created context goes to a primary's stream", DOMAIN,
         "IsPortable() && context.IsPrimary()", "IsPortable()"),
]

GRAPHS = [
    edit("ignore-graph", "A block is freed as if no graph had it", "detail/pool/free_path.hpp",
         "if (block.home->IsKnownDead() || !captures_.Keep(block))", "if (block.foreign) block.foreign->graphs = {};"),
    edit("reuse-across-branches", "A capture reuses a block on a branch that has not joined", CAPTURES,
         " && point.IsAtOrAfter(*uses.freed_at)", ""),
    Mutation("reuse-from-before-capture", "A capture reuses a block that was allocated before it", [
        (CAPTURES, "is_own = occasion == Occasion::kAllocation ||", "is_own = true ||"),
        (CAPTURES, "&& block.HasNoStreamWork()",
         "&& (!block.foreign->leading.cache && block.foreign->recorded.empty())")]),
    edit("reuse-from-earlier-capture", "A capture reuses a block that an earlier one allocated", CAPTURES,
         "born_in == graph.number || inherits;", "born_in != 0;"),
    edit("reuse-beside-stream-work", "A capture reuses a block that a stream outside it still uses", CAPTURES,
         "&& block.HasNoStreamWork()", ""),
    edit("reuse-for-the-cpu", "A capture reuses pinned memory", CAPTURES, "reuses_(reuses)", "reuses_(true)"),
    edit("reuse-forgets-last-user", "A block that a capture reuses forgets where its last use ended", USE_TRACKER,
         "if (block.WasInGraph()) return cudaSuccess;",
         "if (block.WasInGraph()) { block.foreign->graphs.freed_at.emplace(); return cudaSuccess; }"),
    edit("forget-second-graph", "The end of one graph caches a block that another has too", CAPTURES,
         "if (!KeepForNextGraph(Remove(graph, block)))", "Remove(graph, block).foreign->graphs = {};"),
    edit("cache-while-graph-lives", "A graph's blocks are cached while it lives",
         "detail/gpu/graph_handle.hpp", "armed->store(error == cudaSuccess);",
         "if (error == cudaSuccess) Notice(inbox_, capture.id).armed->store(true);"),
    edit("no-wait-for-graphs", "An allocation fails although a destroyed graph is about to give memory back",
         "detail/pool/recovery.hpp", "if (!CouldHelp(domain_.Held().GraphBytes()))", "if (true)"),
    edit("graph-call-without-lock", "A graph's edges are read without the process's mutex",
         "detail/gpu/graph_handle.hpp", "const std::scoped_lock lock(GraphMutex()); for (", "for ("),
    edit("no-relaxed-mode", "Calls are made in a mode that invalidates other captures",
         "detail/gpu/driver_api.hpp", "(cudaStreamCaptureModeRelaxed,", "(cudaStreamCaptureModeGlobal,"),
]

OWED_FENCES = [
    edit("owed-fence-is-finished", "A fence that is still owed counts as finished", STREAM_FENCES,
         "IsOpen(&fence) ? Progress::kPending", "IsOpen(&fence) ? (Owes() ? Progress::kFinished : Progress::kPending)"),
    edit("exit-finishes-owed-fence", "An owed fence counts as finished once its thread has exited", TIMELINE,
         "last_ = recording.fence;", "last_ = recording.fence; finished_ = issued_;"),
    edit("barrier-on-own-stream", "An owed fence is recorded on the wrong thread's per-thread stream", TIMELINE,
         "RecordUnlessCapturing(cudaStreamLegacy)", "RecordUnlessCapturing(cudaStreamPerThread)"),
    edit("barrier-at-every-free", "Each free of another thread's block holds up the legacy stream", TIMELINE,
         "_thread_ = OpenSequence();", "_thread_ = OpenSequence(); if (HasOpen()) ForceOpen();"),
    edit("barrier-at-growth", "An allocation that takes new memory holds up the legacy stream", STREAM_USES,
         "if (fences_.NeedsBarrier() && may_wait == MayWait::kNo) return;", ""),
    edit("freeing-stream-forgotten", "A free covers only the allocating thread's per-thread stream", USE_TRACKER,
         "is_covered ? cudaSuccess :", "true ? cudaSuccess :"),
    edit("work-before-capture-forgotten", "A free during a capture forgets the stream's earlier work", STREAM_USES,
         "use.stream != cudaStreamLegacy) fences_.Owe(use);", "use.stream != cudaStreamLegacy) use.EndWithoutWork();"),
]

FREE_IDLE = [
    edit("free-idle-drops-fence", "FreeIdle drops the fence of the block's previous user", STREAM_FENCES,
         "use.fence != nullptr && IsKnownFinished(*use.fence)", "use.fence != nullptr"),
    edit("free-idle-drops-fence-over-cap", "So does a FreeIdle that finds the cap full", IDLE_FREES,
         "block.owner.EndWithoutWork(); CountFreed(block);", "CountFreed(block); Close(block.owner);"),
    edit("free-idle-ignores-graph", "FreeIdle caches a block that a graph has", IDLE_FREES,
         "block.foreign->graphs.freed_at.reset();", "block.foreign->graphs = {};"),
    edit("free-idle-blocks", "FreeIdle waits for a cache's mutex", IDLE_FREES, "->TryPutIdle(", "->PutIdle("),
]

HIDDEN_WAITS = [
    edit("miss-releases-deferred", "A miss releases deferred blocks, and so waits for the device", SCAVENGER,
         "miss.arena->CountMiss();",
         "miss.arena->GetDomain().Flushes().ShortenDeferredFrees(); miss.arena->CountMiss();"),
    edit("miss-waits-for-flush", "A miss waits for another thread's flush", DOMAIN,
         "const Refilled found =",
         "upstream_.InTransit().AwaitTrips(); const Refilled found ="),
]

ACCOUNTING = [
    edit("bin-too-large", "A request that fills a bin exactly goes to the next", "detail/base/size_classes.hpp",
         "while (fixed_[bin] < bytes)", "while (fixed_[bin] <= bytes && bin + 1 < fixed_.size())"),
    edit("lease-not-recalled", "A cache's unused share of the cap makes another's free miss the cache", DOMAIN,
         "return false; arenas_.RecallLeases();", "return false;"),
]

HEAP = [
    give_up_pending("merge-busy-range", "A miss merges a block that is still in use into the heap", "kAllowance"),
    edit("unmap-busy-range", "A flush gives a block to the heap, and unmaps it, without waiting for it", SUPPLY,
         "if (HasVanished(block)) return;", "if (HasFreeRanges() || HasVanished(block)) return;"),
    Mutation("unmap-partly-free-page", "A page counts as idle although only its start is free", [
        (HEAP_BOOKS, "page->second.span.End() > range.End()", "page->second.span.start >= range.End()"),
        (HEAP_BOOKS, "page.span.Within(range).bytes == page.span.bytes",
         "page.span.Within(range) && range.start <= page.span.start"),
    ]),
    edit("carve-from-another-stream", "A stream gets part of another stream's pending block", HEAP_SUPPLY,
         "if (Block* block = TakeIdle(search)) return {block};",
         "if (Block* block = CutFromAnyStream(miss)) { CloseAllUses(*block); return {block}; }"
         "if (Block* block = TakeIdle(search)) return {block};"),
    edit("carve-for-the-cpu", "HostAllocate gets part of its stream's pending block", SUPPLY,
         "&& reuse == Reuse::kInStreamOrder", ""),
    edit("carved-block-loses-fence", "A block that is cut from pending ones counts as idle", HEAP_SUPPLY,
         "search.miss.use->fence = std::exchange(block->owner.fence, nullptr);", ""),
    edit("merged-block-takes-oldest-fence", "A merged block counts as idle once its first part is", STREAM_CACHE,
         "newest->sequence < block.owner.fence->sequence", "newest->sequence > block.owner.fence->sequence"),
]

WAIT_IN_STREAM = [
    edit("no-wait-in-stream", "A stream gets another's pending block, and is not made to wait", USES,
         "use.fence != nullptr && !own.cache->WaitInStream(own, use)", "false"),
    edit("wait-for-owner-only", "A stream waits for a block's last owner, but not for its other users", USES,
         "block.FindUse(is_unordered) == nullptr", "!is_unordered(block.owner)"),
    edit("wait-is-not-handed-on", "A block forgets the work that its stream was made to wait for", USES,
         "&& own.cache->CoverWaits(own)", ""),
]

SHARED_FENCES = [
    edit("shared-fence-is-finished", "A shared fence counts as finished before it is recorded", STREAM_FENCES,
         "WantIfShared(&fence); if (IsOpen", "if (WantIfShared(&fence)) return Progress::kFinished; if (IsOpen"),
    edit("wanted-fence-is-joined", "A free joins a shared fence while a drain stands in for its record", STREAM_FENCES,
         "streak_.Break(); return is_wanted_ = true;", "return true;"),
    edit("wanted-fence-is-not-recorded", "A stream's next allocation leaves a wanted fence open", STREAM_USES,
         "Usually(!fences_.IsDue())", "!fences_.Owes()"),
    edit("no-drain-for-shared-fence", "A wait finishes a shared fence without draining its context", STREAM_USES,
         "if (!SucceededElseClear(GetContext()->Drain())) return;", ""),
    edit("failed-drain-finishes-fence", "A drain that has failed finishes a shared fence", STREAM_USES,
         "if (!SucceededElseClear(GetContext()->Drain())) return;", "SucceededElseClear(GetContext()->Drain());"),
    edit("drain-finishes-any-fence", "A drain finishes a fence that has stopped being a shared one", STREAM_FENCES,
         "if (!IsShared(&fence)) return;", "if (!IsOpen(&fence)) return;"),
    edit("share-in-capture", "A block that a graph uses joins its stream's shared fence", TIMELINE,
         "&& HasStatus(stream, StreamStatus::kReady)", ""),
    edit("share-for-another-thread", "Another thread's free of a per-thread block joins a shared fence", TIMELINE,
         "&& (stream != cudaStreamPerThread || LastOwnKey() == stream_)", ""),
    edit("share-in-any-context", "A free shares a fence while another context is current", TIMELINE,
         "&& context_->IsCurrent() &&", "&&"),
    edit("share-after-detach", "A free asks about a stream that may have been destroyed", STREAM_FENCES,
         "|| IsDue() || MayHaveOutlivedStream(use)", "|| IsDue()"),
    edit("share-any-bytes", "Any number of bytes may wait for a shared fence", HEURISTICS,
         "|| bytes_ > permit_", ""),
    edit("share-any-carved-bytes", "A carved block of any size may wait for a shared fence", STREAM_FENCES,
         "if (streak_.IsFenceOverfull()) is_wanted_ = true;", ""),
    edit("share-any-blocks", "Any number of blocks may wait for a shared fence", HEURISTICS,
         "blocks_ > kMostBlocks ||", ""),
    edit("share-large-block", "A large block may wait for a shared fence", STREAM_FENCES,
         "bytes > most_bytes / 2 ||", ""),
    edit("share-without-permit", "Any number of streams may have a shared fence", HEURISTICS,
         "permits.TryTake(bytes) ? bytes : 0;", "permits.TryTake(0) ? bytes : 0;"),
    edit("permit-outlives-lower-cap", "A stream goes on sharing under a cap that is too low", HEURISTICS,
         "if (Rarely(!permits.HasRoomFor(0))) End(permits);", ""),
    edit("permit-is-lost", "A forgotten stream keeps its permit", STREAM_FENCES, "streak_.End(permits);", ""),
    edit("no-shared-record-at-exit", "A thread exits without recording its stream's shared fence", STREAM_USES,
         "|| fences_.HasOpen()", ""),
    edit("share-after-thread-exit", "A thread shares a fence after its last chance to record it", STREAM_USES,
         "block.owner.stream == cudaStreamPerThread && !is_watched_", "false"),
    edit("full-cap-keeps-shared-blocks", "Blocks that wait for a shared fence stay in a full cap", DOMAIN,
         "budget_.sharing.permits.Taken() != 0", "false"),
    edit("barriers-are-not-kept", "With bins, blocking streams share fences", "detail/cache/bins.hpp",
         "sharing{is_for_bins}", "sharing{is_for_bins && false}"),
]

DELAYS = [
    edit("pause-has-no-deadline", "The heap pauses until the GPU frees memory", GROWTH_PAUSE,
         "PollUntil(start + longest_,", "PollUntil(Deadline::max(),"),
    edit("pause-is-not-rationed", "A thread whose pauses keep failing goes on making them", HEAP_SUPPLY,
         "|| !pause_.IsAllowed()", "|| parts_.setup.options.growth_pause_us == 0"),
    edit("step-aside-at-once", "Frees step aside for a driver call that takes its usual time", RIGHT_OF_WAY,
         "now - state_.asked_at.load() >= kUsualCall &&", ""),
    edit("step-aside-all-the-time", "Frees sleep throughout a driver call that is slow in itself", RIGHT_OF_WAY,
         "&& now.time_since_epoch() % (4 * kWindow) < kWindow", ""),
    edit("step-aside-without-deadline", "A free that always wakes in a window goes on sleeping", RIGHT_OF_WAY,
         "After(kWindow)", "Deadline::max()"),
    edit("attached-free-steps-aside", "A free that records nothing sleeps for a starved call", POOL,
         "&& attachments_.KeyOfHandle(block->owner.stream) == 0", ""),
]

NEIGHBOURS = [
    edit("decay-takes-pending-block", "Decay takes an old block for a finished one", STREAM_CACHE,
         "if (block->age.first >= time) {",
         "if (block->owner.fence != nullptr) { Poll(block->owner.fence); fences_.NoteFinished(*block->owner.fence); }"
         " if (block->age.first >= time) {"),
    edit("decay-releases-segment", "Decay frees a segment, which waits for the device", HEAP_SIZER,
         "CanRelease(page, MayWait::kNo) && heap.books", "heap.books"),
    edit("decay-is-early", "A page decays a round too soon", HEAP_BOOKS,
         "round_ >= idle.idle_since", "round_ + 1 >= idle.idle_since"),
    edit("kept-page-is-idle", "A page that Reserve keeps counts as idle", HEAP_BOOKS, "!page.is_kept &&", ""),
    edit("reservers-take-no-turns", "Reserve returns while another call is still taking the memory", HEAP_SIZER,
         "turn.Await(kCallbackPatience);", ""),
    edit("new-addresses-leak", "Addresses that the heap's books cannot take are not given back",
         "detail/upstream/heaps.hpp", "PageMapper::Unreserve(addresses); throw;", "throw;"),
    edit("neighbour-ends-reservation", "An allocator that makes room gives up what Reserve keeps",
         "detail/pool/pool_peers.hpp", "SucceededElseClear(domains_.Find(needy.Device())->Flushes()",
         "domains_.Find(needy.Device())->GetSupply().EndReservation();"
         " SucceededElseClear(domains_.Find(needy.Device())->Flushes()"),
    edit("room-is-not-used", "An allocation fails although another allocator has made room", "detail/pool/recovery.hpp",
         "GrowByBinOrExactSize(); // Even with", "//"),
]

GRAPH_SETS = [
    edit("set-lends-takers-block", "A set lends a block to a graph that has used it on another branch", CAPTURES,
         "taker.number <= uses.captures_met_at_free ||", "(uses.born_in == taker.number && !taker.set) ||"),
    edit("set-lends-busy-block", "A set lends a block that a stream outside it still uses", CAPTURES,
         "is_pending || HasUnfencedUse(block)", "HasUnfencedUse(block)"),
    edit("set-ends-with-first-graph", "A set's blocks go back when any of its graphs ends", CAPTURES,
         "is_own ? graph.keeper : capture.id", "capture.id"),
    edit("set-forgets-earlier-work", "Work between two captures of a set is not waited for", CAPTURES,
         "uses.needs_drain = uses.needs_drain || inherits;", ""),
    edit("sets-are-mixed", "Graphs of different sets share", CAPTURES, "entry->second.set != set", "false"),
]

MUTATIONS = (LOCKING + STREAMS + ATTACHED_STREAMS + FAILURES + ONLY_IDLE_MEMORY_LEAVES + CONTEXTS + GRAPHS
             + OWED_FENCES + FREE_IDLE + HIDDEN_WAITS + HEAP + WAIT_IN_STREAM + ACCOUNTING
             + SHARED_FENCES + DELAYS + NEIGHBOURS + GRAPH_SETS)
