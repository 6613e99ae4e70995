# The oldest release of each library that the programs and tests build with.
set(oldest_fmt 9)
set(oldest_CLI11 2.1)
set(oldest_nlohmann_json 3.10)
set(oldest_Catch2 3.3)
