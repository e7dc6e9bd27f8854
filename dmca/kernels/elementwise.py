"""Entry-wise loops on flat arrays: log scaling, the multiplicative update and thresholding."""

import numpy as np

from dmca.kernels.jit import compile_kernel

# The fraction that remains of a weight below the background, so that no node loses its edges.
_MIN_WEIGHT_FRACTION = np.float32(0.01)
_ONE, _LOG2_E = np.float32(1), np.float32(1 / np.log(2))
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
_ARTANH_COEFFICIENTS = tuple(np.float32(2 / power) for power in (7, 5, 3, 1))
_SCAN_LENGTH = 128


@compile_kernel
def apply_log_scaling(values: np.ndarray, scale: float, background: float, out: np.ndarray) -> None:
    """Set out = log2(1 + x), where x = max(values − background, 0.01 values) · scale. NaN stays.

    The C library's logarithm would prevent vectorization. With 1 + x = 2^e m and m close to 1,
    log m = 2 artanh((m − 1) / (m + 1)), whose series reaches float32 precision in four terms.
    """
    offset = np.float32(background * scale)
    for entry in range(len(values)):
        x = np.float32(values[entry] * scale)
        x = max(x - offset, _MIN_WEIGHT_FRACTION * x)
        bits = np.float32(_ONE + x).view(np.int32)
        exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
        mantissa = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
        fraction = mantissa - _ONE if exponent else x  # 1 + x has lost the digits of a small x
        ratio = fraction / (fraction + np.float32(2))
        series = np.float32(0)
        for coefficient in _ARTANH_COEFFICIENTS:
            series = series * ratio * ratio + coefficient
        out[entry] = x if np.isnan(x) else np.float32(exponent) + _LOG2_E * ratio * series


@compile_kernel
def apply_multiplicative_update(
    old: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, min_value: float
) -> float:
    """Overwrite `denominator` with new = old · sqrt(numerator / denominator); return ‖new − old‖².

    The arrays have one dtype. The result is 0 where `old` or `numerator` is 0, and is otherwise
    clipped to [`min_value`, 1]. Eq. 5 exceeds 1 only if its denominator has underflowed.
    """
    zero, one, lower_bound = old.dtype.type(0), old.dtype.type(1), old.dtype.type(min_value)
    squared_change = 0.0
    for entry in range(len(old)):
        new = old[entry] * np.sqrt(numerator[entry] / denominator[entry])
        new = new if new < one else one
        new = new if new > lower_bound else lower_bound
        new = new if (old[entry] > zero) & (numerator[entry] > zero) else zero
        denominator[entry] = new
        squared_change += (new - old[entry]) ** 2
    return squared_change


@compile_kernel
def find_values_above_threshold(values: np.ndarray, threshold: np.float32, out: np.ndarray) -> int:
    """Write the indices where |values| > `threshold` to `out`, and return their count."""
    count = 0
    for start in range(0, len(values), _SCAN_LENGTH):
        segment, has_match = values[start : start + _SCAN_LENGTH], False
        for index in range(len(segment)):  # has no branch, so it vectorizes
            has_match |= abs(segment[index]) > threshold
        if has_match:
            for index in range(len(segment)):
                if abs(segment[index]) > threshold:
                    out[count] = start + index
                    count += 1
    return count
