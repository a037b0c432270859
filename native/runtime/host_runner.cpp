#include "runtime/host_runner.h"

#include <algorithm>

#include "runtime/elementwise.h"

namespace knapper {
namespace {

using Kind = HostLayer::Kind;

template <class Body>
void naming_failures(const HostLayer& layer, Body body) {
  try {
    body();
  } catch (const CustomFailure&) {
    throw;
  } catch (const Error& error) {
    throw Error(error.status, "layer '" + layer.name + "' failed: " + error.what());
  }
}

[[noreturn]] void reject_shape(const Dims& found, const std::string& expected) {
  throw Error(KNAPPER_ERROR_HOST,
              "it got the shape " + shape_text(found) + ", and was converted for " + expected);
}

Dims with_rows(Dims shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

}  // namespace

HostRunner::HostRunner(const Program& program, int threads)
    : program_(program),
      threads_(threads),
      values_(program.tensor_count),
      sessions_(program.host_layers.size()) {
  for (size_t layer = 0; layer < sessions_.size(); ++layer) {
    if (program.host_layers[layer] && at(layer).kind == Kind::onnx) {
      naming_failures(at(layer), [&] { open_session(layer); });
    }
  }
}

void HostRunner::open_session(size_t layer) {
  sessions_[layer] = std::make_shared<HostSession>(at(layer).onnx, at(layer).inputs.size(),
                                                   at(layer).elements, threads_);
}

size_t HostRunner::run(size_t index, const Workspace& workspace, Halt& halt) {
  const HostLayer& layer = at(index);
  size_t next = index + 1;
  naming_failures(layer, [&] {
    switch (layer.kind) {
      case Kind::onnx:
      case Kind::custom:
        return compute(index, halt);
      case Kind::to_arena:
        return to_arena(layer, workspace);
      case Kind::to_host: {
        const HostValue value(Element::float32, layer.views[0].shape);
        make_copy(program_.kernels, value.view(), layer.views[0])(workspace);
        values_[layer.outputs[0]] = value;
        return;
      }
      case Kind::split_batch:
        split_ = index;
        begin_batch(layer);
        if (rows_) return feed_chunk(workspace);
        next = layer.join;
        return;
      case Kind::join_batch:
        if (rows_) collect_chunk(workspace);
        if (rows_done_ == rows_) return;
        next = split_ + 1;
        return feed_chunk(workspace);
    }
  });
  if (next > index) {
    for (int64_t tensor : layer.last_uses) values_[tensor] = {};
  }
  return next;
}

void HostRunner::compute(size_t index, Halt& halt) {
  const HostLayer& layer = at(index);
  std::vector<HostValue> inputs;
  for (int64_t tensor : layer.inputs) inputs.push_back(values_[tensor]);
  if (sessions_[index] && sessions_[index]->inherited()) open_session(index);
  std::vector<HostValue> outputs =
      sessions_[index] ? sessions_[index]->run(inputs, halt.run_options()) : custom(layer, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) values_[layer.outputs[i]] = std::move(outputs[i]);
}

void HostRunner::to_arena(const HostLayer& layer, const Workspace& workspace) {
  const HostValue& value = values_[layer.inputs[0]];
  const View& view = layer.views[0];
  if (value.shape != view.shape) reject_shape(value.shape, shape_text(view.shape));
  make_copy(program_.kernels, view, value.view())(workspace);
}

void HostRunner::begin_batch(const HostLayer& split) {
  for (size_t i = 0; i < split.inputs.size(); ++i) {
    const Dims &found = values_[split.inputs[i]].shape, &chunk = split.views[i].shape;
    // With no rows, an operator often can't tell the other sizes.
    if (found.empty() || (found[0] && with_rows(found, chunk[0]) != chunk)) {
      reject_shape(found, "N" + shape_text(with_rows(chunk, 0)).substr(1));
    }
    if (i && found[0] != rows_) reject_shape(found, shape_text(with_rows(chunk, rows_)));
    rows_ = found[0];
  }
  rows_done_ = 0;
  const HostLayer& join = at(split.join);
  for (size_t i = 0; i < join.outputs.size(); ++i) {
    values_[join.outputs[i]] = HostValue(Element::float32, with_rows(join.views[i].shape, rows_));
  }
}

void HostRunner::feed_chunk(const Workspace& workspace) {
  const HostLayer& split = at(split_);
  for (size_t i = 0; i < split.inputs.size(); ++i) {
    const View& chunk = split.views[i];
    const View all = values_[split.inputs[i]].view();
    const int64_t rows = std::min(chunk.shape[0], rows_ - rows_done_);
    make_copy(program_.kernels, chunk.sliced(0, 0, rows),
              all.sliced(0, rows_done_, rows))(workspace);
    if (rows == chunk.shape[0]) continue;
    // Padding repeats a real row, which is sure to be a valid input to whatever follows.
    const View padding = chunk.sliced(0, rows, chunk.shape[0] - rows);
    make_copy(program_.kernels, padding,
              all.sliced(0, rows_ - 1, 1).broadcast(padding.shape))(workspace);
  }
}

void HostRunner::collect_chunk(const Workspace& workspace) {
  const HostLayer& join = at(at(split_).join);
  const int64_t rows = std::min(join.views[0].shape[0], rows_ - rows_done_);
  for (size_t i = 0; i < join.outputs.size(); ++i) {
    make_copy(program_.kernels, values_[join.outputs[i]].view().sliced(0, rows_done_, rows),
              join.views[i].sliced(0, 0, rows))(workspace);
  }
  rows_done_ += rows;
}

}  // namespace knapper
