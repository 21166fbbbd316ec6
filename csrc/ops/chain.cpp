#include "ops/chain.h"

#include <chrono>
#include <cstring>
#include <numeric>

#include "ops/partition.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

using Times = std::array<int64_t, kMaxLinks>;

struct Span {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  View of(const View& view, Axis axis) const { return view.slice(axis, begin, size()); }
};

Span part_of(const Cuts& cuts, int64_t part, int64_t first = 0) {
  return {first + cuts.begin(part), first + cuts.begin(part + 1)};
}

// The input rows that these outputs read; at least one, even if they read only padding.
Span rows_read(const Link& link, Span outputs) {
  const int64_t height = link.call.x.shape[kHeight], above = link.call.padding_before[1];
  const int64_t begin = std::clamp<int64_t>(outputs.begin * link.stride - above, 0, height - 1);
  return {begin, std::clamp((outputs.end - 1) * link.stride - above + link.extent, begin + 1, height)};
}

class Chain {
 public:
  Chain(const Link* links, int count) : links_(links), last_(count - 1) {}

  // Scratch memory for one image's strip of so many output rows.
  int64_t bytes(int64_t rows) const {
    int64_t total = 0;
    for (int i = 0; i < last_; ++i) total += most_rows(i, rows) * row_bytes(i);
    return total;
  }

  // Whether threads that share an image should each take a band of its rows. The bands are uneven and repeat
  // the work at their borders; otherwise threads wait for each other, and the images change cores.
  bool suits_bands(int64_t bands) const {
    const int64_t height = links_[last_].call.out.shape[kHeight];
    const double even_share = 1 / static_cast<double>(bands);
    double wasted = 0, spared = speed().chain_waiting;
    for (int i = 0; i <= last_; ++i) {
      const View& out = links_[i].call.out;
      const auto elements = static_cast<double>(out.size() / out.shape[kBatch]);
      const double share = static_cast<double>(most_rows(i, divide_up(height, bands))) /
                           static_cast<double>(out.shape[kHeight]);
      wasted += elements * static_cast<double>(links_[i].terms) * (share - even_share);
      if (i < last_) spared += elements * even_share * speed().chain_moving;
    }
    return bands <= height && wasted < spared;
  }

  // Unless `strips` has one part, there is one image.
  void run(Span images, const Cuts& strips, int64_t first_row, Times& times) const {
    runtime::Scratch scratch;
    byte* buffers[kMaxLinks];
    for (int i = 0; i < last_; ++i) {
      buffers[i] =
          scratch.take(static_cast<size_t>(images.size() * most_rows(i, strips.longest()) * row_bytes(i)));
    }
    Span held[kMaxLinks], wanted[kMaxLinks];  // rows of each link's output
    for (int64_t strip = 0; strip < strips.parts; ++strip) {
      wanted[last_] = part_of(strips, strip, first_row);
      for (int i = last_; i > 0; --i) wanted[i - 1] = rows_read(links_[i], wanted[i]);

      View x = images.of(links_[0].call.x, kBatch);
      for (int i = 0; i <= last_; ++i) {
        const auto start = std::chrono::steady_clock::now();
        LayerCall call = links_[i].call;
        const Span rows = wanted[i], fresh{std::max(rows.begin, held[i].end), rows.end};
        call.whole_pixels = call.out.pixels();
        call.padding_before[1] += (i > 0 ? wanted[i - 1].begin : 0) - fresh.begin * links_[i].stride;
        call.x = x;
        if (i == last_) {
          call.out = rows.of(images.of(call.out, kBatch), kHeight);
          call.residual = rows.of(images.of(call.residual, kBatch), kHeight);
        } else {
          const int64_t kept = fresh.begin - rows.begin;
          if (kept > 0) {
            std::memmove(buffers[i], buffers[i] + (rows.begin - held[i].begin) * row_bytes(i),
                         static_cast<size_t>(kept * row_bytes(i)));
          }
          x = dense_view(buffers[i], DType::f32,
                         {images.size(), 1, rows.size(), call.out.shape[kWidth], call.out.shape[kChannel]});
          call.out = x.slice(kHeight, kept, fresh.size());
        }
        if (fresh.size() > 0) links_[i].layer->run(call);
        held[i] = rows;
        times[i] += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
      }
    }
  }

 private:
  int64_t row_bytes(int link) const {
    const Shape& shape = links_[link].call.out.shape;
    return shape[kWidth] * shape[kChannel] * size_of(DType::f32);
  }
  int64_t most_rows(int link, int64_t rows) const {
    for (int i = last_; i > link; --i)
      rows = std::min((rows - 1) * links_[i].stride + links_[i].extent, links_[i].call.x.shape[kHeight]);
    return rows;
  }

  const Link* links_;
  int last_;
};

}  // namespace

Times run_chain(const Link* links, int count, int64_t strip_bytes) {
  const Chain chain(links, count);
  const Shape& shape = links[count - 1].call.out.shape;
  const int64_t batch = shape[kBatch], height = shape[kHeight];
  double work = 0;
  for (int i = 0; i < count; ++i)
    work += static_cast<double>(links[i].call.out.size()) *
            (static_cast<double>(links[i].terms) + speed().move_cost);
  const int threads = threads_for(work);

  // Threads that are not apart all work on each layer of a larger strip.
  const int64_t bands =
      batch % threads == 0 || batch >= 4 * threads ? 1 : threads / std::gcd(batch, int64_t{threads});
  const bool apart = bands == 1 || chain.suits_bands(bands);
  const int64_t room = strip_bytes * (apart ? 1 : threads);
  const Cuts rows{height, 1, apart ? bands : 1};
  const int64_t image_bytes = std::max<int64_t>(chain.bytes(height), 1);
  Cuts images = Cuts::of_at_most(batch, 1, rows.parts > 1 ? 1 : room / image_bytes);
  if (apart && rows.parts == 1) images.parts = std::min(round_up(images.parts, threads), batch);

  int64_t strip = height;
  while (strip > 1 && (strip - 1) * shape[kWidth] >= speed().fewest_run_pixels && chain.bytes(strip) > room)
    --strip;

  Times first_times{};
  runtime::parallel_for(images.parts * rows.parts, apart ? threads : 1, [&](int64_t task) {
    const runtime::WorkAlone alone(apart && threads > 1);
    const Span band = part_of(rows, task % rows.parts);
    Times times{};
    chain.run(part_of(images, task / rows.parts), Cuts::of_at_most(band.size(), 1, strip), band.begin, times);
    if (task == 0) first_times = times;
  });
  return first_times;
}

}  // namespace uif::ops
