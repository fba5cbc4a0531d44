// Batches and transfers.
#include <array>

#include "glue.hpp"

namespace yonder::python {
namespace {

/// The GPU's name, and the stream's handle.
using StreamName = std::pair<std::string, std::uintptr_t>;

GpuStream stream_of(const StreamName& name) {
  return {Memory::parse(name.first), reinterpret_cast<void*>(name.second)};
}

/// 32-bit page numbers are widened into `room`.
std::span<const std::uint64_t> numbers_of(AddressAndSize extent, bool narrow,
                                          std::vector<std::uint64_t>& room) {
  const void* data = span_of(extent).data();
  if (!narrow) {
    return {static_cast<const std::uint64_t*>(data), extent.second / sizeof(std::uint64_t)};
  }
  const std::span numbers(static_cast<const std::int32_t*>(data),
                          extent.second / sizeof(std::int32_t));
  room.assign(numbers.begin(), numbers.end());
  return room;
}

void bind_batch(py::module_& core) {
  // The GIL stays held, because it is what keeps two threads from changing one batch at once.
  py::class_<Batch, std::shared_ptr<Batch>>(core, "Batch")
      .def(py::init([] { return hold(Batch()); }))
      .def("add", [](Batch& batch, const RemoteRegion& remote, std::uint64_t offset,
                     AddressAndSize local) { batch.add(remote, offset, span_of(local)); })
      .def("add_pieces",
           [](Batch& batch, const RemoteRegion& remote, AddressAndSize local,
              AddressAndSize pieces) {
             batch.add(remote, span_of(local),
                       std::span(static_cast<const Piece*>(span_of(pieces).data()),
                                 pieces.second / sizeof(Piece)));
           })
      .def("add_strided",
           [](Batch& batch, const RemoteRegion& remote, AddressAndSize local,
              std::array<std::uint64_t, 6> values) {
             batch.add(remote, span_of(local),
                       Strided{{values[0], values[1], values[2]}, values[3], values[4], values[5]});
           })
      .def("add_pages",
           [](Batch& batch, const RemoteRegion& remote, AddressAndSize local,
              std::uint64_t page_size, std::pair<AddressAndSize, bool> theirs,
              std::pair<AddressAndSize, bool> ours) {
             std::array<std::vector<std::uint64_t>, 2> room;
             batch.add_pages(remote, span_of(local), page_size,
                             numbers_of(theirs.first, theirs.second, room[0]),
                             numbers_of(ours.first, ours.second, room[1]));
           })
      .def("clear", &Batch::clear)
      .def("piece_count", &Batch::piece_count)
      .def("byte_count", &Batch::byte_count);
}

void bind_transfer(py::module_& core) {
  py::class_<Transfer, std::shared_ptr<Transfer>>(core, "Transfer")
      .def(
          "wait",
          [](const Transfer& transfer, std::optional<double> timeout) {
            timeout ? transfer.wait(duration_of(*timeout)) : transfer.wait();
          },
          WithoutGil())
      .def(
          "wait_for",
          [](const Transfer& transfer, double patience) {
            return transfer.wait_for(duration_of(patience)) != Status::pending;
          },
          WithoutGil())
      .def(
          "wait_in",
          [](const Transfer& transfer, const StreamName& stream, bool loaded) {
            return transfer.wait_in(stream_of(stream),
                                    loaded ? Kernels::loaded : Kernels::may_be_new);
          },
          WithoutGil())
      .def("done", [](const Transfer& transfer) { return transfer.status() != Status::pending; })
      .def("error",
           [](const Transfer& transfer) {
             const std::optional<Error> error = transfer.error();
             return error ? exception_of(*error) : py::none();
           })
      .def("path",
           [](const Transfer& transfer) {
             const Path path = transfer.path();
             return py::make_tuple(to_string(path.route), to_string(path.initiator),
                                   to_string(path.owner), path.provider, path.lanes, path.reason,
                                   to_string(path));
           })
      .def("cancel", &Transfer::cancel, WithoutGil())
      .def("on_end", [](const Transfer& transfer, py::function function) {
        const PythonCallback callback(std::move(function));
        const ReleasedGil released;
        transfer.on_end([callback](const Error*) { callback([] { return py::tuple(); }); });
      });
}

}  // namespace

void bind_transfers(py::module_& core) {
  py::class_<TransferOptions>(core, "TransferOptions")
      .def(py::init([](std::optional<double> timeout, bool allow_fallback,
                       const std::optional<StreamName>& after, std::optional<std::string> notify) {
        return TransferOptions{duration_of(timeout), allow_fallback,
                               after ? std::optional(stream_of(*after)) : std::nullopt,
                               std::move(notify)};
      }));
  bind_batch(core);
  bind_transfer(core);
  py::class_<AnyFuture>(core, "Future")
      .def_readonly("operation", &AnyFuture::operation)
      .def("value", [](const AnyFuture& future) { return future.value(); });
}

}  // namespace yonder::python
