file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(uif_native_tests ${sources})
target_link_libraries(uif_native_tests PRIVATE uif_core)
# One unit compiles in a third of the time, and this program is built for many targets.
set_target_properties(uif_native_tests PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
target_compile_options(uif_native_tests PRIVATE $<$<NOT:$<OR:$<BOOL:${MSVC}>,$<CONFIG:Check>>>:-O1>)
add_test(NAME native COMMAND uif_native_tests --threads 3)
