#include <catch2/catch_session.hpp>

#include "tests/segments/second_process.hpp"

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == segment_test::kSecondProcessFlag) return static_cast<int>(segment_test::ReadLoan());
  return Catch::Session().run(argc, argv);
}
