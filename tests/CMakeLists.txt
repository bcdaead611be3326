find_package(GTest REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(rollcast_tests ${test_sources} ${PROJECT_SOURCE_DIR}/src/serve/engine/text_stream.cpp)
target_include_directories(rollcast_tests PRIVATE cpp)
target_link_libraries(rollcast_tests PRIVATE rollcast rollcast_internal hwy::hwy GTest::gmock_main)
# One process for the whole suite: it has hundreds of cases that take microseconds.
add_test(NAME rollcast_tests COMMAND rollcast_tests --gtest_brief=1)

# Programs that the Python tests drive.
foreach(helper IN ITEMS dump_checkpoint failing_update)
  add_executable(${helper} helpers/${helper}.cpp)
  target_link_libraries(${helper} PRIVATE rollcast rollcast_internal)
  set_target_properties(${helper} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()

add_subdirectory(fuzz)
