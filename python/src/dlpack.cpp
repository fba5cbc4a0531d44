// Reads DLPack's structures: capsules, and the C exchange interface of PyTorch's tensors.
#include <array>
#include <atomic>
#include <bit>

#include "array.hpp"

namespace yonder::python {
namespace {

// These structures are DLPack's binary interface, as of its major version 1.

struct DlType {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
};

struct DlTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t dimensions;
  DlType type;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct DlVersionedTensor {
  std::array<std::uint32_t, 2> version;
  void* manager;
  void* deleter;
  std::uint64_t flags;
  DlTensor tensor;
};

struct DlExchange {
  std::array<std::uint32_t, 2> version;
  const DlExchange* older;
  std::array<void*, 3> unused;
  int (*describe)(void* object, DlTensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

constexpr std::int32_t dl_cpu = 1;
constexpr std::int32_t dl_cuda = 2;
constexpr std::int32_t dl_rocm = 10;
constexpr std::uint8_t dl_complex = 5;

std::uintptr_t address_of(const DlTensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
}

std::span<const std::int64_t> numbers_at(const std::int64_t* first, const DlTensor& tensor) {
  return {first, first != nullptr ? static_cast<std::size_t>(tensor.dimensions) : 0};
}

/// Whether some of its elements lie side by side.
bool has_neighbours(const DlTensor& tensor) {
  for (int axis = 0; axis < tensor.dimensions && tensor.strides != nullptr; ++axis) {
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1) {
      return true;
    }
  }
  return false;
}

/// The capsule is left unconsumed, so it keeps the tensor alive and frees it.
py::tuple unpack_dlpack(const py::capsule& capsule) {
  const auto* versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0
                              ? capsule.get_pointer<const DlVersionedTensor>()
                              : nullptr;
  if (versioned != nullptr && versioned->version[0] != 1) {
    throw Error(ErrorCode::invalid_argument, "its DLPack version is newer than was asked for");
  }
  const auto* tensor =
      versioned != nullptr
          ? &versioned->tensor
          : static_cast<const DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) {
    throw py::error_already_set();
  }
  const auto list_of = [&](const std::int64_t* first) {
    const std::span numbers = numbers_at(first, *tensor);
    return std::vector(numbers.begin(), numbers.end());
  };
  return py::make_tuple(address_of(*tensor),
                        py::make_tuple(tensor->type.code, tensor->type.bits, tensor->type.lanes),
                        list_of(tensor->shape), list_of(tensor->strides),
                        versioned != nullptr ? versioned->flags : 0);
}

/// Describes plain PyTorch tensors without running Python code. It gives up on whatever is unusual,
/// so that the package's slower reader can handle it or say what is wrong.
class TensorReader {
 public:
  /// `names` has a dtype for each DLPack code and size. `is_pinned` is a function of a host tensor,
  /// or None if there can be no such tensor. `raise_versions` takes a tuple of tensors.
  TensorReader(const py::capsule& exchange, py::tuple types, const py::dict& names,
               py::object is_pinned, py::function raise_versions)
      : exchange_(exchange.get_pointer<const DlExchange>()),
        types_(std::move(types)),
        is_pinned_(std::move(is_pinned)),
        raise_versions_(std::move(raise_versions)) {
    while (exchange_ != nullptr && exchange_->version[0] != 1) {
      exchange_ = exchange_->older;
    }
    for (const auto& [type, name] : names) {
      const auto [code, bits] = type.cast<std::pair<std::uint8_t, std::uint8_t>>();
      names_.emplace_back(DlType{code, bits, 1}, name.cast<py::str>());
    }
  }

  std::optional<Array> read(py::handle value) {
    DlTensor tensor{};
    const py::str* dtype =
        describe(value, tensor) && !is_negated(value) ? dtype_of(tensor.type) : nullptr;
    if (dtype == nullptr) {
      return std::nullopt;
    }
    const std::span shape = numbers_at(tensor.shape, tensor);
    const std::span strides = numbers_at(tensor.strides, tensor);
    ArrayLayout layout{
        tensor.type.bits / 8U, {shape.begin(), shape.end()}, {strides.begin(), strides.end()}};
    for (std::int64_t& stride : layout.strides) {
      stride *= static_cast<std::int64_t>(layout.item_size);
    }
    std::optional<Array> array(std::in_place, address_of(tensor), std::move(layout), *dtype);
    array->keeper = call(value, untyped_storage_);
    const std::uintptr_t start = number(array->keeper, data_ptr_);
    const auto [lowest, size] = array->extent;
    const bool is_stored =
        start != 0 && lowest >= start && lowest - start + size <= number(array->keeper, nbytes_);
    if (!is_stored ||
        !(tensor.device_type == dl_cpu ? is_pageable(value) : follow_stream(tensor, *array))) {
      array.reset();
    }
    return array;
  }

  /// Does all that the package would to move a tensor without options. It returns the
  /// transfer and what keeps its memory alive, which is None if it has succeeded already. If
  /// anything is unusual, it starts nothing and returns None.
  py::object move(const RemoteRegion& remote, bool write, const Array& there, bool takes_host,
                  py::handle value, bool follows_stream) {
    std::optional<Array> local = read(value);
    if (!local || !there.is_like(*local) || !(takes_host || local->stream)) {
      return py::none();
    }
    if (!follows_stream) {
      local->stream.reset();
    }
    std::shared_ptr<Transfer> transfer;
    {
      const ReleasedGil released;
      transfer = move_array(remote, write, there, *local, nullptr);
    }
    if (!write && !call_python(raise_versions_, py::make_tuple(py::make_tuple(value)))) {
      throw py::error_already_set();
    }
    const bool is_done = transfer->status() == Status::done;
    return py::make_tuple(std::move(transfer), is_done ? py::none() : local->keeper);
  }

