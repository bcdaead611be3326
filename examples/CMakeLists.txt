# It sees only the public headers, as a user's program does.
add_executable(embedded_worker embedded_worker.cpp)
target_link_libraries(embedded_worker PRIVATE rollcast::rollcast)
add_test(NAME embedded_worker COMMAND embedded_worker)
set_tests_properties(embedded_worker PROPERTIES PASS_REGULAR_EXPRESSION "before: 0\nafter: 10\n")
