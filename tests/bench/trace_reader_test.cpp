#include "stress/replay/trace_reader.hpp"

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sstream>

#include "stress/common/files.hpp"

namespace replay {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kRmmHeader = "Thread,Time,Action,Pointer,Size,Stream\n";
const std::string kFirstRow = "7,10:00:00.000001,allocate,0xab00,2048,0x2\n";

struct Reading {
  std::string rows;
  std::string notes;
};

Reading ReadAll(const std::string& text) {
  std::istringstream input(text);
  Notes notes;
  TraceReader reader(input, notes);
  Reading reading;
  while (const auto row = reader.Next()) {
    reading.rows += fmt::format("{} {} {} {:x} {} {:x} {} {}|", row->thread, row->microseconds,
                                "+-!"[static_cast<int>(row->action)], row->pointer, row->bytes, row->stream,
                                row->device, KindOf(row->memory).name);
  }
  for (const std::string& note : notes.Texts()) reading.notes += note + "|";
  return reading;
}

std::string AsUtf16(const std::string& text) {
  std::string wide = "\xff\xfe";
  for (const char character : text) wide += {character, '\0'};
  return wide;
}

TEST_CASE("A trace of version 1 is read across midnight and small steps back", "[trace]") {
  const Reading reading = ReadAll(stress::ReadFile(BENCH_SAMPLES "trace-v1.csv"));
  CHECK_THAT(reading.rows, ContainsSubstring("40117 150 + 7f3a58000000 40 55d0c8a1e2b0 0 pinned|"
                                             "40118 150 + 7f3a42000000 18350080 2 0 device|"));
  CHECK_THAT(reading.rows, ContainsSubstring("40118 1100 ! 0 90000000000 2 0 device|"));
  CHECK_THAT(reading.rows, ContainsSubstring("40119 2700 - 7f3b00000000 3560 1 1 device|"));
  CHECK(reading.notes.empty());
}

std::vector<std::string> LabelsIn(const std::string& text) {
  std::istringstream input(text);
  Notes notes;
  TraceReader reader(input, notes);
  std::vector<std::string> labels;
  while (const auto row = reader.Next()) labels.push_back(row->label);
  return labels;
}

TEST_CASE("A trace of version 2 has labels, and one of version 1 has none", "[trace]") {
  const std::string text = stress::ReadFile(BENCH_SAMPLES "trace-v2.csv");
  const std::string formula = "=1+1, \"quoted\"";
  CHECK(LabelsIn(text) == std::vector<std::string>{"geometry", "", "tracking/fit", formula, "tracking/fit",
                                                   "tracking/fit", "tracking/fit", "<script>μ()</script>\\x1b[2J", "",
                                                   formula, ""});
  CHECK(ReadAll(text).notes.empty());
  CHECK(LabelsIn(stress::ReadFile(BENCH_SAMPLES "trace-v1.csv")) == std::vector<std::string>(13));
}

TEST_CASE("A label that another program has written is made harmless", "[trace]") {
  const std::string row = "7;10:00:00;allocate;0x1;1;0";
  CHECK(LabelsIn("Thread;Time;Action;Pointer;Size;Stream;Label\r\n" + row + "\r\n" + row + ";a,\x1b\r\n" + row +
                 ";\"b;\r\nc\"\r\n" + row + ';' + std::string(300, 'x') + "\r\n") ==
        std::vector<std::string>{"", "a,\\x1b", "b; c", std::string(252, 'x') + "..."});
}

TEST_CASE("RMM's spellings of null are read", "[trace]") {
  CHECK_THAT(ReadAll(stress::ReadFile(BENCH_SAMPLES "rmm.csv")).rows,
             ContainsSubstring("2210 0 + 7f10c2000000 4096 0 0 device|2210 319 + 0 0 0 0 device|"));
}

TEST_CASE("A trace that went through a spreadsheet reads the same", "[trace]") {
  const std::string plain = kRmmHeader + kFirstRow + "7,10:00:01.500001,free,0xab00,2048,0x2\n";
  const std::string text =
      GENERATE_COPY(plain, AsUtf16(plain), "\xef\xbb\xbf" + plain, plain + std::string(100, '\0'),
                    "sep=;\r\nRun 12;;\r\n\r\n\"SIZE\";\"stream\";Time;Note;action;POINTER;Thread\r\n"
                    "2.048;0X2;10:00:00,000001;\"a;\r\nb\";Allocate;0xAB00;7\r\n;;;;;;\r\n"
                    "\"2 048,00\";0x2;10:00:01,500001;;FREE;=\"0xab00\";7\r\n",
                    "Thread\tTime\tAction\tPointer\tSize\tStream\r7\t59:59.0\tallocate\tab00\t2.048E+03\t2\r"
                    "7\t00:00.5\tfree\tab00\t2048.0\t2",
                    kRmmHeader + "7, 11:59:59.0 PM ,allocate,0xab00,\"2,048\",0x2,,\nPage 2,,\n# one, two\n" +
                        kRmmHeader + "7,12:00:00:500000 am,free,0xab00,2048,0x2\n");
  CAPTURE(text);
  CHECK(ReadAll(text).rows == "7 0 + ab00 2048 2 0 device|7 1500000 - ab00 2048 2 0 device|");
}

std::string AsBytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8}) bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

