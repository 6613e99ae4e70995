// ToJson, read back by the tools' JSON library.
#include "caching_allocator/statistics_json.hpp"

#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

TEST_CASE("Statistics come back from their JSON", "[json]") {
  caching_allocator::Statistics statistics;
  CHECK(nlohmann::json::parse(ToJson(statistics)) == nlohmann::json::parse(R"({"devices": []})"));

  statistics.devices[caching_allocator::Statistics::kPinned].peak_live_bytes = UINT64_MAX - 1;
  caching_allocator::MemoryStatistics& memory = statistics.devices[1];
  memory.misses = 3;
  memory.classes.resize(2);
  memory.classes[0].block_bytes = 512;
  memory.classes[1].kind = caching_allocator::ClassStatistics::Kind::kExact;
  const nlohmann::json devices = nlohmann::json::parse(ToJson(statistics)).at("devices");
  CHECK(devices.at(0).at("device") == -1);
  CHECK(devices.at(0).at("peak_live_bytes") == UINT64_MAX - 1);
  CHECK(devices.at(0).at("peak_requested_bytes").is_null());
  CHECK(devices.at(0).at("classes").empty());
  CHECK(devices.at(1).at("misses") == 3);
  CHECK(devices.at(1).at("classes").at(0).at("block_bytes") == 512);
  CHECK(devices.at(1).at("classes").at(1).at("kind") == "exact");
  // One member for each field, and one for the device. A new field must be added there.
  // NOLINTNEXTLINE(bugprone-sizeof-container): the size of the object is meant.
  CHECK(devices.at(1).size() == (sizeof memory - sizeof memory.classes) / sizeof(std::size_t) + 2);
}

TEST_CASE("Each member of the JSON has its own field's value", "[json]") {
  caching_allocator::Statistics statistics;
  caching_allocator::MemoryStatistics& memory = statistics.devices[0];
  nlohmann::json expected{{"device", 0}, {"classes", nlohmann::json::array()}};
  const auto set = [&expected](const char* name, auto& field) {
    field = expected.size();
    expected[name] = field;
  };
  set("requested_bytes", memory.requested_bytes);
  set("live_bytes", memory.live_bytes);
  set("live_blocks", memory.live_blocks);
  set("pending_bytes", memory.pending_bytes);
  set("idle_bytes", memory.idle_bytes);
  set("cached_blocks", memory.cached_blocks);
  set("same_stream_hits", memory.same_stream_hits);
  set("other_stream_hits", memory.other_stream_hits);
  set("misses", memory.misses);
  set("held_bytes", memory.held_bytes);
  set("reserved_bytes", memory.reserved_bytes);
  set("peak_reserved_bytes", memory.peak_reserved_bytes);
  set("peak_live_bytes", memory.peak_live_bytes);
  set("peak_requested_bytes", memory.peak_requested_bytes);
  set("driver_allocations", memory.driver_allocations);
  set("driver_frees", memory.driver_frees);
  set("out_of_memory_retries", memory.out_of_memory_retries);
  set("mapped_bytes", memory.mapped_bytes);
  set("heap_free_bytes", memory.heap_free_bytes);
  set("idle_page_bytes", memory.idle_page_bytes);
  set("kept_bytes", memory.kept_bytes);
  set("largest_free_range", memory.largest_free_range);
  CHECK(nlohmann::json::parse(ToJson(statistics)).at("devices").at(0) == expected);
}
