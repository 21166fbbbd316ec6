#include "ops/conv/filters.h"

#include <cstring>

#include "ops/conv/winograd_weights.h"
#include "ops/engine.h"
#include "ops/partition.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

using kernels::Engine;
using kernels::KernelTable;

// Narrow weights are widened once if the result is this small, and otherwise block by block in each call.
constexpr int64_t kSmallBytes = 256 << 10;

bool has_same_format(const PackedFilters& a, const PackedFilters& b) {
  return a.layout == b.layout && a.groups == b.groups && a.has_zero_points == b.has_zero_points &&
         a.winograd == b.winograd;
}

void allocate(PackedFilters& packed) {
  packed.buffer = runtime::Buffer(static_cast<size_t>(packed.groups * packed.group_bytes() + kCacheLine));
}

// Calls body(group, first column, columns) over all the panels, on the pool.
template <class Body>
void for_each_part(const PackedFilters& packed, Body body) {
  const int threads = threads_for(static_cast<double>(packed.groups * packed.group_bytes()) * kMoveCost / 2);
  Cuts cuts{packed.columns, packed.layout.width, 1};
  cuts.parts = std::min(divide_up(threads, packed.groups), cuts.units());
  runtime::parallel_for(packed.groups * cuts.parts, threads, [&](int64_t task) {
    body(task / cuts.parts, cuts.begin(task % cuts.parts), cuts.size(task % cuts.parts));
  });
}

// Where depthwise filters merge the groups, these are evenly spaced only if each has one filter or they are
// dense.
View columns_of(const PlainFilters& plain, const PackedFilters& packed, int64_t group, int64_t first,
                int64_t count) {
  View view = plain.view;
  if (packed.columns != view.shape[0] && view.shape[0] == 1) view.strides[0] = plain.group_stride;
  view.data += group * plain.group_stride;
  return view.slice(0, first, count);
}

template <class Bits>
bool none_has_bits(const byte* data, int64_t bytes, Bits mask) {
  bool any = false;
  for (int64_t i = 0; i < bytes; i += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, data + i, sizeof bits);
    any |= (bits & mask) == mask;
  }
  return !any;
}

}  // namespace

Filters::Filters(const KernelTable& table, const Geometry& geometry, const PlainFilters& plain,
                 const std::int32_t* zero_points)
    : geometry_(geometry), zero_points_(zero_points) {
  const DType type = plain.view.type;
  fits_int8_ = ops::fits_int8(type, zero_points, geometry.groups * geometry.filters);
  // The likeliest input is of the weights' own kind.
  const Engine& engine = choose_engine(table, {type, type, type, fits_int8_, geometry.run() % 2 == 0});
  const bool depthwise = geometry.is_depthwise() && geometry.filters == 1;
  PackedFilters packed = depthwise
                             ? depthwise_format((type == DType::f64 ? table.f64 : table.f32).engine, type)
                             : format(engine, type);
  pack_from(table, plain, packed);
  add_sums(table, engine, packed);
  own_ = &keep(std::move(packed));
}

Filters::~Filters() { delete newest_.load(); }

PackedFilters Filters::format(const Engine& engine, DType type) const {
  const Geometry& g = geometry_;
  return {{type, engine.k_group, best_panel_width(engine, g.filters), g.runs(), g.run()},
          g.groups,
          g.filters,
          zero_points_ != nullptr};
}

PackedFilters Filters::depthwise_format(const Engine& engine, DType type) const {
  const Geometry& g = geometry_;
  return {{type, 1, engine.lanes, g.taps(), 1}, 1, g.groups * g.filters, zero_points_ != nullptr};
}

const PackedFilters* Filters::find(const PackedFilters& format) const {
  const PackedFilters* packed = newest_.load(std::memory_order_acquire);
  while (packed && !has_same_format(*packed, format)) packed = packed->older.get();
  return packed;
}

const PackedFilters& Filters::keep(PackedFilters packed) const {
  auto node = std::make_unique<PackedFilters>(std::move(packed));
  for (PackedFilters* newest = newest_.load();;) {
    if (const PackedFilters* rival = find(*node)) return *rival;
    node->older.reset(newest);
    if (newest_.compare_exchange_strong(newest, node.get())) return *node.release();
    static_cast<void>(node->older.release());
  }
}

Right Filters::group(const PackedFilters& packed, int64_t group) const {
  const int64_t first = group * packed.columns;
  Right right{{packed.layout, packed.buffer.data() + group * packed.group_bytes(),
               packed.layout.panel_bytes(), packed.has_zero_points ? zero_points_ + first : nullptr},
              packed.columns};
  if (!packed.sums.empty()) right.sums = packed.sums.data() + first;
  return right;
}

void Filters::pack_from(const KernelTable& table, const PlainFilters& plain, PackedFilters& packed) const {
  allocate(packed);
  for_each_part(packed, [&](int64_t g, int64_t first, int64_t count) {
    pack(table, columns_of(plain, packed, g, first, count), group(packed, g).slice(first, count).panels);
  });
}

