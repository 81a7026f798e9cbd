// Finds and reports bad inputs on the device, so that the host need not wait for a run. See faults.py.

// One thread for each 16 bytes. A float's magnitude grows with its bits, and NaN lies above infinity.
template <typename Bits>
static __device__ void scan(const Bits* begin, const Bits* end, Bits limit, int* status) {
  constexpr int width = 16 / sizeof(Bits);
  struct alignas(16) Vector {
    Bits lane[width];
  };
  const Bits magnitude = Bits(~Bits(0)) >> 1;
  const long long first = ((long long)blockIdx.x * 256 + threadIdx.x) * width, count = end - begin;
  bool found = false;
  if (first + width <= count) {
    const Vector vector = *reinterpret_cast<const Vector*>(begin + first);
    for (int lane = 0; lane < width; ++lane) found |= (vector.lane[lane] & magnitude) >= limit;
  } else {
    for (long long place = first; place < count; ++place) found |= (begin[place] & magnitude) >= limit;
  }
  if (found) *status = -1;
}

// The wide types stop at 2^100, which leaves room for the sums that follow.
extern "C" __global__ void scan_float32(const unsigned* begin, const unsigned* end, int* status) {
  scan<unsigned>(begin, end, 0x71800000u, status);
}

extern "C" __global__ void scan_bfloat16(const unsigned short* begin, const unsigned short* end, int* status) {
  scan<unsigned short>(begin, end, 0x7180u, status);
}

extern "C" __global__ void scan_float16(const unsigned short* begin, const unsigned short* end, int* status) {
  scan<unsigned short>(begin, end, 0x7c00u, status);
}

// From 65520 on, a number becomes infinite in float16.
extern "C" __global__ void scan_float32_for_float16(const unsigned* begin, const unsigned* end, int* status) {
  scan<unsigned>(begin, end, 0x477ff000u, status);
}

// The rest run as one block of 256 threads. All-ones bytes are NaN in every float type.
static __device__ bool fill_if_set(const int* status, const int* last, unsigned char* begin, unsigned char* end) {
  __shared__ int set;
  if (threadIdx.x == 0) set = 0;
  __syncthreads();
  for (long long step = threadIdx.x; step < last - status; step += 256)
    if (status[step]) atomicOr(&set, 1);
  __syncthreads();
  if (!set) return false;
  for (long long place = threadIdx.x; place < end - begin; place += 256) begin[place] = 0xff;
  return true;
}

extern "C" __global__ void fill(const int* status, const int* last, unsigned char* begin, unsigned char* end) {
  fill_if_set(status, last, begin, end);
}

// The report holds the first step at fault in its high half, and that step's status in its low half.
extern "C" __global__ void fill_and_report(int* status, int* last, unsigned char* begin, unsigned char* end,
                                           volatile long long* report) {
  if (!fill_if_set(status, last, begin, end) || threadIdx.x) return;
  long long found = 0;
  for (long long step = last - status - 1; step >= 0; --step) {
    if (status[step]) found = step << 32 | (unsigned)status[step];
    status[step] = 0;
  }
  *report = found;
}
