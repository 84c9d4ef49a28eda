# find_package(hi) gives the targets hi::hi, which is shared, and hi::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/hi-targets.cmake")
