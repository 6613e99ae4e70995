#include "stress/driver/program.hpp"

int main(int argc, char** argv) { return stress::Main(argc, argv, subjects::All()); }
