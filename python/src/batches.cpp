// Batches and tables. The package locks each one, so that two threads never change it at once.
#include <array>

#include "array.hpp"

namespace yonder::python {
namespace {

template <typename Value>
std::span<const Value> items_of(const Array& array) {
  return {static_cast<const Value*>(array.span().data()), array.bytes / sizeof(Value)};
}

/// 32-bit numbers are widened into `room`.
std::span<const std::uint64_t> wide_numbers(const Array& array, std::vector<std::uint64_t>& room) {
  if (array.layout.item_size == sizeof(std::uint64_t)) {
    return items_of<std::uint64_t>(array);
  }
  const std::span numbers = items_of<std::int32_t>(array);
  room.assign(numbers.begin(), numbers.end());
  return room;
}

void add_array(Batch& batch, const RemoteRegion& remote, const Array& there, const Array& local) {
  if (there.is_contiguous && local.is_contiguous) {
    batch.add(remote, there.extent.first, local.span());
  } else {
    batch.add(remote, there.layout_in_region(), local.span(), local.layout);
  }
}

/// Adds an N-d array for each row. A row has an index into `remotes`, the local span's address and
/// size, the item size, the remote and the local offset, and then the shape and both ends' strides.
void add_boxes(Batch& batch, const std::vector<const RemoteRegion*>& remotes, const Array& rows) {
  constexpr std::size_t fixed = 6;
  const std::size_t columns = rows.layout.shape.at(1);
  const std::size_t axes = (columns - fixed) / 3;
  ArrayLayout there;
  ArrayLayout here;
  for (auto rest = items_of<std::int64_t>(rows); !rest.empty(); rest = rest.subspan(columns)) {
    const auto number = [&](std::size_t column) {
      return static_cast<std::uint64_t>(rest[column]);
    };
    const auto fill = [&](auto& values, std::size_t place) {
      const std::span given = rest.subspan(fixed + (place * axes), axes);
      values.assign(given.begin(), given.end());
    };
    there.item_size = here.item_size = number(3);
    there.offset = number(4);
    here.offset = number(5);
    fill(there.shape, 0);
    fill(here.shape, 0);
    fill(there.strides, 1);
    fill(here.strides, 2);
    batch.add(*remotes.at(number(0)), there, span_of({number(1), number(2)}), here);
  }
}

void bind_batch(py::module_& core) {
  py::class_<Batch, std::shared_ptr<Batch>>(core, "Batch")
      .def(py::init([] { return hold(Batch()); }))
      .def("add", &add_array)
      .def("add_pieces",
           [](Batch& batch, const RemoteRegion& remote, const Array& local, const Array& pieces) {
             batch.add(remote, local.span(), items_of<Piece>(pieces));
           })
      .def("add_strided",
           [](Batch& batch, const RemoteRegion& remote, const Array& local,
              std::array<std::uint64_t, 6> values) {
             batch.add(remote, local.span(),
                       Strided{{values[0], values[1], values[2]}, values[3], values[4], values[5]});
           })
      .def("add_pages",
           [](Batch& batch, const RemoteRegion& remote, const Array& local, std::uint64_t page_size,
              const Array& theirs, const Array& ours) {
             std::array<std::vector<std::uint64_t>, 2> room;
             batch.add_pages(remote, local.span(), page_size, wide_numbers(theirs, room[0]),
                             wide_numbers(ours, room[1]));
           })
      .def("add_rows",
           [](Batch& batch, const RemoteRegion& remote, const Array& there, const Array& local,
              const Array& theirs, const Array& ours) {
             std::array<std::vector<std::uint64_t>, 2> room;
             batch.add_pages(remote, there.layout_in_region(), local.span(), local.layout,
                             wide_numbers(theirs, room[0]), wide_numbers(ours, room[1]));
           })
      .def("add_boxes", &add_boxes, WithoutGil())
      .def("clear", &Batch::clear)
      .def("piece_count", &Batch::piece_count)
      .def("byte_count", &Batch::byte_count);
}

std::shared_ptr<Batch> select_from(const Table& table, const Array& theirs, const Array& ours) {
  if (theirs.layout.item_size == sizeof(std::uint32_t) &&
      ours.layout.item_size == sizeof(std::uint32_t)) {
    return hold(table.select(items_of<std::uint32_t>(theirs), items_of<std::uint32_t>(ours)));
  }
  std::array<std::vector<std::uint64_t>, 2> room;
  return hold(table.select(wide_numbers(theirs, room[0]), wide_numbers(ours, room[1])));
}

void bind_table(py::module_& core) {
  py::class_<Table, std::shared_ptr<Table>>(core, "Table")
      .def(py::init([] { return hold(Table()); }))
      .def(
          "add",
          [](Table& table, const RemoteRegion& remote, const Array& there, const Array& local) {
            table.add(remote, there.layout_in_region(), local.span(), local.layout);
          },
          WithoutGil())
      .def(
          "add_remote",
          [](Table& table, const RemoteRegion& remote, const Array& rows) {
            table.add_remote(remote, rows.layout_in_region());
          },
          WithoutGil())
      .def(
          "add_local",
          [](Table& table, const Array& local, const Array* rows) {
            table.add_local(local.span(),
                            rows != nullptr ? rows->layout_in_region() : local.layout);
          },
          WithoutGil())
      .def(
          "add_remote_entries",
          [](Table& table, const RemoteRegion& remote, const Array& entries) {
            table.add_remote(remote, items_of<Table::Entry>(entries));
          },
          WithoutGil())
      .def(
          "add_local_entries",
          [](Table& table, const Array& local, const Array& entries) {
            table.add_local(local.span(), items_of<Table::Entry>(entries));
          },
          WithoutGil())
      .def("remote_count", &Table::remote_count)
      .def("local_count", &Table::local_count)
      .def("select", &select_from);
}

}  // namespace

void bind_batches(py::module_& core) {
  bind_batch(core);
  bind_table(core);
}

}  // namespace yonder::python
