// ToJson, read back by the tools' JSON library.
#include "caching_allocator/statistics_json.hpp"

#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

TEST_CASE("Statistics come back from their JSON", "[json]") {
  caching_allocator::Statistics statistics;
  CHECK(nlohmann::json::parse(ToJson(statistics)) == nlohmann::json::parse(R"({"devices": []})"));

  statistics.devices[caching_allocator::Statistics::kPinned].peak_live_bytes = UINT64_MAX;
  caching_allocator::MemoryStatistics& memory = statistics.devices[1];
  memory.misses = 3;
  memory.classes.resize(2);
  memory.classes[0].block_bytes = 512;
  memory.classes[1].kind = caching_allocator::ClassStatistics::Kind::kExact;
  const nlohmann::json devices = nlohmann::json::parse(ToJson(statistics)).at("devices");
  CHECK(devices.at(0).at("device") == -1);
  CHECK(devices.at(0).at("peak_live_bytes") == UINT64_MAX);
  CHECK(devices.at(0).at("classes").empty());
  CHECK(devices.at(1).at("misses") == 3);
  CHECK(devices.at(1).at("classes").at(0).at("block_bytes") == 512);
  CHECK(devices.at(1).at("classes").at(1).at("kind") == "exact");
  // One member for each field, and one for the device. A new field must be added there.
  CHECK(devices.at(1).size() == (sizeof memory - sizeof memory.classes) / sizeof(std::size_t) + 2);
}
