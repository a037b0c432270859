#include "runtime/model.h"

#include <algorithm>

namespace knapper {
namespace {

std::vector<knapper_tensor_info> describe(const std::vector<Port>& ports) {
  std::vector<knapper_tensor_info> infos;
  for (const Port& port : ports) {
    const Coding coding = port.on_host ? plain(Type::f32) : port.view.coding;
    infos.push_back({port.name.c_str(), port.shape.data(), int32_t(port.shape.size()),
                     int32_t(port.element), coding.scale, coding.zero_point, port.channel_axis,
                     port.bgr, is_quantized(coding.type)});
  }
  return infos;
}

template <class T>
bool has_index(const std::vector<T>& items, int index) {
  return index >= 0 && index < int(items.size());
}

bool starts_set(const Record& record) { return record.kind() == "model"; }

}  // namespace

std::vector<std::vector<Record>> read_sets(Span file, KeptPart* packed) {
  const std::vector<Record> records = read_records(file, packed);
  require(!records.empty() && starts_set(records[0]), "it has no model record");
  std::vector<std::vector<Record>> sets;
  for (const Record& record : records) {
    if (starts_set(record)) sets.emplace_back();
    sets.back().push_back(record);
  }
  return sets;
}

Model::Model(Span file, const Settings& settings, std::shared_ptr<const void> mapping)
    : settings_(settings) {
  auto sets = read_sets(file, mapping ? nullptr : &kept_);
  if (mapping && sets[0].back().kind() == "packed") {
    kept_ = {file, file.data, std::move(mapping)};
  } else if (sets.size() > 1) {
    kept_ = {};
    file_.assign(file.data, file.data + file.size);
    sets = read_sets({file_.data(), file.size});
  }
  for (auto& records : sets) sets_.emplace_back().records = std::move(records);
  select(0);
  const Program& first = context()->program();
  sets_[0].inputs = first.inputs;
  for (size_t i = 1; i < sets_.size(); ++i) {
    const Declarations declared(sets_[i].records);
    sets_[i].inputs = declared.inputs;
    require(declared.inputs.size() == first.inputs.size() &&
                declared.outputs.size() == first.outputs.size(),
            "its sets of shapes have different numbers of inputs or outputs");
  }
  for (ShapeSet& set : sets_) set.input_infos = describe(set.inputs);
  if (sets_.size() == 1) kept_ = {};
}

void Model::select(int index) {
  if (!has_index(sets_, index)) {
    reject_argument("there is no set of shapes " + std::to_string(index) + ": the model has " +
                    std::to_string(sets_.size()));
  }
  ShapeSet& set = sets_[index];
  if (!set.context) {
    PackedWeights packed(set.records, settings_.kernels, kept_);
    const auto program =
        std::make_shared<Program>(set.records, settings_.kernels, settings_.on_npu, packed);
    set.output_infos = describe(program->outputs);
    set.output_shapes.resize(program->outputs.size());
    set.context =
        std::make_shared<Context>(program, settings_.threads, settings_.cores, settings_.zero_copy);
    set.context->state = state_;
    set.context->halt = halt_;
    set.records = {};
  }
  context()->selected = false;
  selected_ = index;
  context()->selected = true;
  set_custom(custom_);
  set_priority(priority_);
}

void Model::reset_state() {
  state_->clear();
  for (ShapeSet& set : sets_) {
    if (set.context) set.context->forget_given_state();
  }
}

void Model::set_custom(CustomCallback callback) {
  context()->host().custom = calling(custom_ = callback);
}

const knapper_tensor_info* Model::input(int set, int index) const {
  if (!has_index(sets_, set) || !has_index(sets_[set].input_infos, index)) return nullptr;
  return &sets_[set].input_infos[index];
}

const knapper_tensor_info* Model::output(int index) const {
  if (!has_index(sets_[selected_].output_infos, index)) return nullptr;
  knapper_tensor_info& info = sets_[selected_].output_infos[index];
  const Dims& shape = sets_[selected_].output_shapes[index] = context()->output_shape(index);
  info.shape = shape.data();
  info.rank = int32_t(shape.size());
  return &info;
}

}  // namespace knapper
