#include "stress/harness/cli/program.hpp"

int main(int argc, char** argv) { return stress::Main(argc, argv, subjects::All()); }