  /// Returns bytes that are equal for tensors of the same memory, type and layout, or else None.
  py::object fingerprint(const py::list& values) const {
    std::vector<std::int64_t> facts;
    facts.reserve(7 * values.size());
    for (const py::handle value : values) {
      DlTensor tensor{};
      // Calling is_neg() takes half of this loop's time, so it is skipped where possible. Only the
      // imaginary part of a conjugate can be negated where a tensor with the same layout was not,
      // and its elements never lie side by side.
      if (!describe(value, tensor) || (!has_neighbours(tensor) && is_negated(value))) {
        return py::none();
      }
      facts.push_back(static_cast<std::int64_t>(address_of(tensor)));
      facts.push_back(
          std::bit_cast<std::int64_t>(std::array{tensor.device_type, tensor.device_id}));
      facts.push_back(std::bit_cast<std::int64_t>(
          std::array{tensor.dimensions, std::bit_cast<std::int32_t>(tensor.type)}));
      for (const std::int64_t* first : {tensor.shape, tensor.strides}) {
        std::ranges::copy(numbers_at(first, tensor), std::back_inserter(facts));
      }
    }
    return py::bytes(reinterpret_cast<const char*>(facts.data()), facts.size() * sizeof facts[0]);
  }

 private:
  /// Returns None if the method raises.
  static py::object call(py::handle object, const py::str& method) {
    PyObject* const result =
        call_or_park([&] { return PyObject_CallMethodNoArgs(object.ptr(), method.ptr()); });
    if (result == nullptr) {
      PyErr_Clear();
      return py::none();
    }
    return py::reinterpret_steal<py::object>(result);
  }

  static std::uint64_t number(py::handle object, const py::str& method) {
    const py::object result = call(object, method);
    return result.is_none() ? 0 : PyLong_AsUnsignedLongLongMask(result.ptr());
  }

  static py::str interned(const char* text) {
    return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(text));
  }

  bool describe(py::handle value, DlTensor& tensor) const {
    const py::handle type = py::type::handle_of(value);
    if (exchange_ == nullptr || exchange_->describe == nullptr ||
        std::none_of(types_.begin(), types_.end(),
                     [&](py::handle plain) { return plain.is(type); })) {
      return false;
    }
    if (exchange_->describe(value.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return false;
    }
    return tensor.type.code != dl_complex || call(value, is_conj_).ptr() == Py_False;
  }

  [[nodiscard]] bool is_negated(py::handle value) const {
    return call(value, is_neg_).ptr() != Py_False;
  }

  [[nodiscard]] const py::str* dtype_of(DlType type) const {
    for (const auto& [known, name] : names_) {
      if (std::bit_cast<std::uint32_t>(known) == std::bit_cast<std::uint32_t>(type)) {
        return &name;
      }
    }
    return nullptr;
  }

  [[nodiscard]] bool is_pageable(py::handle value) const {
    if (is_pinned_.is_none()) {
      return true;
    }
    const py::object answer = call_python(is_pinned_, py::make_tuple(value));
    if (!answer) {
      throw py::error_already_set();
    }
    return answer.ptr() == Py_False;
  }

  bool follow_stream(const DlTensor& tensor, Array& array) {
    if (tensor.device_type != dl_cuda && tensor.device_type != dl_rocm) {
      return false;
    }
    // PyTorch has one runtime, so if Yonder knows one of its tensors, it knows them all.
    if (!knows_runtime_ && Memory::of(array.span().data()) == Memory::host()) {
      return false;
    }
    knows_runtime_ = true;
    const auto kind = tensor.device_type == dl_cuda ? Memory::Kind::cuda : Memory::Kind::hip;
    GpuStream& stream = array.stream.emplace(GpuStream{{kind, tensor.device_id}});
    if (exchange_->current_stream(tensor.device_type, tensor.device_id, &stream.handle) != 0) {
      PyErr_Clear();
      return false;
    }
    return true;
  }

  const DlExchange* exchange_;
  py::tuple types_;
  py::object is_pinned_;
  py::function raise_versions_;
  std::vector<std::pair<DlType, py::str>> names_;
  std::atomic<bool> knows_runtime_ = false;
  py::str untyped_storage_ = interned("untyped_storage");
  py::str data_ptr_ = interned("data_ptr");
  py::str nbytes_ = interned("nbytes");
  py::str is_neg_ = interned("is_neg");
  py::str is_conj_ = interned("is_conj");
};

}  // namespace

void bind_dlpack(py::module_& core) {
  core.def("unpack_dlpack", &unpack_dlpack);
  py::class_<TensorReader, std::shared_ptr<TensorReader>>(core, "TensorReader")
      .def(py::init<const py::capsule&, py::tuple, const py::dict&, py::object, py::function>())
      // A function with two arguments is much quicker to call than a method with six.
      .def("mover",
           [](const std::shared_ptr<TensorReader>& reader,
              const std::shared_ptr<RemoteRegion>& remote, bool write, const Array& there,
              bool takes_host) {
             return py::cpp_function([=](py::handle value, bool follows_stream) {
               return reader->move(*remote, write, there, takes_host, value, follows_stream);
             });
           })
      .def("read", &TensorReader::read)
      .def("fingerprint", &TensorReader::fingerprint);
}

}  // namespace yonder::python
