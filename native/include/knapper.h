/* Knapper's C API: load a .knap file and run it, on tensors or on a camera's frames.
 *
 * A function that returns knapper_status leaves the reason for a failure in knapper_last_error().
 * One thread uses a model at a time. Different models may run at once.
 */
#ifndef KNAPPER_H
#define KNAPPER_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(KNAPPER_BUILDING)
#define KNAPPER_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define KNAPPER_API __attribute__((visibility("default")))
#else
#define KNAPPER_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct knapper_model knapper_model;
typedef struct knapper_pool knapper_pool;

typedef enum knapper_status {
  KNAPPER_OK = 0,
  KNAPPER_ERROR_ARGUMENT = -1, /* a null pointer, a wrong index, size or option, a missing step */
  KNAPPER_ERROR_FILE = -2,     /* the file can't be read */
  KNAPPER_ERROR_MODEL = -3,    /* not a .knap file, damaged, or from a newer Knapper */
  KNAPPER_ERROR_MEMORY = -4,
  KNAPPER_ERROR_INTERNAL = -5,
  KNAPPER_ERROR_DEVICE = -6, /* no compiled segments, a library is missing, or the NPU failed */
  KNAPPER_ERROR_HOST = -7    /* a host layer failed, such as on an index out of range */
} knapper_status;

/* Element types. */
enum {
  KNAPPER_FLOAT32 = 0,
  KNAPPER_FLOAT16 = 1,
  KNAPPER_INT8 = 2,
  KNAPPER_UINT8 = 3,
  KNAPPER_INT16 = 4,
  KNAPPER_UINT16 = 5,
  KNAPPER_INT32 = 6,
  KNAPPER_UINT32 = 7,
  KNAPPER_INT64 = 8,
  KNAPPER_UINT64 = 9,
  KNAPPER_FLOAT64 = 10,
  KNAPPER_BOOL = 11 /* a byte, 0 or 1 */
};

/* Flags of knapper_set_input. */
enum {
  KNAPPER_CHANNELS_LAST = 1, /* the data has its channel axis moved to the end, as pictures do */
  KNAPPER_NORMALIZED = 2     /* mean and std are already applied */
};

/* Where a model runs. */
enum {
  KNAPPER_DEVICE_CPU = 0, /* simulated */
  KNAPPER_DEVICE_NPU = 1, /* compiled segments through Rockchip's runtime, the rest on the CPU */
  /* The same, with tensors in the NPU's own memory and layouts. The RV1103 and RV1106 always are.
   */
  KNAPPER_DEVICE_NPU_ZERO_COPY = 2
};

/* Start from KNAPPER_OPTIONS_INIT: later versions add fields at the end. */
typedef struct knapper_options {
  uint32_t struct_size;
  int32_t threads; /* 0: KNAPPER_THREADS, or else one per core, up to 8 */
  const char* isa; /* a value of KNAPPER_ISA; NULL: that variable's, or else the fastest */
  int32_t device;
  uint32_t cores; /* bit n is NPU core n: 1, 2, 4, 3 or 7; 0: any idle core */
} knapper_options;

#define KNAPPER_OPTIONS_INIT {sizeof(knapper_options), 0, NULL, KNAPPER_DEVICE_CPU, 0}

/* Owned by the model. Later versions add fields at the end. */
typedef struct knapper_tensor_info {
  const char* name;
  const int64_t* shape; /* as in the source model */
  int32_t rank;
  int32_t type; /* how the model stores it */
  float scale;  /* real value = (stored - zero_point) * scale */
  int32_t zero_point;
  int32_t channel_axis; /* the axis of mean, std and colours; -1 if there is none */
  int32_t bgr;          /* 1 if the model expects blue first */
  int32_t quantized;    /* 1 if its integers stand for real values; 0 if they are what they are */
} knapper_tensor_info;

/* A frame's formats. NV12 and NV21 are BT.601 with the limited range, and have even sides. */
enum { KNAPPER_RGB = 0, KNAPPER_BGR = 1, KNAPPER_GREY = 2, KNAPPER_NV12 = 3, KNAPPER_NV21 = 4 };