const std::u16string kWideHeader = u"Thread,Time,Action,Pointer,Size,Stream\n";

TEST_CASE("Spaces beyond ASCII are read in every encoding", "[trace]") {
  // The two halves of the title's last character lie in different chunks.
  const std::u16string wide = u"\ufeff" + std::u16string(32766, u'=') + u"\U0001f600\n" + kWideHeader +
                              u"7,1:00:00\u202fPM,allocate,\u00a00xab00,2\u202f048\u00a0,0x2\n";
  const std::string text =
      GENERATE_COPY(AsBytes(wide, false), AsBytes(wide, true),
                    u8"\ufeff" + kRmmHeader + u8"7,1:00:00\u202fPM,allocate,\u00a00xab00,2\u202f048\u00a0,0x2\n",
                    "Caf\xe9\n" + kRmmHeader + "7,1:00:00 PM,allocate,0xab00,2\240048,0x2\n");
  CHECK(ReadAll(text).rows == "7 0 + ab00 2048 2 0 device|");
}

TEST_CASE("Damaged UTF-16 is refused with its line", "[trace]") {
  const std::u16string wide = u"\ufeff" + kWideHeader + u"7,10:00:00,allocate,0xab00,20" + char16_t{0xd800} + u"48,0\n";
  CHECK_THROWS_WITH(ReadAll(AsBytes(wide, false)), "line 2: this is not valid UTF-16");
}

TEST_CASE("A trace may be cut off at any byte of a row", "[trace]") {
  const std::string whole = stress::ReadFile(BENCH_SAMPLES "trace-v1.csv");
  const std::size_t last_row = whole.rfind('\n', whole.size() - 2) + 1;
  const std::string before = ReadAll(whole.substr(0, last_row)).rows;
  for (std::size_t size = last_row + 1; size < whole.size() - 1; ++size) {
    const Reading reading = ReadAll(whole.substr(0, size));
    CHECK(reading.rows == before);
    CHECK_THAT(reading.notes, ContainsSubstring("line 14: the trace was cut off"));
  }
  CHECK_THAT(ReadAll(kRmmHeader + "7,10:00:00,allocate,0xab00,2048,0x55").notes, ContainsSubstring("cut short"));
}

TEST_CASE("A line end may straddle the reader's chunks", "[trace]") {
  const std::string title(65535, '=');
  CHECK_THROWS_WITH(ReadAll(title + "\r\n" + kRmmHeader + "7,7\n"), ContainsSubstring("line 3: "));
}

TEST_CASE("A doubtful row is refused with its line and the cause", "[trace]") {
  const auto [row, cause] = GENERATE(table<const char*, const char*>({
      {"7,10:00:00,allocate,0x10,1.2E+07,0", "Size '1.2E+07' was rounded"},
      {"7,10:00:00,allocate,0x10,256.000,0", "Size '256.000' could be 256000 or 256"},
      {"7,10:00:00,allocate,0x10,-5,0", "Size '-5' is not a whole number"},
      {"7,10:00:00,allocate,0x10,1.5,0", "Size '1.5' is not a whole number"},
      {"7,10:00:00,allocate,0x10,99999999999999999999,0", "Size '99999999999999999999' is not"},
      {"7,10:00:00,allocate,0x10,,0", "Size is empty"},
      {"7,10:00:00,allocate,0x10,1,024,0", "7 cells, where the header has 6"},
      {"7,10:00:00,allocate,0x10", "4 cells"},
      {"7,10:00:00,,0x10,8,0", "Action is empty"},
      {"7,10:00:00,resize,0x10,8,0", "Action 'resize' is not"},
      {"7,10:00:00,allocate,0xZZ,8,0", "Pointer '0xZZ' is not"},
      {"7,10:00,allocate,0x10,8,0", "Time '10:00' is not"},
      {"7,25:00:00,allocate,0x10,8,0", "Time '25:00:00' is not"},
      {"#VALUE!,10:00:00,allocate,0x10,8,0", "Thread '#VALUE!' is not"},
      {"7,10:00:00,\"allocate,0x10,8,0", "a quote is not closed"},
  }));
  CHECK_THROWS_WITH(ReadAll(kRmmHeader + kFirstRow + row + "\n" + kFirstRow),
                    ContainsSubstring(std::string("line 3: ") + cause));
}

