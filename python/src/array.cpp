#include "array.hpp"

namespace yonder::python {

Array::Array(std::uintptr_t first, ArrayLayout given, py::str own_dtype)
    : layout(std::move(given)), bytes(layout.item_size), dtype(std::move(own_dtype)) {
  const bool is_row_major = layout.strides.empty();
  if (!is_row_major && layout.strides.size() != layout.shape.size()) {
    throw Error(ErrorCode::invalid_argument, "it has more or fewer strides than axes");
  }
  layout.strides.resize(layout.shape.size());
  std::int64_t low = 0;
  auto high = static_cast<std::int64_t>(layout.item_size);
  bool overflows = high < 0;
  for (std::size_t axis = layout.shape.size(); axis-- > 0;) {
    const std::uint64_t count = layout.shape[axis];
    std::int64_t& stride = layout.strides[axis];
    stride = is_row_major || count == 1 ? static_cast<std::int64_t>(bytes) : stride;
    is_contiguous &= stride == static_cast<std::int64_t>(bytes);
    std::int64_t reach = 0;
    std::int64_t& bound = stride < 0 ? low : high;
    overflows |= __builtin_mul_overflow(stride, std::max<std::uint64_t>(count, 1) - 1, &reach) ||
                 __builtin_add_overflow(bound, reach, &bound) ||
                 __builtin_mul_overflow(bytes, count, &bytes);
  }
  if (overflows) {
    throw Error(ErrorCode::out_of_range, "its shape and strides span more bytes than there are");
  }
  is_contiguous |= bytes == 0;
  layout.offset = bytes == 0 ? 0 : -static_cast<std::uint64_t>(low);
  extent = {first - layout.offset, bytes == 0 ? 0 : layout.offset + high};
}

ArrayLayout Array::layout_in_region() const {
  ArrayLayout moved = layout;
  moved.offset += extent.first;
  return moved;
}

bool Array::is_like(const Array& other) const {
  return bytes == other.bytes && layout.shape == other.layout.shape &&
         (dtype.is(other.dtype) || dtype.equal(other.dtype));
}

std::shared_ptr<Transfer> move_array(const RemoteRegion& remote, bool write, const Array& there,
                                     const Array& local, const TransferOptions* given) {
  const TransferOptions usual{.after = local.stream};
  const TransferOptions& options = given != nullptr ? *given : usual;
  if (there.is_contiguous && local.is_contiguous) {
    return hold(write ? remote.write(there.extent.first, local.span(), options)
                      : remote.read(there.extent.first, local.span(), options));
  }
  return hold(write ? remote.write(there.layout_in_region(), local.span(), local.layout, options)
                    : remote.read(there.layout_in_region(), local.span(), local.layout, options));
}

namespace {

/// `names` has the dtype of each common format. A buffer of any other format returns nothing.
std::optional<Array> read_buffer(const py::dict& names, py::handle value) {
  auto keeper = py::reinterpret_steal<py::object>(PyMemoryView_FromObject(value.ptr()));
  const Py_buffer* view = keeper ? PyMemoryView_GET_BUFFER(keeper.ptr()) : nullptr;
  PyObject* dtype = view != nullptr && view->suboffsets == nullptr
                        ? PyDict_GetItemString(names.ptr(), view->format)
                        : nullptr;
  if (dtype == nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  Array array(reinterpret_cast<std::uintptr_t>(view->buf),
              {static_cast<std::uint64_t>(view->itemsize),
               {view->shape, view->shape + view->ndim},
               {view->strides, view->strides + view->ndim}},
              py::reinterpret_borrow<py::str>(dtype));
  array.writable = view->readonly == 0;
  array.keeper = std::move(keeper);
  return array;
}

}  // namespace

void bind_array(py::module_& core) {
  core.def("buffer_reader", [](const py::dict& names) {
    return py::cpp_function([names](py::handle value) { return read_buffer(names, value); });
  });
  using Shape = std::vector<std::uint64_t>;
  using Strides = std::vector<std::int64_t>;
  py::class_<Array>(core, "Array")
      .def(py::init([](std::uintptr_t first, py::str dtype, std::uint64_t item_size, Shape shape,
                       std::optional<Strides> strides, bool writable,
                       const std::optional<StreamName>& stream, py::object keeper) {
        Array array(first, {item_size, std::move(shape), std::move(strides).value_or(Strides())},
                    std::move(dtype));
        array.writable = writable;
        array.stream = stream ? std::optional(stream_of(*stream)) : std::nullopt;
        array.keeper = std::move(keeper);
        return array;
      }))
      .def_readonly("extent", &Array::extent)
      .def_readonly("size", &Array::bytes)
      .def_readonly("contiguous", &Array::is_contiguous)
      .def_readonly("dtype", &Array::dtype)
      .def_readonly("writable", &Array::writable)
      .def_readonly("keeper", &Array::keeper)
      .def_property_readonly("address",
                             [](const Array& array) { return array.layout_in_region().offset; })
      .def_property_readonly("item_size", [](const Array& array) { return array.layout.item_size; })
      .def_property_readonly(
          "shape", [](const Array& array) { return py::tuple(py::cast(array.layout.shape)); })
      .def_property_readonly(
          "strides", [](const Array& array) { return py::tuple(py::cast(array.layout.strides)); })
      .def_property_readonly("stream",
                             [](const Array& array) -> std::optional<StreamName> {
                               if (!array.stream) {
                                 return std::nullopt;
                               }
                               return StreamName(
                                   to_string(array.stream->gpu),
                                   reinterpret_cast<std::uintptr_t>(array.stream->handle));
                             })
      .def("is_like", &Array::is_like);
}

}  // namespace yonder::python