/* Start from KNAPPER_FRAME_INIT. */
typedef struct knapper_frame {
  uint32_t struct_size;
  int32_t format;
  int32_t width, height;
  const void* data;
  size_t size;            /* of the buffer, in bytes */
  int32_t stride;         /* bytes from one row to the next; 0 if there is no padding */
  uint32_t chroma_offset; /* where NV12's or NV21's second plane starts; 0: at stride * height */
  /* NULL, or x and y of a rectangle's four corners, such as another model's result has. The model
   * is then shown that part, upright, and its results are in that part's coordinates. */
  const float* corners;
} knapper_frame;

#define KNAPPER_FRAME_INIT {sizeof(knapper_frame), KNAPPER_RGB, 0, 0, NULL, 0, 0, 0, NULL}

typedef struct knapper_region {
  int32_t left, top, width, height;
} knapper_region;

/* In the frame's pixels. What a task doesn't give is NULL. Later versions add fields at the end. */
typedef struct knapper_result {
  int32_t class_id;
  float score;
  const char* label;      /* UTF-8 */
  const float* box;       /* left, top, right, bottom */
  const float* corners;   /* x and y of four, for a rotated box or a line of text */
  const float* keypoints; /* x, y and score of each */
  int32_t keypoint_count;
  const uint8_t* mask; /* 0 or 1 for each pixel of mask_region, row by row; 0 outside it */
  knapper_region mask_region;
  const char* text; /* UTF-8 */
  const float* embedding;
  int32_t embedding_size;
  const uint8_t* picture; /* RGB or grey, at the model's resolution */
  int32_t picture_width, picture_height, picture_channels;
} knapper_result;

/* `path` is UTF-8 on Windows. `options` may be NULL. A precompiled file that is read-only stays
 * mapped: it may be deleted or renamed over, but not overwritten. */
KNAPPER_API knapper_status knapper_load(const char* path, const knapper_options* options,
                                        knapper_model** model);
/* The bytes are not needed once the call returns. */
KNAPPER_API knapper_status knapper_load_memory(const void* data, size_t size,
                                               const knapper_options* options,
                                               knapper_model** model);
KNAPPER_API void knapper_free(knapper_model* model);

KNAPPER_API int32_t knapper_input_count(const knapper_model* model);
KNAPPER_API int32_t knapper_output_count(const knapper_model* model);
/* NULL if there is no such index. */
KNAPPER_API const knapper_tensor_info* knapper_input(const knapper_model* model, int32_t index);
/* If the data decides an output's shape, it has -1 for the unknown sizes until a run succeeds.
 * Call this again after each run or collect, to bring `shape` and `rank` up to date. */
KNAPPER_API const knapper_tensor_info* knapper_output(const knapper_model* model, int32_t index);

/* A model that was converted for several sets of input shapes starts with set 0. Every other call
 * is about the selected set, and each set keeps its own inputs and outputs. */
KNAPPER_API int32_t knapper_shape_set_count(const knapper_model* model);
/* As knapper_input, for any set. */
KNAPPER_API const knapper_tensor_info* knapper_shape_set_input(const knapper_model* model,
                                                               int32_t set, int32_t index);
/* The first selection of a set takes as long as loading a model. */
KNAPPER_API knapper_status knapper_select_shape_set(knapper_model* model, int32_t set);

/* Copies `size` bytes of raw values, such as pixels, of any element type. The model applies its
 * mean and std and quantizes them. An input of whole numbers refuses values that its type can't
 * hold. An input keeps its value until it is set again. `data` may be NULL if `size` is 0.
 * If the source's input was quantized, and no mean or std was given, floats are real values and
 * integers are its codes. For int8 codes, unsigned integers are 128 higher, as pixels are. */
KNAPPER_API knapper_status knapper_set_input(knapper_model* model, int32_t index, const void* data,
                                             size_t size, int32_t type, uint32_t flags);
KNAPPER_API knapper_status knapper_run(knapper_model* model);
/* Fills `size` bytes in the source model's layout: real values for KNAPPER_FLOAT32, or the stored
 * values for the output's own type. `data` may be NULL if `size` is 0. */
KNAPPER_API knapper_status knapper_get_output(knapper_model* model, int32_t index, void* data,
                                              size_t size, int32_t type);

/* A model that was converted with --state feeds some outputs to inputs of the next run. Such an
 * input starts as zeros and need not be set. If it is set, the next run goes on from that value.
 * This gives the output that feeds an input, or -1 if none does. */