TEST_CASE("A doubtful header is refused", "[trace]") {
  CHECK_THROWS_WITH(ReadAll(kFirstRow), ContainsSubstring("no line names the columns"));
  CHECK_THROWS_WITH(ReadAll("Thread,Time,Action,Pointer,Stream\n"), ContainsSubstring("no 'size' column"));
  CHECK_THROWS_WITH(ReadAll("size," + kRmmHeader), ContainsSubstring("two 'size' columns"));
  CHECK_THROWS_WITH(ReadAll("\x1f\x8b\x08"), ContainsSubstring("compressed"));
  CHECK_THROWS_WITH(ReadAll(std::string(2'000'000, 'x')), ContainsSubstring("longer than 1 MiB"));
}

TEST_CASE("A large step back in time is noted, and time goes on from there", "[trace]") {
  const Reading reading = ReadAll(kRmmHeader + kFirstRow + "7,09:00:00,free,0xab00,2048,0x2\n7,09:00:02,free,0,0,0\n");
  CHECK_THAT(reading.notes, ContainsSubstring("line 3: the time steps back"));
  CHECK_THAT(reading.rows, ContainsSubstring("|7 2000000 - 0 "));
}

std::string WithTimes(const std::string& first, const std::string& second) {
  return fmt::format("{}7,\"{}\",allocate,0x10,8,0\n7,\"{}\",free,0x10,8,0\n", kRmmHeader, first, second);
}

TEST_CASE("Seconds since the epoch are read to the microsecond", "[trace]") {
  const auto [time, microseconds] = GENERATE(table<const char*, std::int64_t>({
      {"1766707200", 1},
      {"1766707200.000001", 2},
      {"1766707200.5", 500'001},
      {"1766707200,123", 123'001},
      {"1766707200.123456789", 123'457},
      {"1,766,707,200", 1},
      {"1,766,707,200.123", 123'001},
      {"1.766.707.200,12345", 123'451},
      {"1 766 707 200,25", 250'001},
      {"1.766707200E+09", 1},
      {"1,76670720012345E+09", 123'451},
      {"1.766707200000003000e+09", 4},
      {"1766966400", 259'200'000'001},  // Three days on: unlike a clock, it does not wrap.
      {"00:00:01.5", 1'500'001},
  }));
  CAPTURE(time);
  const Reading reading = ReadAll(WithTimes("1766707199.999999", time));
  CHECK_THAT(reading.rows, ContainsSubstring(fmt::format("|7 {} - ", microseconds)));
  CHECK(reading.notes.empty());
}

TEST_CASE("Seconds since the epoch may follow a clock's time, and may step back", "[trace]") {
  CHECK_THAT(ReadAll(WithTimes("23:59:59", "1766707201")).rows, ContainsSubstring("|7 2000000 - "));
  CHECK_THAT(ReadAll(WithTimes("1766707200", "1766620801")).notes, ContainsSubstring("line 3: the time steps back"));
}

TEST_CASE("A number that may not be seconds since the epoch is refused", "[trace]") {
  const auto [time, cause] = GENERATE(table<const char*, const char*>({
      {"1.76671E+09", "was rounded by a spreadsheet"},
      {"1766707200123", "is too large"},
      {"1.766.707.200.123.450", "is too large"},
      {"1.76670720012345E+15", "was rounded by a spreadsheet"},
      {"99999999999999999999999", "is not"},
      {"46016.5", "is too small"},
      {"0.416666667", "is too small"},
      {"-1766707200", "is not"},
      {"1766707200.5.5", "is not"},
      {"1.766.707.200.5", "is not"},
      {"1766707200.5s", "is not"},
  }));
  CHECK_THROWS_WITH(ReadAll(WithTimes("1766707200", time)),
                    ContainsSubstring(fmt::format("line 3: Time '{}' {}", time, cause)));
}

}  // namespace
}  // namespace replay
