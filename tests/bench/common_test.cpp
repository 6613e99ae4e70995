// What allocator-stress and allocator-bench share: outputs, reports, text and the values of flags.
#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <nlohmann/json.hpp>

#include "stress/common/files.hpp"
#include "stress/common/flag_values.hpp"
#include "stress/common/json_report.hpp"
#include "stress/common/output.hpp"
#include "stress/common/text.hpp"

namespace stress {
namespace {

using Catch::Matchers::ContainsSubstring;
namespace fs = std::filesystem;

struct Scratch {
  [[nodiscard]] std::string Path(const char* name) const { return folder.path() / name; }
  std::string Holding(const char* name, const std::string& text) const {
    std::ofstream(Path(name), std::ios::binary) << text;
    return Path(name);
  }

  TemporaryFolder folder;
};

TEST_CASE_METHOD(Scratch, "An output is replaced whole, through links, and keeps its mode", "[common]") {
  fs::create_symlink("report", Path("link"));
  const Output output(Path("link"));
  CHECK(!fs::exists(Path("report")));
  output.Update("first");
  fs::permissions(Path("report"), fs::perms::owner_read | fs::perms::owner_write);
  std::ifstream reader(Path("report"));
  output.Finish("second");

  std::string seen;
  reader >> seen;
  CHECK(seen == "first");
  CHECK(ReadFile(Path("report")) == "second");
  CHECK(fs::is_symlink(Path("link")));
  CHECK(fs::status(Path("report")).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
}

TEST_CASE_METHOD(Scratch, "An open descriptor gets only the last state, at its own position", "[common]") {
  const int log = open(Path("log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  WriteAll(log, "before ", "log");
  const Output output("/dev/fd/" + std::to_string(log));
  output.Update("draft");
  output.Finish("report");
  WriteAll(log, " after", "log");
  close(log);
  CHECK(ReadFile(Path("log")) == "before report after");
}

TEST_CASE_METHOD(Scratch, "An output that cannot be written is a failure", "[common]") {
  fs::create_symlink("loop", Path("loop"));
  CHECK_THROWS_WITH(Output(Path("loop")), ContainsSubstring("symbolic links"));
  CHECK_THROWS_WITH(Output(Path("missing/report")), ContainsSubstring("missing/report: No such file"));
  CHECK_THROWS_WITH(Output(folder.path()), ContainsSubstring("it is a folder"));
  CHECK_THROWS_WITH(Output("/dev/fd/999"), ContainsSubstring("Bad file descriptor"));
  CHECK_THROWS_WITH(Output("/dev/full").Finish("text"), ContainsSubstring("No space left"));
  CHECK_NOTHROW(Output("/dev/null").Finish("text"));
}

TEST_CASE_METHOD(Scratch, "An output replaces only its own kind of file", "[common]") {
  CHECK_THROWS_WITH(Output(Holding("trace", "Thread,Time"), {"{"}), ContainsSubstring("another kind of file"));
  CHECK_NOTHROW(Output(Holding("empty", ""), {"{"}));
  CHECK_NOTHROW(Output(Holding("saved", "\xEF\xBB\xBF\r\n{}"), {"<", "{"}));
}

TEST_CASE_METHOD(Scratch, "Outputs and inputs must be different files, whatever their names", "[common]") {
  fs::create_symlink("new", Path("link"));
  fs::create_hard_link(Holding("old", "text"), Path("twin"));
  const auto both = [](const std::string& json, const std::string& svg) {
    RequireDistinct({{"--json", json}, {"--svg", svg}});
  };
  CHECK_THROWS_WITH(both(Path("./new"), Path("link")), ContainsSubstring("are the same file"));
  CHECK_THROWS_AS(both(Path("old"), Path("twin")), UsageError);
  CHECK_THROWS_AS(both("-", "-"), UsageError);
  CHECK_NOTHROW(both(Path("new"), Path("old")));
  CHECK_NOTHROW(both("/dev/null", "/dev/null"));
  CHECK_NOTHROW(both("", ""));
  CHECK_THROWS_WITH(RequireDistinct({{"--svg", Path("twin")}}, {{"the input", Path("old")}}),
                    ContainsSubstring("twin is the input"));
}

TEST_CASE_METHOD(Scratch, "A report is read up to its limits, and refused past them", "[common]") {
  const auto read = [&](const std::string& text) { return ReadJsonReport(Holding("report", text)); };
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(read(nested(kMaxReportDepth)).is_array());
  CHECK_THROWS_WITH(read(nested(kMaxReportDepth + 1)), ContainsSubstring("32 levels"));
  CHECK(read(R"(["\\", "\")" + std::string(100, '[') + "\"]").size() == 2);
  CHECK_THROWS_WITH(read('"' + std::string(kMaxReportValueBytes, ',') + '"'), ContainsSubstring("1 MiB for one value"));
  CHECK_THROWS_WITH(read(std::string(kMaxReportValues + 1, ',')), ContainsSubstring("16000000 values"));
  CHECK_THROWS_WITH(ReadJsonReport("/dev/zero"), ContainsSubstring("limit"));
  fs::resize_file(Path("report"), kMaxReportBytes + 1);
  CHECK_THROWS_WITH(ReadJsonReport(Path("report")), ContainsSubstring("256 MiB"));

  CHECK(read("\xEF\xBB\xBF{\"a\": 1}\r\n").at("a") == 1);
  CHECK_THROWS_WITH(read(""), "it is empty");
  CHECK_THROWS_WITH(read("{\"a\": "), "it is cut short");
  CHECK_THROWS_WITH(read("{}x"), "it is not JSON, at byte 3");
  CHECK_THROWS_WITH(read(std::string("{}\0{}", 5)), ContainsSubstring("zero byte"));
  CHECK_THROWS_WITH(read("\xFF\xFE{"), ContainsSubstring("UTF-16"));
  CHECK_THROWS_WITH(ReadJsonReport(folder.path()), ContainsSubstring("Is a directory"));
}

TEST_CASE("Text from outside stays text", "[common]") {
  CHECK(Printable("n\xC5\x93ud \xE2\x82\xAC \xF0\x9F\x98\x80") == "n\xC5\x93ud \xE2\x82\xAC \xF0\x9F\x98\x80");
  CHECK(Printable("\x1B[2J\r\n\x7F") == R"(\x1b[2J\x0d\x0a\x7f)");
  CHECK(Printable("\xC2\x9B \x9B \xC0\xAF \xED\xA0\x80 \xFF \xE2\x82") ==
        R"(\xc2\x9b \x9b \xc0\xaf \xed\xa0\x80 \xff \xe2\x82)");
  CHECK(PrintableLines("a\n\tb\r") == "a\n\tb\\x0d");
  CHECK(EscapeMarkup("<a b=\"&\">\x01\xEF\xBF\xBF") == R"(&#60;a b=&#34;&#38;&#34;&#62;\x01\xef\xbf\xbf)");
}

TEST_CASE("A flag's number or size is within its range", "[common]") {
  CHECK(NumberInRange("--runs", " 010\r", 1, 10) == 10);
  CHECK(NumberInRange("--rate", "1e-3", 0.0, 1.0) == 0.001);
  CHECK_THROWS_WITH(NumberInRange("--runs", "1.5", 1, 10), "--runs must be a whole number from 1 to 10, not '1.5'");
  for (const char* text : {"", "nan", "-1", "11", "1x"})
    CHECK_THROWS_AS(NumberInRange("", text, 0.0, 10.0), UsageError);
  CHECK_THROWS_AS(NumberInRange<std::uint64_t>("", "-1", 0, UINT64_MAX), UsageError);

  CHECK(SizeInRange("", "1.125 KiB", 0, SIZE_MAX) == 1152);
  CHECK(SizeInRange("", FormatSize(SIZE_MAX), 0, SIZE_MAX) == SIZE_MAX);
  CHECK_THROWS_WITH(SizeInRange("--size", "24", 1024, 3 << 20),
                    ContainsSubstring("--size must be a size from 1K to 3M"));
}

}  // namespace
}  // namespace stress
