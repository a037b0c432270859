"""A large int8 product on one thread, beside the peak: python -m benchmarks.matmul"""

import os
import statistics
import time

import numpy as np

from benchmarks.peak import peak_macs_per_second
from knapper.compat import Matmul

M, K, N = 256, 4096, 4096


def main() -> None:
    os.environ["KNAPPER_THREADS"] = "1"
    generator, product = np.random.default_rng(0), Matmul(M, K, N)
    a, b = (generator.integers(-128, 128, shape, np.int8) for shape in ((M, K), (K, N)))
    shares, times = [], []
    for _ in range(41):  # the first also packs B
        start = time.perf_counter()
        product.run(a, b)
        times.append(time.perf_counter() - start)
        shares.append(M * K * N / times[-1] / peak_macs_per_second())
    print(f"First run {times[0] * 1e3:.0f} ms, then {statistics.median(times) * 1e3:.1f} ms")
    print(
        f"{statistics.median(shares):.0%} of the peak of {peak_macs_per_second() / 1e9:.0f} GMAC/s"
    )


if __name__ == "__main__":
    main()
