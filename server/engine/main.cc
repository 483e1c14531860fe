// treadle-engine: embeds CPython and hands over to the package treadle_engine.
#include <pybind11/embed.h>
#include <pybind11/stl/filesystem.h>

#include <filesystem>
#include <iostream>

int main(int argc, char** argv) try {
  namespace py = pybind11;
  const auto bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.parse_argv = 0;
  config.user_site_directory = 0;
  // Python finds its library from here. It is also sys.executable, which must be a real Python, or
  // multiprocessing would launch more engines.
  PyConfig_SetBytesString(&config, &config.executable,
                          std::filesystem::canonical(bin / "python3.14t").c_str());
  const py::scoped_interpreter interpreter(&config, argc, argv, /*add_program_dir_to_path=*/false);

  try {
    const auto packages = bin.parent_path() / "lib" / "treadle";
    py::module_::import("sys").attr("path").attr("insert")(0, py::str(py::cast(packages)));
    py::module_::import("treadle_engine").attr("main")();
  } catch (const py::error_already_set& error) {
    std::cerr << "treadle-engine: " << error.what() << '\n';
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << "treadle-engine: " << error.what() << '\n';
  return 1;
}
