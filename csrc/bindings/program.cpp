// _core.program; python/uif_native/_core/program.pyi describes each function.
#include <cmath>
#include <numeric>

#include "bindings/capsule.h"
#include "bindings/tensors.h"
#include "program/kinds.h"

namespace uif::bindings {
namespace {

using program::Failure;
using program::Program;

struct Bound {
  static constexpr const char* kName = "uif_native.program";

  explicit Bound(py::handle description) : program(read_parameter(description, owners)) {}

  std::vector<py::object> owners;
  Program program;
};

// An array, a list of them for a sequence, or None for an optional that holds nothing.
std::optional<program::Tensor> borrow_feed(py::handle feed, std::vector<py::object>& owners) {
  using program::Tensor;
  if (feed.is_none()) return Tensor::absent({});
  if (!PyList_CheckExact(feed.ptr())) return borrow_tensor(feed);
  std::vector<Tensor> items;
  // Another thread may change the list during the run.
  for (const py::handle item : owners.emplace_back(py::tuple(py::reinterpret_borrow<py::list>(feed)))) {
    std::optional<Tensor> tensor = borrow_tensor(item);
    if (!tensor) return std::nullopt;
    items.push_back(*std::move(tensor));
  }
  return Tensor::sequence({}, std::move(items));
}

// False unless they are just what the program takes.
bool read_feeds(const Program& program, py::handle feeds, Program::Request& request,
                std::vector<py::object>& owners) {
  const auto items = py::reinterpret_borrow<py::tuple>(feeds);
  require(PyTuple_Check(feeds.ptr()), "expected a tuple of arrays");
  request.feeds.reserve(items.size());
  for (const py::handle feed : items) {
    std::optional<program::Tensor> tensor = borrow_feed(feed, owners);
    if (!tensor) return false;
    request.feeds.push_back(*std::move(tensor));
  }
  return program.accepts(request.feeds);
}

void want(const Program& program, py::handle indices, Program::Request& request) {
  if (!indices.is_none()) return static_cast<void>(request.wanted = read_integers(indices));
  request.wanted.resize(program.outputs());
  std::iota(request.wanted.begin(), request.wanted.end(), 0);
}

std::vector<Program::Result> execute(const Program& program, Program::Request request) {
  std::vector<Program::Result> results;
  run_released(HUGE_VAL, [&] { results = program.run(std::move(request)); });
  return results;
}

py::object to_arrays(std::vector<Program::Result> results, py::handle program) {
  py::list arrays(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    Program::Result& result = results[i];
    arrays[i] = result.tensor.is_absent ? py::none()
                : result.items          ? to_arrays(*std::move(result.items), program)
                                        : to_array(std::move(result), program);
  }
  return std::move(arrays);
}

py::object bind(Arguments arguments) { return wrap(std::make_unique<Bound>(arguments[0])); }

py::list to_lines(const std::vector<program::Row>& rows) {
  py::list lines;
  for (const program::Row& row : rows)
    lines.append(py::make_tuple(row.step, row.algorithm, row.flops, row.seconds, row.joins_last));
  return lines;
}

py::object run_with(Arguments arguments, std::vector<program::Row>* rows) {
  const Program& program = unwrap<Bound>(arguments[0]).program;
  Program::Request request;
  request.rows = rows;
  std::vector<py::object> owners;
  if (!read_feeds(program, arguments[1], request, owners)) return py::none();
  want(program, arguments[2], request);
  return to_arrays(execute(program, std::move(request)), arguments[0]);
}

py::object run(Arguments arguments) { return run_with(arguments, nullptr); }

py::object run_traced(Arguments arguments) {
  std::vector<program::Row> rows;
  const py::object results = run_with(arguments, &rows);
  return py::make_tuple(results, to_lines(rows));
}

py::object evaluate(Arguments arguments) {
  const Program& program = unwrap<Bound>(arguments[0]).program;
  Program::Request request;
  require(program.accepts({}), "the program must have no inputs");
  request.shares = true;
  want(program, py::none(), request);
  return to_arrays(execute(program, std::move(request)), arguments[0]);
}

py::object rehearse(Arguments arguments) {
  const Program& program = unwrap<Bound>(arguments[0]).program;
  Program::Request request;
  std::vector<py::object> owners;
  require(read_feeds(program, arguments[1], request, owners), "the feeds do not fit the program");
  request.rehearses = true;
  want(program, py::none(), request);
  return to_arrays(execute(program, std::move(request)), arguments[0]);
}

py::object trace(Arguments arguments) {
  enum Mode { kRun, kRehearse, kRehearseForTypes };
  const Program& program = unwrap<Bound>(arguments[0]).program;
  const int mode = read_choice(arguments[2], {"run", "rehearse", "rehearse for types"});
  std::vector<program::Row> rows;
  Program::Request request;
  std::vector<py::object> owners;
  require(read_feeds(program, arguments[1], request, owners), "the feeds do not fit the program");
  request.rows = &rows;
  request.rehearses = mode != kRun;
  try {
    execute(program, std::move(request));
  } catch (const Failure& failure) {
    const bool is_excused =
        mode == kRehearseForTypes ? failure.cause != Failure::of_types : failure.cause == Failure::undecided;
    if (is_excused) return py::none();
    throw;
  }
  return to_lines(rows);
}

}  // namespace

void bind_program(py::module_& module) {
  static PyMethodDef methods[] = {method<bind, 1>("bind", "Makes a program of a list of steps."),
                                  method<run, 3>("run", "Sizes, places and runs a program."),
                                  method<run_traced, 3>("run_traced", "Also lists what the run launched."),
                                  method<evaluate, 1>("evaluate", "Runs a program that has no inputs."),
                                  method<rehearse, 2>("rehearse", "Gives outputs that follow from shapes."),
                                  method<trace, 3>("trace", "Lists what a run launches."),
                                  {}};
  add_methods(module, methods);
  py::list kinds;
  for (const char* name : program::kind_names()) kinds.append(name);
  module.attr("KINDS") = py::frozenset(kinds);
}

}  // namespace uif::bindings
