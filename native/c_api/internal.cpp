// For Knapper's own Python package, and so not in the header.
#include <string_view>

#include "c_api/handles.h"
#include "runtime/compression.h"
#include "runtime/matrix/product.h"

using namespace knapper;

struct knapper_product : Product {
  using Product::Product;
  ThreadPool pool{choose_threads(0)};
};

extern "C" {

KNAPPER_API int64_t knapper_internal_layer_count(const knapper_model* model) {
  return model->context()->program().layers.size();
}

KNAPPER_API knapper_status knapper_internal_time_layers(knapper_model* model, double* seconds) {
  return guarded([&] { model->context()->run(seconds); });
}

KNAPPER_API knapper_status knapper_internal_run_layers(knapper_model* model, int64_t first,
                                                       int64_t end, void (*after)(int64_t layer)) {
  return guarded([&] { model->context()->run_layers(first, end, after); });
}

// These two are called while another thread is inside a run, to end it.
KNAPPER_API void knapper_internal_halt(knapper_model* model, int32_t wanted) {
  guarded([&] { model->halt(wanted); });
}

KNAPPER_API void knapper_internal_halt_pool(knapper_pool* pool) {
  guarded([&] { pool->halt(); });
}

// Whether a host layer has a Loop, whose time no shape bounds.
KNAPPER_API int32_t knapper_internal_has_loop(const knapper_model* model) {
  constexpr std::string_view kOpType = "\x22\x04Loop";  // as ONNX stores it
  for (const auto& layer : model->context()->program().host_layers) {
    if (!layer) continue;
    const std::string_view onnx(reinterpret_cast<const char*>(layer->onnx.data), layer->onnx.size);
    if (onnx.find(kOpType) != onnx.npos) return 1;
  }
  return 0;
}

KNAPPER_API void* knapper_internal_arena(knapper_model* model) { return model->context()->arena(); }

KNAPPER_API knapper_status knapper_internal_load_descriptor(int32_t descriptor,
                                                            const knapper_options* options,
                                                            knapper_model** model) {
  return guarded([&] {
    *model = new knapper_model(std::make_shared<MappedFile>(descriptor), complete(options));
  });
}

// `result` has room for the values, and `result_size` is 0 if they get no smaller.
KNAPPER_API knapper_status knapper_internal_compress(const Byte* values, int64_t count,
                                                     int64_t item_size, const int64_t* zero_points,
                                                     int64_t rows, Byte* result,
                                                     int64_t* result_size) {
  return guarded([&] {
    const auto compressed = compress(values, {count, item_size, {zero_points, zero_points + rows}});
    *result_size = int64_t(compressed.size()) < count * item_size ? compressed.size() : 0;
    std::memcpy(result, compressed.data(), *result_size);
  });
}

KNAPPER_API knapper_status knapper_internal_decompress(Byte* values, int64_t count,
                                                       int64_t item_size,
                                                       const int64_t* zero_points, int64_t rows,
                                                       const Byte* compressed, int64_t size) {
  return guarded([&] {
    const auto found =
        decompress({compressed, size}, {count, item_size, {zero_points, zero_points + rows}});
    std::memcpy(values, found.data(), found.size());
  });
}

// Calls `receive` with the fields of a `packed` record, for each set of shapes in turn.
KNAPPER_API knapper_status knapper_internal_pack(
    const Byte* file, int64_t size,
    void (*receive)(const char* isa, int64_t version, const int64_t* layers, const int64_t* sizes,
                    int64_t count, const Byte* data, int64_t size)) {
  return guarded([&] {
    const Kernels& kernels = choose_kernels(nullptr);
    for (const auto& records : read_sets({file, size})) {
      PackedWeights packed({}, kernels, {});
      const Program program(records, kernels, false, packed);
      Dims layers, sizes;
      for (const PackedWeights::Piece& piece : packed.handed_out()) {
        layers.push_back(piece.layer);
        sizes.push_back(piece.bytes.size);
      }
      const std::vector<Byte> data = packed.joined();
      receive(kernels.name, kPackingVersion, layers.data(), sizes.data(), sizes.size(), data.data(),
              data.size());
    }
  });
}

// Fills in the axes of A, B and C.
KNAPPER_API knapper_status knapper_internal_product_create(const ProductRequest* request,
                                                           const char* chip, int64_t (*matrices)[5],
                                                           knapper_product** product) {
  return guarded([&] {
    const ProductForm form(*request, chip_named(chip));
    for (const Matrix& matrix : {form.a, form.b, form.c}) {
      const Dims dims = matrix.dims();
      std::copy(dims.begin(), dims.end(), *matrices++);
    }
    *product = new knapper_product(form, choose_kernels(nullptr));
  });
}

KNAPPER_API void knapper_internal_product_free(knapper_product* product) { delete product; }

KNAPPER_API knapper_status knapper_internal_product_qparams(knapper_product* product,
                                                            int32_t matrix, const float* scales,
                                                            int64_t scale_count,
                                                            const int32_t* zeros,
                                                            int64_t zero_count) {
  return guarded([&] {
    product->set_qparams(char(matrix),
                         {{scales, scales + scale_count}, {zeros, zeros + zero_count}});
  });
}

KNAPPER_API knapper_status knapper_internal_product_native(knapper_product* product,
                                                           const Byte* normal, Byte* native) {
  return guarded([&] { product->form.make_native(normal, native); });
}

KNAPPER_API knapper_status knapper_internal_product_run(knapper_product* product, const Byte* a,
                                                        const Byte* b, Byte* c) {
  return guarded([&] { product->run(a, b, c, product->pool); });
}

KNAPPER_API void knapper_internal_prefer_onnxruntime(const char* path) {
  ort::prefer_library(path);
}

KNAPPER_API void knapper_internal_set_custom(knapper_model* model, CustomCallback callback) {
  model->set_custom(callback);
}

// What the callback returned, if that is why this thread's last call failed.
KNAPPER_API int64_t knapper_internal_custom_failure(void) { return last_custom_failure; }

KNAPPER_API void knapper_internal_assume_avx_vnni(void) { assume_avx_vnni(); }

KNAPPER_API const char* knapper_internal_isa(const knapper_model* model) {
  return model->context()->program().kernels.name;
}

}  // extern "C"
