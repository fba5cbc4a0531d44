// Transfers and futures.
#include "array.hpp"

namespace yonder::python {
namespace {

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
          "succeeds_within",
          [](const Transfer& transfer, double patience) {
            return transfer.wait_for(duration_of(patience)) == Status::done;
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
      .def("times",
           [](const Transfer& transfer) {
             const Times times = transfer.times();
             return py::make_tuple(seconds_of(times.queued), seconds_of(times.moving));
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
  bind_transfer(core);
  py::class_<AnyFuture>(core, "Future")
      .def_readonly("operation", &AnyFuture::operation)
      .def("value", [](const AnyFuture& future) { return future.value(); });
}

}  // namespace yonder::python
