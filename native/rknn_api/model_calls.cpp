// The entry points that concern a model.
#include <algorithm>
#include <set>

#include "rknn_api/session.h"

#ifndef _WIN32
#include <poll.h>
#endif

using namespace knapper;
using namespace knapper::rknn_api;

namespace {

constexpr uint32_t kKnownFlags = 2 * RKNN_MEM_FLAG_ALLOC_NO_CONTEXT - 1;

std::shared_ptr<const Loaded> load(const void* model, uint32_t size, uint32_t flags,
                                   const rknn_init_extend* extend) {
  if (flags & ~kKnownFlags) reject_argument("a flag is unknown");
  if (flags & RKNN_FLAG_SHARE_SRAM && !(flags & RKNN_FLAG_ENABLE_SRAM)) {
    reject_argument("SHARE_SRAM needs ENABLE_SRAM too");
  }
  std::shared_ptr<const Loaded> lender;
  if (flags & RKNN_FLAG_SHARE_WEIGHT_MEM) {
    lender = find_handle_of<Session>(present(extend, "for SHARE_WEIGHT_MEM, extend")->ctx)->loaded;
  }
  const std::string path = size ? "the model" : static_cast<const char*>(model);
  try {
    const std::vector<Byte> read = size ? std::vector<Byte>() : read_model_file(path);
    Span file = size ? Span{static_cast<const Byte*>(model), size}
                     : Span{read.data(), int64_t(read.size())};
    // Programs that only lend weights often leave the rest of `extend` unset.
    if (extend && !is_knap(file) && (extend->real_model_offset || extend->real_model_size)) {
      const int64_t offset = extend->real_model_offset, length = extend->real_model_size;
      if (offset < 0 || offset + length > file.size)
        reject_argument("extend points outside the file");
      file = {file.data + offset, length ? length : file.size - offset};
    } else if (extend && !extend->real_model_offset && extend->real_model_size && !lender) {
      file.size = std::min<int64_t>(file.size, extend->real_model_size);
    }
    return std::make_shared<Loaded>(file, lender);
  } catch (const Error& error) {
    throw Error(error.status, "can't load " + path + ": " + error.what());
  }
}

void await_fence([[maybe_unused]] const rknn_run_extend& extend) {
#ifndef _WIN32
  pollfd fence = {extend.fence_fd, POLLIN, 0};
  if (fence.fd > 0 && poll(&fence, 1, extend.timeout_ms > 0 ? extend.timeout_ms : -1) == 0) {
    throw Failure(RKNN_ERR_TIMEOUT, "the fence was not signalled in time");
  }
#endif
}

template <class Item>
void check_list(const Item* items, uint32_t count, size_t most, const char* kind) {
  present(items, "the array");
  if (count == 0 || count > most) {
    reject_argument("the count is " + std::to_string(count) + ", and the model has " +
                    std::to_string(most) + " " + kind);
  }
}

}  // namespace

int rknn_init(rknn_context* context, void* model, uint32_t size, uint32_t flags,
              rknn_init_extend* extend) {
  return guarded(__func__, [&] {
    *present(context, "the place for the context") = 0;
    const auto loaded = load(present(model, "the model"), size, flags, extend);
    *context = register_handle(std::make_shared<Session>(loaded, flags));
  });
}

int rknn_dup_context(rknn_context* original, rknn_context* copy) {
  if (!original || !copy) return guarded(__func__, [] { reject_argument("a pointer is null"); });
  return with<Session>(__func__, *original, [&](Session& session) {
    const auto twin = std::make_shared<Session>(session.loaded, session.flags);
    twin->custom.add_all_of(session.custom);
    *copy = register_handle(twin);
  });
}

int rknn_destroy(rknn_context context) {
  return with<Session>(__func__, context, [&](Session&) { drop_handle(context); });
}

int rknn_query(rknn_context context, rknn_query_cmd what, void* answer, uint32_t size) {
  return with<Session>(__func__, context,
                       [&](Session& session) { session.query(number_in(what), answer, size); });
}

// Results don't depend on the cores, so these two only check.
int rknn_set_core_mask(rknn_context context, rknn_core_mask mask) {
  return with<Session>(__func__, context, [&](Session& session) {
    check_cores(session.loaded->chip, number_in(mask));
  });
}

