// DLPack's C exchange interface: it reads a tensor's layout and allocates memory with no call into Python, and with
// no link to the tensor's library.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

namespace binding {

namespace nb = nanobind;

class TensorExchange {
  struct Version {
    uint32_t major;
    uint32_t minor;
  };

  // DLManagedTensorVersioned
  struct OwnedTensor {
    Version version;
    void* context;
    void (*destroy)(OwnedTensor*);
    uint64_t flags;
    nb::dlpack::dltensor tensor;
  };

  using ErrorSink = void (*)(void* context, const char* kind, const char* message);

  // DLPackExchangeAPI, as far as we use it.
  struct Table {
    Version version;
    const Table* older;
    int (*allocate)(nb::dlpack::dltensor* prototype, OwnedTensor** out, void* error_context, ErrorSink sink);
    void* export_owned;
    void* import_owned;
    int (*view)(void* object, nb::dlpack::dltensor* out);
  };

 public:
  struct Release {
    void operator()(OwnedTensor* owned) const { owned->destroy(owned); }
  };
  using Memory = std::unique_ptr<OwnedTensor, Release>;

  TensorExchange(nb::object tensor_type, nb::object memory_error)
      : type_(std::move(tensor_type)), memory_error_(std::move(memory_error)) {
    const nb::object capsule = type_.attr("__dlpack_c_exchange_api__");
    table_ = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (table_ == nullptr) throw nb::python_error();
    while (table_ != nullptr && table_->version.major != 1) table_ = table_->older;
    if (table_ == nullptr || table_->view == nullptr) {
      throw nb::import_error("this PyTorch lacks version 1 of DLPack's exchange interface");
    }
  }

  bool is_tensor(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type_.ptr())) != 0;
  }

  nb::dlpack::dltensor view(nb::handle tensor) const {
    nb::dlpack::dltensor viewed;
    if (table_->view(tensor.ptr(), &viewed) != 0) throw nb::python_error();
    return viewed;
  }

  // From the library's own allocator, which keeps streams and graphs apart.
  Memory allocate(int64_t bytes, nb::dlpack::device device) const {
    nb::dlpack::dltensor prototype;
    prototype.device = device;
    prototype.dtype = nb::dtype<uint8_t>();
    prototype.ndim = 1;
    prototype.shape = &bytes;
    std::string error;
    const ErrorSink keep = [](void* text, const char* /*kind*/, const char* message) {
      *static_cast<std::string*>(text) = message;
    };
    OwnedTensor* owned = nullptr;
    if (table_->allocate(&prototype, &owned, &error, keep) != 0) {
      PyErr_SetString(memory_error_.ptr(), error.c_str());
      throw nb::python_error();
    }
    return Memory(owned);
  }

 private:
  nb::object type_;
  nb::object memory_error_;
  const Table* table_ = nullptr;
};

inline uintptr_t address_of(const nb::dlpack::dltensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
}

}  // namespace binding
