"""The faults that tests/mutate plants. The text that an edit replaces must occur exactly once in its header."""

from typing import NamedTuple


class Mutation(NamedTuple):
    name: str
    fault: str
    edits: list[tuple[str, str, str]]  # Header, old text, new text.


def edit(name: str, fault: str, header: str, old: str, new: str) -> Mutation:
    return Mutation(name, fault, [(header, old, new)])


DRIVER = "detail/driver.hpp"
FREE_LIST = "detail/free_list.hpp"
GUARDS = "detail/cuda_guards.hpp"
TIMELINE = "detail/timeline.hpp"
USHER = "detail/usher.hpp"
LOCK = "const std::scoped_lock lock(mutex_);"

LOCKING = [
    edit("unlock-before-record", "A freed block is on offer while its event is being recorded", FREE_LIST,
         "MarkEndOf(block.owner)",
         "[&] { Use use = block.owner; block.owner.mark = nullptr; shelf_.Push(block);"
         "mutex_.unlock(); const Marking result = MarkEndOf(use); mutex_.lock();"
         "if (block.owner.list == this) { block.owner = use; shelf_.Remove(block); } return result; }()"),
    edit("steal-without-lock", "A block is taken from another stream's list without its mutex", FREE_LIST,
         f"const Context* verified) {{ {LOCK} Block* block =", "const Context* verified) { Block* block ="),
    edit("shared-list-without-lock", "A block is taken from the shared list without its mutex",
         "detail/shared_list.hpp", f"{LOCK} for (std::size_t tries", "for (std::size_t tries"),
    edit("flush-without-lock", "An allocation gives up while another thread is still releasing memory",
         "detail/janitor.hpp", "const std::scoped_lock lock(arena.FlushMutex()); return TrimLocked(",
         "return TrimLocked("),
    edit("stale-list-is-trusted", "A list that went to another stream before it was locked is used", FREE_LIST,
         "if (key != key_) return nullptr;", ""),
    edit("wait-under-lock", "A list's mutex is held while waiting for an event", FREE_LIST,
         "[&use] { return cudaEventSynchronize(", f"[&] {{ {LOCK} return cudaEventSynchronize("),
]

STREAMS = [
    edit("compare-handles", "Streams are told apart by handle, not by id", "detail/stream_identity.hpp",
         "stream.key = id + 1;", "stream.key = reinterpret_cast<StreamKey>(stream.handle);"),
    edit("pinned-reused-at-once", "HostAllocate gives a stream its own pending block", "host_allocator.hpp",
         "detail::Reuse::kWhenFinished", "detail::Reuse::kInStreamOrder"),
    edit("wrong-per-thread-stream", "A free records on the freeing thread's per-thread stream", TIMELINE,
         "if (id == stream_id_) return", "return"),
    edit("one-query-clears-later-marks", "A finished event clears the blocks freed after it", TIMELINE,
         "finished_ = std::max(finished_, mark.ticket);", "finished_ = issued_;"),
    edit("ignore-record-stream", "RecordStream is forgotten", USHER, "block.others.push_back(use.HandOn());", ""),
    edit("free-async-forgets-last-user", "FreeAsync hands on a block that its previous owner still uses", USHER,
         "const bool inherited = block.owner.mark != nullptr;", "const bool inherited = false;"),
    edit("sweep-takes-pending", "A quiet list gives up blocks that are still in use", FREE_LIST,
         "if (IsFinished(block.owner.mark)) finished.PushBack", "finished.PushBack"),
    edit("no-wait-for-pending", "A pending block is handed out without the wait", "detail/supplier.hpp",
         "WaitForMarks(*block);", ""),
    edit("no-wait-for-other-devices", "An unguarded block is released while another device uses it", DRIVER,
         "FirstError(error, context.Drain())", "error"),
]

ATTACHED_STREAMS = [
    Mutation("query-without-seal", "An attached stream's event is queried before it is recorded", [
        (FREE_LIST, "!Succeeded(timeline_.Seal(attached_))", "false"),
        (TIMELINE, "if (mark.recorded && !Query(mark))", "if (mark.event != nullptr && !Query(mark))"),
        (TIMELINE, "return IsKnownFinished(mark);", "return true;")]),
    edit("sealed-mark-stays-open", "Later frees join an event that is already recorded", TIMELINE,
         "if (error == cudaSuccess) Abandon();", ""),
    edit("no-record-at-detach", "DetachStream records no event", FREE_LIST,
         "marking.mark != nullptr ? timeline_.Seal(attached_) : marking.error", "marking.error"),
    edit("record-after-detach", "A free uses the handle of a stream that was detached and destroyed", FREE_LIST,
         "++detachments_;", ""),
]

FAILURES = [
    edit("query-error-is-finished", "An error from a query counts as finished", TIMELINE,
         "Succeeded(SparingCaptures([&mark] { return cudaEventQuery(mark.event); }));",
         "[](cudaError_t error) { Succeeded(error); return error != cudaErrorNotReady; }"
         "(SparingCaptures([&mark] { return cudaEventQuery(mark.event); }));"),
    edit("cache-after-failed-record", "A block is cached although its record failed", FREE_LIST,
         "if (marking.mark != nullptr) use.state = Use::State::kGuarded;",
         "if (!marking.capturing) use.state = Use::State::kGuarded; Succeeded(marking.error);"),
    edit("skip-device-restore", "The current device is not restored", GUARDS, "previous_ = current;", ""),
    edit("last-error-left-behind", "A failure that was worked around stays in cudaGetLastError", GUARDS,
         "error != cudaErrorNotReady) (void)cudaGetLastError();", "error != cudaErrorNotReady) {}"),
    edit("leak-on-bad-alloc", "A new block leaks when the host is out of memory", DRIVER,
         "Succeeded(Release(block));", ""),
    edit("failure-keeps-budget", "A failed driver allocation keeps its share of the hard limit", DRIVER,
         "Forget(block); return {nullptr,", "index_.Recycle(block); return {nullptr,"),
    edit("failed-release-is-forgotten", "A block leaks when its release fails", DRIVER,
         "block.arena->ToRelease().Push(block);", ""),
]

RESETS_AND_GRAPHS = [
    edit("ignore-reset", "A device reset goes unnoticed", "detail/context.hpp", "current_id != id_", "false"),
    edit("ignore-graph", "A block is released while a graph holds it", "detail/block.hpp",
         "graphs.use_count() > 1", "false"),
    edit("no-relaxed-mode", "Calls are made in a mode that invalidates other captures", GUARDS,
         "mode = cudaStreamCaptureModeRelaxed;", "mode = cudaStreamCaptureModeGlobal;"),
]

ACCOUNTING = [
    edit("bin-too-large", "A request that fills a bin exactly goes to the next", "detail/size_classes.hpp",
         "while (fixed_[bin] < bytes)", "while (fixed_[bin] <= bytes && bin + 1 < fixed_.size())"),
    edit("lease-not-recalled", "A list's unused share of the cap makes another list's free miss the cache",
         "detail/janitor.hpp", "return false; arena.RecallLeases();", "return false;"),
]

MUTATIONS = LOCKING + STREAMS + ATTACHED_STREAMS + FAILURES + RESETS_AND_GRAPHS + ACCOUNTING
