#include "runtime/host_session.h"

#include "runtime/error.h"

namespace knapper {
namespace {

// The converter has folded the constants, and fusing nodes can change their results.
constexpr int kNoOptimization = 0;

ort::Owned open_session(Span model, int threads) {
  const ort::Owned options = ort::create(ort::Kind::options, ort::kCreateOptions);
  ort::call(ort::kSetLogLevel, options.get(), ort::kLogOnlyFatal);
  ort::call(ort::kSetOptimization, options.get(), kNoOptimization);
  ort::call(ort::kSetThreads, options.get(), threads);
  ort::call(ort::kSetOption, options.get(), "session.intra_op.allow_spinning", "0");
  // A host layer holds all its weights. With no folder for others, it can't read users' files.
  ort::call(ort::kSetOption, options.get(), "session.model_external_initializers_file_folder_path",
            "/dev/null/none");
  // Otherwise each of a model's many sessions would keep the most memory it ever needed.
  ort::call(ort::kDisableArena, options.get());
  ort::call(ort::kDisableMemoryPattern, options.get());
  return ort::create(ort::Kind::session, ort::kCreateSession, ort::library().environment,
                     model.data, size_t(model.size), options.get());
}

template <class Count, class Name>
std::vector<std::string> names_of(void* session, Count count_entry, Name name_entry) {
  size_t count = 0;
  ort::call(count_entry, session, &count);
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    ort::call(name_entry, session, i, ort::library().allocator, &name);
    names.emplace_back(name);
    ort::call(ort::kFree, ort::library().allocator, name);
  }
  return names;
}

std::vector<const char*> pointers(const std::vector<std::string>& names) {
  std::vector<const char*> found;
  for (const std::string& name : names) found.push_back(name.c_str());
  return found;
}

std::shared_ptr<void> wrapped(const HostValue& value) {
  if (value.element == Element::other) return value.storage;
  return ort::create(ort::Kind::value, ort::kWrapTensor, ort::library().cpu_memory, value.data(),
                     size_t(value.size()), value.shape.data(), value.shape.size(),
                     about(value.element).onnx_code);
}

// A copy, since a result may lie in an input's memory or the session's.
HostValue copied(void* result, Element element, const std::string& name) {
  int is_tensor = 0, code = 0;
  if (result) ort::call(ort::kIsTensor, result, &is_tensor);
  ort::Owned description;
  if (is_tensor) {
    description = ort::create(ort::Kind::description, ort::kDescribeTensor, result);
    ort::call(ort::kElementType, description.get(), &code);
  }
  if (code != about(element).onnx_code) {
    reject_model("its output '" + name + "' is not a tensor of " + about(element).name);
  }
  size_t rank = 0;
  ort::call(ort::kRank, description.get(), &rank);
  Dims shape(rank);
  ort::call(ort::kShape, description.get(), shape.data(), rank);
  void* data = nullptr;
  if (host_count(shape)) ort::call(ort::kTensorData, result, &data);
  return HostValue(element, shape, data);
}

// A sequence may point into the tensors that it was made from.
struct Borrower {
  std::shared_ptr<const HostSession> session;
  std::vector<HostValue> inputs;
  ort::Owned value;
};

}  // namespace

HostSession::HostSession(Span model, size_t input_count, std::vector<Element> outputs, int threads)
    : session_(open_session(model, threads)),
      outputs_(std::move(outputs)),
      input_names_(names_of(session_.get(), ort::kInputCount, ort::kInputName)),
      output_names_(names_of(session_.get(), ort::kOutputCount, ort::kOutputName)) {
  require(input_names_.size() == input_count && output_names_.size() == outputs_.size(),
          "its ONNX model has another number of inputs or outputs");
}

HostSession::~HostSession() {
  if (inherited()) static_cast<void>(session_.release());
}

std::vector<HostValue> HostSession::run(const std::vector<HostValue>& inputs,
                                        void* run_options) const {
  std::vector<std::shared_ptr<void>> owners;
  std::vector<void*> feeds, results(outputs_.size());
  for (const HostValue& input : inputs) feeds.push_back(owners.emplace_back(wrapped(input)).get());
  ort::call(ort::kRun, session_.get(), run_options, pointers(input_names_).data(), feeds.data(),
            feeds.size(), pointers(output_names_).data(), results.size(), results.data());
  std::vector<ort::Owned> owned;
  for (void* result : results) owned.emplace_back(result, ort::Release{ort::Kind::value});

  std::vector<HostValue> outputs(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs_[i] == Element::other) {
      const auto borrower =
          std::make_shared<Borrower>(Borrower{shared_from_this(), inputs, std::move(owned[i])});
      outputs[i].storage = std::shared_ptr<void>(borrower, results[i]);
    } else {
      outputs[i] = copied(results[i], outputs_[i], output_names_[i]);
      owned[i].reset();
    }
  }
  return outputs;
}

}  // namespace knapper
