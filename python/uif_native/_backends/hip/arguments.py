"""The kernels' arguments, as csrc/kernels/hip/arguments.h declares and explains them."""

from ctypes import Structure, c_float, c_int32, c_int64, c_uint32, c_void_p

GROUP_SIZE = 256
TYPES = ("float32", "float16", "bfloat16", "int32", "int8", "uint8")


class Problem(Structure):
    _fields_ = (
        ("first_group", c_uint32),
        ("rows", c_uint32),
        ("columns", c_uint32),
        ("depth", c_uint32),
        ("inner_batch", c_uint32),
        ("extent", c_uint32 * 3),
    )


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("batch_stride", c_int64 * 2),
        ("row_stride", c_int64 * 4),
        ("column_stride", c_int64),
        ("type", c_int32),
    )


class Window(Structure):
    _fields_ = (
        ("input", c_int32 * 3),
        ("kernel", c_int32 * 3),
        ("stride", c_int32 * 3),
        ("dilation", c_int32 * 3),
        ("padding", c_int32 * 3),
        ("channels", c_uint32),
    )


class Epilogue(Structure):
    _fields_ = (
        ("bias", c_void_p),
        ("scale", c_void_p),
        ("weight_zero_points", c_void_p),
        ("bias_type", c_int32),
        ("column_step", c_uint32),
        ("batch_step", c_uint32),
        ("input_zero_point", c_int32),
        ("weight_zero_point", c_int32),
        ("output_zero_point", c_int32),
        ("alpha", c_float),
        ("beta", c_float),
        ("output_scale", c_float),
        ("activation", c_int32),
        ("parameter", c_float * 2),
        ("bounds", c_int32 * 2),
    )


class Conversion(Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_float))