void Filters::read(const KernelTable& table, const PlainFilters& to) const {
  for_each_part(*own_, [&](int64_t g, int64_t first, int64_t count) {
    unpack(table, group(*own_, g).slice(first, count).panels, columns_of(to, *own_, g, first, count));
  });
}

PlainFilters Filters::read_into(const KernelTable& table, runtime::Buffer& buffer) const {
  const Geometry& g = geometry_;
  const int64_t group_bytes = g.filters * g.taps() * g.channels * size_of(type());
  buffer = runtime::Buffer(static_cast<size_t>(g.groups * group_bytes + 1));
  const PlainFilters plain{
      dense_view(buffer.data(), type(), {g.filters, g.kernel[0], g.kernel[1], g.kernel[2], g.channels}),
      group_bytes};
  read(table, plain);
  return plain;
}

std::unique_ptr<Filters> Filters::duplicate(const KernelTable& table) const {
  runtime::Buffer buffer;
  return std::make_unique<Filters>(table, geometry_, read_into(table, buffer), zero_points_);
}

PackedFilters Filters::converted(const KernelTable& table, PackedFilters format) const {
  PackedFilters arranged{format.layout, format.groups, format.columns, zero_points_ != nullptr};
  arranged.layout.type = type();
  const PackedFilters* narrow = find(arranged);
  if (!narrow) {
    runtime::Buffer buffer;
    pack_from(table, read_into(table, buffer), arranged);
    if (has_same_format(arranged, format)) return arranged;
    narrow = &arranged;
  }
  allocate(format);
  for_each_part(format, [&](int64_t g, int64_t first, int64_t count) {
    widen(table, group(*narrow, g).slice(first, count).panels, count,
          group(format, g).slice(first, count).panels);
  });
  return format;
}

void Filters::add_sums(const KernelTable& table, const Engine& engine, PackedFilters& packed) const {
  if (!is_8bit(engine.a) || packed.layout.k_group != engine.k_group) return;
  std::vector<std::int32_t> sums(static_cast<size_t>(packed.groups * packed.columns));
  for_each_part(packed, [&](int64_t g, int64_t first, int64_t count) {
    column_sums(table, engine, group(packed, g).slice(first, count),
                sums.data() + g * packed.columns + first);
  });
  packed.sums = std::move(sums);
}

const PackedFilters& Filters::for_engine(const KernelTable& table, const Engine& engine) const {
  PackedFilters wanted = format(engine, engine.b);
  wanted.has_zero_points = false;
  if (wanted.groups * wanted.group_bytes() > kSmallBytes) wanted = format(engine, type());
  if (const PackedFilters* packed = find(wanted)) return *packed;
  PackedFilters packed = converted(table, std::move(wanted));
  add_sums(table, engine, packed);
  return keep(std::move(packed));
}

const PackedFilters& Filters::for_depthwise(const KernelTable& table, const Engine& engine) const {
  PackedFilters wanted = depthwise_format(engine, engine.b);
  wanted.has_zero_points = false;
  const PackedFilters* packed = find(wanted);
  return packed ? *packed : keep(converted(table, std::move(wanted)));
}

const PackedFilters& Filters::for_winograd(const KernelTable& table,
                                           const kernels::WinogradKernels& form) const {
  PackedFilters wanted = format(table.f32.engine, DType::f32);
  wanted.has_zero_points = false;
  wanted.winograd = &form;
  if (const PackedFilters* packed = find(wanted)) return *packed;

  PackedFilters floats{wanted.layout, wanted.groups, wanted.columns};
  const PackedFilters* source = find(floats);
  if (!source) source = &(floats = converted(table, std::move(floats)));
  const WinogradLayout layout(geometry_, form, wanted.layout.width);
  wanted.buffer = runtime::Buffer(static_cast<size_t>(wanted.groups * layout.group_bytes()));
  const WinogradWeightTransform transform(geometry_, form, layout);
  for_each_part(wanted, [&](int64_t g, int64_t first, int64_t count) {
    transform(table.f32.engine, group(*source, g).panels, first, count,
              wanted.buffer.data() + g * layout.group_bytes());
  });
  return keep(std::move(wanted));
}

bool Filters::is_finite() const {
  if (finite_.load() == Finite::unknown) {
    const byte* data = own_->buffer.data();
    const int64_t bytes = own_->groups * own_->group_bytes();
    const bool finite = type() == DType::f32   ? none_has_bits<std::uint32_t>(data, bytes, 0x7f800000)
                        : type() == DType::f64 ? none_has_bits<std::uint64_t>(data, bytes, 0x7ff0000000000000)
                        : type() == DType::f16 ? none_has_bits<std::uint16_t>(data, bytes, 0x7c00)
                        : type() == DType::bf16 ? none_has_bits<std::uint16_t>(data, bytes, 0x7f80)
                                                : true;
    finite_.store(finite ? Finite::yes : Finite::no);
  }
  return finite_.load() == Finite::yes;
}

}  // namespace uif::ops
