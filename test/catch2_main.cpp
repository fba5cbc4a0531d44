// For a Catch2 2 that comes without a library.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
