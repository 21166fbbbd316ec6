"""The kernels' arguments, as the files in kernels/ declare and explain them."""

from ctypes import Structure, c_float, c_int32, c_int64, c_uint32

TYPES = ("float32", "float16", "bfloat16", "int32", "int8", "uint8", "int64", "bool")
ARRAY_TYPES = TYPES[:6]  # The others occur only inside a model.
WALK_AXES = 6


class Activation(Structure):
    _fields_ = (("kind", c_int32), ("first", c_float), ("second", c_float))


class Problem(Structure):
    _fields_ = (
        ("first_group", c_uint32),
        ("rows", c_uint32),
        ("columns", c_uint32),
        ("depth", c_uint32),
        ("inner_batch", c_uint32),
        ("extent", c_uint32 * 3),
    )


class Strides(Structure):
    _fields_ = (
        ("batch_stride", c_int64 * 2),
        ("row_stride", c_int64 * 4),
        ("column_stride", c_int64),
        ("type", c_int32),
    )


class Window(Structure):
    _fields_ = (
        ("input", c_int32 * 3),
        ("taps", c_int32 * 3),
        ("stride", c_int32 * 3),
        ("dilation", c_int32 * 3),
        ("padding", c_int32 * 3),
        ("channels", c_uint32),
    )

    @classmethod
    def pointwise(cls, rows: int, depth: int) -> "Window":
        """The one that makes a convolution a matrix product."""
        return cls((1, 1, rows), (1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0), depth)


class Finish(Structure):
    _fields_ = (
        ("bias_type", c_int32),
        ("column_step", c_uint32),
        ("batch_step", c_uint32),
        ("input_zero_point", c_int32),
        ("weight_zero_point", c_int32),
        ("output_zero_point", c_int32),
        ("alpha", c_float),
        ("beta", c_float),
        ("output_scale", c_float),
        ("activation", Activation),
        ("bounds", c_int32 * 2),
    )


class Walk(Structure):
    _fields_ = (
        ("first_group", c_uint32),
        ("count", c_uint32),
        ("rank", c_uint32),
        ("spare", c_uint32),
        ("sizes", c_uint32 * WALK_AXES),
        ("strides", c_int64 * 4 * WALK_AXES),
        ("types", c_int32 * 4),
    )


class Formula(Structure):
    _fields_ = (
        ("function", c_int32),
        ("operands", c_int32),
        ("is_whole", c_int32),
        ("activation", Activation),
        ("scale", c_float * 3),
        ("zero_point", c_float * 3),
    )


class Picks(Structure):
    _fields_ = (
        ("count", c_int64),
        ("index_stride", c_int64),
        ("sizes", c_int64 * 4),
        ("strides", c_int64 * 4),
    )


class Pooling(Structure):
    _fields_ = (("is_average", c_int32), ("counted_end", c_int32 * 3))


class Rows(Structure):
    _fields_ = (
        ("strides", c_int64 * 4),
        ("length", c_uint32),
        ("team", c_uint32),
        ("is_across", c_uint32),
        ("pass_count", c_uint32),
        ("passes", c_uint32 * 3),
        ("ending", c_int32),
        ("epsilon", c_float),
    )
