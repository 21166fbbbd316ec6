#include "program/program.h"

#include "ops/partition.h"
#include "program/moves.h"

namespace uif::program {
namespace {

Program::Result hand_over(Run& run, Tensor tensor, bool shares) {
  if (tensor.is_absent) return {std::move(tensor), {}};
  if (tensor.items) {
    Program::Result whole{{}, {}, std::vector<Program::Result>()};
    for (const Tensor& item : *tensor.items) whole.items->push_back(hand_over(run, item, shares));
    return whole;
  }
  if (shares && !tensor.lease.block()) return {std::move(tensor), {}};
  const Lease::Block* block = tensor.lease.block();
  const bool is_ready = tensor.lease.is_sole() && block->own.data() && tensor.is_contiguous() &&
                        tensor.size() * tensor.item_size() == block->bytes;
  if (!is_ready) tensor = copy(run, tensor, run.allocate(Role::result, tensor.type, tensor.shape));
  Program::Result result{Tensor::dense(tensor.type, tensor.shape, plain_order(tensor.rank())), {}};
  result.buffer = std::move(tensor.lease.block()->own);
  result.tensor.base = std::exchange(tensor.lease.block()->data, nullptr);
  return result;
}

}  // namespace

Program::Program(const Parameter& description)
    : block_(description["block"]),
      slots_(description["slots"].integer()),
      memory_limit_(std::min(description["memory_limit"].real(), 0x1p40)) {
  for (const Parameter& feed : description["feeds"].items()) {
    feeds_.push_back({feed["dtype"].get<Type>(), std::nullopt, feed["any_strides"].flag(),
                      feed["sequence"].flag(), feed["optional"].flag()});
    if (feed["shape"]) feeds_.back().shape = feed["shape"].integers();
  }
  if (feeds_.size() != block_.inputs().size()) fail({"each input needs a description"});
}

Program::~Program() {
  for (std::atomic<Workspace*>& place : idle_) delete place.load();
}

bool Program::accepts(const std::vector<Tensor>& feeds) const {
  const auto fits = [](const Feed& wanted, const Tensor& feed) {
    const auto agree = [](int64_t fixed, int64_t size) { return fixed < 0 || fixed == size; };
    if (feed.is_absent) return wanted.is_optional;
    if (feed.items) {
      const auto is_typed = [&](const Tensor& item) { return item.type == wanted.type; };
      return wanted.is_sequence && std::all_of(feed.items->begin(), feed.items->end(), is_typed);
    }
    return feed.type == wanted.type && !wanted.is_sequence &&
           (!wanted.shape || std::equal(wanted.shape->begin(), wanted.shape->end(), feed.shape.begin(),
                                        feed.shape.end(), agree));
  };
  return std::equal(feeds_.begin(), feeds_.end(), feeds.begin(), feeds.end(), fits);
}

std::unique_ptr<Workspace> Program::borrow() const {
  for (std::atomic<Workspace*>& place : idle_) {
    Workspace* workspace = place.load(std::memory_order_relaxed) ? place.exchange(nullptr) : nullptr;
    if (workspace) return std::unique_ptr<Workspace>(workspace);
  }
  auto workspace = std::make_unique<Workspace>();
  workspace->slots.resize(static_cast<size_t>(slots_));
  workspace->memory_limit = memory_limit_;
  return workspace;
}

void Program::give_back(std::unique_ptr<Workspace> workspace) const {
  workspace->memory.settle();
  for (std::atomic<Workspace*>& place : idle_) {
    Workspace* vacant = nullptr;
    if (place.compare_exchange_strong(vacant, workspace.get())) return static_cast<void>(workspace.release());
  }
}

std::vector<Program::Result> Program::run(Request request) const {
  // A run that fails takes its workspace with it, so none is ever left half used.
  std::unique_ptr<Workspace> workspace = borrow();
  workspace->rehearses = request.rehearses;
  const ops::Succession succession;
  std::vector<Result> results = run_in(*workspace, request);
  give_back(std::move(workspace));
  return results;
}

std::vector<Program::Result> Program::run_in(Workspace& workspace, Request& request) const {
  Step border;  // Stands for the copies in and out, where there must be any.
  border.leaves = true;
  Run run(workspace, border);
  workspace.rows = nullptr;
  for (size_t i = 0; i < feeds_.size(); ++i) {
    Tensor feed = std::move(request.feeds[i]);
    run.check_size(feed.type, feed.shape);
    if (feed.items || feed.is_absent) {
      feed.type = feeds_[i].type;  // There may be no array to tell it.
    } else if (request.rehearses) {
      feed = Tensor::dense(feed.type, feed.shape, plain_order(feed.rank()));
    } else if (!feeds_[i].any_strides) {
      feed = contiguous(run, feed);  // The order of a sum follows the strides.
    }
    workspace.slots.at(block_.inputs()[i]) = std::move(feed);
  }
  workspace.rows = request.rows;
  std::vector<Tensor> outputs = block_.run(workspace);
  workspace.rows = nullptr;
  for (const Tensor& output : outputs) run.check_size(output.type, output.shape);

  std::vector<Tensor> wanted;
  for (const int64_t index : request.wanted) {
    if (!wanted.emplace_back(outputs.at(static_cast<size_t>(index))).is_known() && request.rehearses)
      fail({"output ", index, " does not follow from the shapes"});
  }
  outputs.clear();
  std::vector<Result> results;
  for (Tensor& output : wanted) results.push_back(hand_over(run, std::move(output), request.shares));
  return results;
}

}  // namespace uif::program
