"""The part of TFLite's flatbuffer schema that Knapper uses, as data for reading and for writing."""

import re
from dataclasses import dataclass

IDENTIFIER = b"TFL3"
VERSION = 3

# In these lists, a name's position is its code.
OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
""".split()
TENSOR_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16
""".split()
ENUMS = {
    "Padding": ["SAME", "VALID"],
    "Activation": ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"],
    "Mirror": ["REFLECT", "SYMMETRIC"],
    "Storage": ["DENSE", "SPARSE"],
}

# A field's position is its slot, and "-" holds that of one that isn't used. A scalar's type is
# NumPy's name for it, and an enum is a byte. A union takes two slots: its member's code, then it.
_TABLES = {
    "Model": """uint32 version, OperatorCode[] operator_codes, SubGraph[] subgraphs,
        string description, Buffer[] buffers, -, -, Signature[] signatures""",
    "OperatorCode": "int8 short_code, string custom_code, int32 version = 1, int32 code",
    "SubGraph": """Tensor[] tensors, int32[] inputs, int32[] outputs, Operator[] operators,
        string name""",
    "Buffer": "uint8[] data, uint64 offset, uint64 size",
    "Signature": "Alias[] inputs, Alias[] outputs, string key, -, uint32 subgraph",
    "Alias": "string name, uint32 tensor",
    "Tensor": """int32[] shape, int8 type, uint32 buffer, string name, Quantization quantization,
        bool is_variable, Sparsity sparsity, int32[] shape_signature, -, -,
        uint32 external_buffer""",
    "Quantization": "-, -, float32[] scale, int64[] zero_point, uint8 details_kind, -, int32 axis",
    "Sparsity": "int32[] order, int32[] block_map, Level[] levels",
    "Level": "Storage storage, int32 size, Indices segments, Indices indices",
    "Int32Vector": "int32[] values",
    "Uint16Vector": "uint16[] values",
    "Uint8Vector": "uint8[] values",
    "Operator": """uint32 code_index, int32[] inputs, int32[] outputs, Options options,
        uint8[] custom_options, -, -, -, uint64 custom_offset, uint64 custom_size,
        LaterOptions later_options""",
    # Operators' options
    "Conv2D": """Padding padding, int32 stride_w, int32 stride_h, Activation activation,
        int32 dilation_w = 1, int32 dilation_h = 1""",
    "DepthwiseConv2D": """Padding padding, int32 stride_w, int32 stride_h, int32 depth_multiplier,
        Activation activation, int32 dilation_w = 1, int32 dilation_h = 1""",
    "Conv3D": """Padding padding, int32 stride_d, int32 stride_w, int32 stride_h,
        Activation activation, int32 dilation_d = 1, int32 dilation_w = 1, int32 dilation_h = 1""",
    "TransposeConv": "Padding padding, int32 stride_w, int32 stride_h, Activation activation",
    "Pool2D": """Padding padding, int32 stride_w, int32 stride_h, int32 filter_w, int32 filter_h,
        Activation activation""",
    "FullyConnected": "Activation activation, int8 weights_format, bool keep_dims",
    "BatchMatMul": "bool adjoint_x, bool adjoint_y",
    "SequenceLstm": """Activation activation, float32 cell_clip, float32 projection_clip,
        bool time_major, -, bool diagonal""",
    "Activated": "Activation activation",
    "Softmax": "float32 beta",
    "LeakyRelu": "float32 alpha",
    "Gelu": "bool approximate",
    "ResponseNorm": "int32 radius, float32 bias, float32 alpha, float32 beta",
    "FakeQuant": "float32 min, float32 max, int32 bits, bool narrow_range",
    "Reducer": "bool keep_dims",
    "Cumsum": "bool exclusive, bool reverse",
    "Concatenation": "int32 axis, Activation activation",
    "Pack": "int32 count, int32 axis",
    "Reshape": "int32[] new_shape",
    "Squeeze": "int32[] axes",
    "Gather": "int32 axis, int32 batch_dims",
    "OneHot": "int32 axis",
    "Blocks": "int32 block_size",
    "MirrorPad": "Mirror mode",
    "StridedSlice": """int32 begin_mask, int32 end_mask, int32 ellipsis_mask, int32 new_axis_mask,
        int32 shrink_mask, bool offset""",
    "ResizeBilinear": "-, -, bool align_corners, bool half_pixel_centers",
    "ResizeNearest": "bool align_corners, bool half_pixel_centers",
    "Composite": "string name, int32 subgraph",
}

# By operator: the code of its options in their union, and their table.
OPTIONS = {
    "CONV_2D": (1, "Conv2D"),
    "DEPTHWISE_CONV_2D": (2, "DepthwiseConv2D"),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), (5, "Pool2D")),
    "FULLY_CONNECTED": (8, "FullyConnected"),
    "SOFTMAX": (9, "Softmax"),
    "CONCATENATION": (10, "Concatenation"),
    "ADD": (11, "Activated"),
    "L2_NORMALIZATION": (12, "Activated"),
    "LOCAL_RESPONSE_NORMALIZATION": (13, "ResponseNorm"),
    "RESIZE_BILINEAR": (15, "ResizeBilinear"),
    "RESHAPE": (17, "Reshape"),
    "SPACE_TO_DEPTH": (19, "Blocks"),
    "MUL": (21, "Activated"),
    "GATHER": (23, "Gather"),
    **dict.fromkeys(
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL".split(), (27, "Reducer")
    ),
    "SUB": (28, "Activated"),
    "DIV": (29, "Activated"),
    "SQUEEZE": (30, "Squeeze"),
    "STRIDED_SLICE": (32, "StridedSlice"),
    "TRANSPOSE_CONV": (49, "TransposeConv"),
    "FAKE_QUANT": (58, "FakeQuant"),
    "PACK": (59, "Pack"),
    "ONE_HOT": (61, "OneHot"),
    "UNPACK": (64, "Pack"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, "SequenceLstm"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "ResizeNearest"),
    "LEAKY_RELU": (75, "LeakyRelu"),
    "MIRROR_PAD": (77, "MirrorPad"),
    "DEPTH_TO_SPACE": (94, "Blocks"),
    "BATCH_MATMUL": (101, "BatchMatMul"),
    "CUMSUM": (102, "Cumsum"),
    "CONV_3D": (106, "Conv3D"),
    "GELU": (116, "Gelu"),
}
UNIONS = {
    "Options": dict(OPTIONS.values()),
    "LaterOptions": {21: "Composite"},
    "Indices": {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"},
}


@dataclass(frozen=True)
class Field:
    name: str
    slot: int  # of a union's member; its code is in the one before
    kind: str  # "string", or the name of a scalar type, an enum, a table or a union
    is_vector: bool
    default: int


def _fields(declarations: str) -> list[Field]:
    fields, slot = [], 0
    for declaration in declarations.split(","):
        if match := re.fullmatch(r"(\w+)(\[\])? (\w+)(?: = (\d+))?", declaration.strip()):
            kind, vector, name, default = match.groups()
            slot += kind in UNIONS
            fields.append(Field(name, slot, kind, bool(vector), int(default or 0)))
        slot += 1
    return fields


TABLES = {name: _fields(declarations) for name, declarations in _TABLES.items()}
