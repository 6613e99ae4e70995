#include "stress/harness/trial/reservation_meter.hpp"

#include <iterator>
#include <optional>

#include "stress/harness/trial/driver_calls.hpp"

namespace stress {
namespace {

thread_local std::optional<std::size_t> charged_account;

}  // namespace

ReservationMeter::Charge::Charge(std::size_t account) { charged_account = account; }
ReservationMeter::Charge::~Charge() { charged_account.reset(); }

std::size_t ReservationMeter::PeakBytes(std::size_t account, std::uint64_t step) {
  const std::scoped_lock lock(mutex_);
  return std::prev(accounts_[account].peaks.upper_bound(step))->second;
}

// Before the release, because afterwards another thread may be given the same address.
cudaError_t ReservationMeter::Before(const harness::Call& call) {
  if (!ReleasesMemory(call)) return cudaSuccess;
  const std::scoped_lock lock(mutex_);
  if (const auto node = reservations_.extract(call.pointer)) {
    accounts_[node.mapped().account].bytes -= node.mapped().bytes;
  }
  return cudaSuccess;
}

void ReservationMeter::After(const harness::Call& call, cudaError_t result) {
  if (!charged_account || result != cudaSuccess || !GetsMemory(call)) return;
  const std::scoped_lock lock(mutex_);
  reservations_[call.pointer] = {*charged_account, call.bytes};
  Account& account = accounts_[*charged_account];
  account.bytes += call.bytes;
  if (account.bytes > account.peaks.rbegin()->second) account.peaks[steps()] = account.bytes;
}

}  // namespace stress
