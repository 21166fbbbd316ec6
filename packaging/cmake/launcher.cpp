// Stands in for an extension that was built once a variant: it checks the CPU, and only then loads the right
// build from its own folder and hands over the import. Compiled by uif_add_extension_variants.
#include <Python.h>
#include <uif_native/dispatch.h>

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#define UIF_JOIN(a, b) UIF_JOIN_EXPANDED(a, b)
#define UIF_JOIN_EXPANDED(a, b) a##b
#define UIF_STRING(name) UIF_STRING_EXPANDED(name)
#define UIF_STRING_EXPANDED(name) #name
#define UIF_INIT UIF_JOIN(PyInit_, UIF_MODULE)

namespace {

using Init = PyObject* (*)();

const char an_address_in_this_file = 0;

#if defined(_WIN32)
Init load_sibling(const std::string& file) {
  HMODULE self = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     &an_address_in_this_file, &self);
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(self, path.data(), static_cast<DWORD>(path.size())));
  path.erase(path.find_last_of(L"\\/") + 1).append(file.begin(), file.end());
  const HMODULE library = LoadLibraryExW(path.c_str(), nullptr,
                                         LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
  const FARPROC init = library ? GetProcAddress(library, UIF_STRING(UIF_INIT)) : nullptr;
  if (!init) throw std::runtime_error("cannot load " + file + ": error " + std::to_string(GetLastError()));
  return reinterpret_cast<Init>(reinterpret_cast<void*>(init));
}
#else
Init load_sibling(const std::string& file) {
  Dl_info self;
  if (!dladdr(&an_address_in_this_file, &self)) throw std::runtime_error("cannot find the folder of " + file);
  std::string path = self.dli_fname;
  path.erase(path.rfind('/') + 1).append(file);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* init = library ? dlsym(library, UIF_STRING(UIF_INIT)) : nullptr;
  if (init) return reinterpret_cast<Init>(init);
  const char* reason = dlerror();
  throw std::runtime_error(reason ? reason : "cannot load " + path);
}
#endif

}  // namespace

PyMODINIT_FUNC UIF_INIT() {
  Init init = nullptr;
  try {
    init =
        load_sibling(std::string(UIF_STRING(UIF_MODULE) ".") + uif::dispatch::variant() + UIF_MODULE_SUFFIX);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_ImportError, UIF_STRING(UIF_MODULE) ": %s", error.what());
  }
  return init();
}
