#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

namespace gs {

// A library opened at run time. It is never closed: the CUDA libraries do not survive that.
class SharedLibrary {
 public:
  // Opens the first of `paths` that loads. Throws a system error, naming `what` and the cause, if none does.
  SharedLibrary(std::string what, const std::vector<std::string>& paths);

  std::string path() const;

  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
  }

  // Leaves null what this version of the library lacks.
  template <class Function>
  void bind_if_present(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
  }

 private:
  void* find(const char* symbol) const;

  std::string what_;
  void* handle_ = nullptr;
};

// A function's name after its header's macros have renamed it.
#define GS_SYMBOL(function) GS_SYMBOL_TEXT(function)
#define GS_SYMBOL_TEXT(function) #function

}  // namespace gs
