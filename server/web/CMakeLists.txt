# Builds the dashboard's files into the program.
file(GLOB assets CONFIGURE_DEPENDS assets/*.html assets/*.js assets/*.css assets/*.svg)
foreach(asset ${assets})
  cmake_path(GET asset FILENAME name)
  string(MAKE_C_IDENTIFIER "asset_${name}" array)
  string(APPEND arrays "const unsigned char ${array}[] = {\n#embed \"${asset}\" suffix(,)\n0};\n")
  string(APPEND entries
    "{\"${name}\", {reinterpret_cast<const char*>(${array}), sizeof(${array}) - 1}},\n")
endforeach()
configure_file(assets.cc.in assets.cc @ONLY)

treadle_library(web
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/assets.cc json_api.cc metrics.cc server.cc trace.cc
  LINKS treadle_api
        PRIVATE httplib::httplib nlohmann_json::nlohmann_json prometheus-cpp::core)
set_target_properties(treadle_web PROPERTIES UNITY_BUILD OFF)
# Its own is 5, fewer than one browser opens at once.
target_compile_definitions(treadle_web PRIVATE CPPHTTPLIB_LISTEN_BACKLOG=256)

# Under the sanitizers GCC warns wrongly inside <regex>, which cpp-httplib uses.
set_source_files_properties(server.cc PROPERTIES COMPILE_OPTIONS -Wno-maybe-uninitialized)