KNAPPER_API int32_t knapper_state_source(const knapper_model* model, int32_t input);
/* Starts a new sequence: all state is zeros again. */
KNAPPER_API knapper_status knapper_reset_state(knapper_model* model);

/* The name of the model's recipe, or NULL if it has none. */
KNAPPER_API const char* knapper_recipe(knapper_model* model);
/* The least score of a result, and the overlap beyond which a box suppresses a weaker one, each
 * from 0 to 1. A negative one stands for the recipe's own. */
KNAPPER_API knapper_status knapper_set_thresholds(knapper_model* model, float confidence,
                                                  float iou);
/* knapper_set_frame, knapper_run and knapper_decode. */
KNAPPER_API knapper_status knapper_predict(knapper_model* model, const knapper_frame* frame);
/* Of the last predict, decode or collected frame: best first, or in reading order. They belong to
 * the model, and last until the next such call. NULL if there is no such index. */
KNAPPER_API int32_t knapper_result_count(const knapper_model* model);
KNAPPER_API const knapper_result* knapper_result_at(const knapper_model* model, int32_t index);

/* Converts and resizes a frame into the model's input, as the model says, and fills side inputs. */
KNAPPER_API knapper_status knapper_set_frame(knapper_model* model, const knapper_frame* frame);
/* Turns the last run's outputs into results, for a frame of this size. */
KNAPPER_API knapper_status knapper_decode(knapper_model* model, int32_t width, int32_t height);

/* For a program that resizes frames itself, as with the RGA: which part of a frame of this size
 * goes to which part of the input, and the grey around it. Any of the three may be NULL. */
KNAPPER_API knapper_status knapper_place(knapper_model* model, int32_t width, int32_t height,
                                         knapper_region* source, knapper_region* target,
                                         int32_t* grey);
/* The bytes from one row to the next in a buffer for knapper_bind_input. 0 if it takes none. */
KNAPPER_API int32_t knapper_input_stride(knapper_model* model, int32_t index);
/* From now on, each run reads this input from the caller's buffer: uint8 pixels at the model's size
 * and in its colour order, channels last. `mapping` is where the dma-buf `fd` is mapped, and the
 * pixels start `offset` bytes into its `size`. With zero copy the NPU reads it itself; otherwise it
 * is copied, and `fd` may be -1. Setting the input in any other way ends this. */
KNAPPER_API knapper_status knapper_bind_input(knapper_model* model, int32_t index, int32_t fd,
                                              void* mapping, size_t size, size_t offset);

/* Models of one process that have a priority above 0 take turns on the NPU, or on the simulator's
 * stand-in for it. A run gives way to a higher priority at the model's cuts. The default is 0. */
KNAPPER_API knapper_status knapper_set_priority(knapper_model* model, int32_t priority);

/* A pool runs several samples at once: one on each of the model's NPU cores (all of the chip's, if
 * it names none), or on each of the simulator's threads. Using it counts as using the model.
 * It serves the set of shapes that is selected when it is created, and only while that is.
 * A model with state can't have one. */
KNAPPER_API knapper_status knapper_pool_create(knapper_model* model, knapper_pool** pool);
/* Ends the runs that have started at their next layer, and drops all that are not collected. */
KNAPPER_API void knapper_pool_free(knapper_pool* pool);
/* How many runs may be submitted and not yet collected. */
KNAPPER_API int32_t knapper_pool_capacity(const knapper_pool* pool);
/* Queues a run on a copy of the model's inputs as they are now. It doesn't wait. */
KNAPPER_API knapper_status knapper_pool_submit(knapper_pool* pool);
/* Queues knapper_predict on a copy of the frame, with the present thresholds. It doesn't wait. */
KNAPPER_API knapper_status knapper_pool_submit_frame(knapper_pool* pool,
                                                     const knapper_frame* frame);
/* Waits for the oldest run and returns its status. Its results become the model's outputs, for
 * knapper_output and knapper_get_output, or for a frame the model's results. A failed run doesn't
 * affect the others. */
KNAPPER_API knapper_status knapper_pool_collect(knapper_pool* pool);

/* The reason for this thread's last failure. */
KNAPPER_API const char* knapper_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