int rknn_set_batch_core_num(rknn_context context, int cores) {
  return with<Session>(__func__, context, [&](Session& session) {
    const Chip& chip = session.loaded->chip;
    if (cores < 1 || cores > chip.cores) {
      reject_argument(std::string("the ") + chip.name + " has " + std::to_string(chip.cores) +
                      " core(s)");
    }
  });
}

int rknn_set_input_shapes(rknn_context context, uint32_t count, rknn_tensor_attr attrs[]) {
  return with<Session>(__func__, context, [&](Session& session) {
    check_list(attrs, count, session.shapes().inputs.size(), "input(s)");
    session.choose_shapes(attrs, count);
  });
}

int rknn_set_input_shape(rknn_context context, rknn_tensor_attr* attr) {
  return with<Session>(__func__, context, [&](Session& session) {
    session.choose_shapes(present(attr, "the attributes"), 1);
  });
}

int rknn_inputs_set(rknn_context context, uint32_t count, rknn_input inputs[]) {
  return with<Session>(__func__, context, [&](Session& session) {
    check_list(inputs, count, session.shapes().inputs.size(), "input(s)");
    for (uint32_t i = 0; i < count; ++i) session.set_input(inputs[i]);
  });
}

int rknn_run(rknn_context context, rknn_run_extend* extend) {
  return with<Session>(__func__, context, [&](Session& session) {
    if (extend && session.flags & RKNN_FLAG_FENCE_IN_OUTSIDE) await_fence(*extend);
    session.run();
    if (!extend) return;
    extend->frame_id = session.frame;
    if (session.flags & RKNN_FLAG_FENCE_OUT_OUTSIDE) extend->fence_fd = -1;  // nothing to wait for
  });
}

int rknn_wait(rknn_context context, rknn_run_extend*) {
  return with<Session>(__func__, context, [](Session&) {});  // every run has already ended
}

int rknn_outputs_get(rknn_context context, uint32_t count, rknn_output outputs[],
                     rknn_output_extend* extend) {
  return with<Session>(__func__, context, [&](Session& session) {
    check_list(outputs, count, session.shapes().outputs.size(), "output(s)");
    std::set<uint32_t> indices;  // some programs never set them
    for (uint32_t i = 0; i < count; ++i) indices.insert(outputs[i].index);
    for (uint32_t i = 0; i < count; ++i) {
      session.get_output(outputs[i], indices.size() == count ? outputs[i].index : i);
    }
    if (extend) extend->frame_id = session.shown_frame();
  });
}

int rknn_outputs_release(rknn_context context, uint32_t count, rknn_output outputs[]) {
  return with<Session>(__func__, context, [&](Session& session) {
    check_list(outputs, count, session.shapes().outputs.size(), "output(s)");
    for (uint32_t i = 0; i < count; ++i) session.release_output(outputs[i]);
  });
}

int rknn_set_io_mem(rknn_context context, rknn_tensor_mem* memory, rknn_tensor_attr* attr) {
  return with<Session>(__func__, context, [&](Session& session) {
    session.bind(Region(memory), *present(attr, "the attributes"));
  });
}

int rknn_set_weight_mem(rknn_context context, rknn_tensor_mem* memory) {
  return with<Session>(__func__, context,
                       [&](Session& session) { session.set_weight_memory(Region(memory)); });
}

int rknn_set_internal_mem(rknn_context context, rknn_tensor_mem* memory) {
  return with<Session>(__func__, context,
                       [&](Session& session) { session.set_internal_memory(Region(memory)); });
}

int rknn_register_custom_ops(rknn_context context, rknn_custom_op* operators, uint32_t count) {
  const char* const function = __func__;
  return with<Session>(function, context, [&](Session& session) {
    present(operators, "the array");
    for (uint32_t i = 0; i < count; ++i) {
      if (session.custom.add(operators[i])) continue;
      say(function, "the model has no custom layer of the type '" + text_of(operators[i].op_type) +
                        "', so it won't be called. A built-in operator is not replaced here");
    }
  });
}
