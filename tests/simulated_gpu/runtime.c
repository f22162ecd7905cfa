// A CUDA runtime whose GPUs are host memory. It is preloaded in front of the real one, so PyTorch's
// own allocator, streams, generators and graphs run on top of it. A launch does nothing here:
// kernels.py computes the values. The rules of stream capture follow CUDA's programming guide.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver_types.h"

// runtime.py writes the hardware and reads the counters.
int simulated_gpus, simulated_capability, simulated_driver, simulated_busy_gpu;
long simulated_contexts, simulated_launches, simulated_captured_launches;
long simulated_replays, simulated_waits;

// As in CUDA, a new thread starts on device 0 and in the strictest capture mode.
static __thread int device, last_error, thread_mode = cudaStreamCaptureModeGlobal;
static __thread int is_dry;

// `capture` is the number of the capture that the stream or the event is part of.
typedef struct { long capture; } Stream;
typedef struct { long capture; Stream *stream; double milliseconds; } Event;

// One capture at a time. `number` is 0 between captures, and `forks` are streams not yet joined.
enum { MOST_FORKS = 64 };
static struct Capture {
  long number;
  int mode, is_invalid;
  pthread_t thread;
  Stream *origin, *forks[MOST_FORKS];
} capture;

#define TRY(call) do { int error = (call); if (error) return error; } while (0)
#define SUCCEEDS(name) int name() { return cudaSuccess; }

static int fail(int error) { return last_error = error; }
static int invalidate(int error) { capture.is_invalid = 1; return fail(error); }
static int is_captured(Stream *stream) { return capture.number && stream && stream->capture == capture.number; }
static int is_captured_event(Event *event) { return capture.number && event->capture == capture.number; }

// gloo stands in for NCCL. Its threads copy, wait and touch GPU 0 where NCCL would not, so what they
// do is not counted.
static int is_gloo(void) {
  static __thread char name[16];
  if (!*name) pthread_getname_np(pthread_self(), name, sizeof name);
  return strstr(name, "gloo") != NULL;
}
static void count(long *counter) { __sync_add_and_fetch(counter, !is_gloo()); }

static int open_context(void) {
  if (is_gloo()) return cudaSuccess;
  if (device == simulated_busy_gpu) return fail(cudaErrorDevicesUnavailable);
  __sync_or_and_fetch(&simulated_contexts, 1L << device);
  return cudaSuccess;
}

// What the guide calls a potentially unsafe call: the capture modes say which threads may make one.
static int unsafe_call(void) {
  TRY(open_context());
  if (!capture.number || capture.mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  int is_global = capture.mode == cudaStreamCaptureModeGlobal && thread_mode == capture.mode;
  int is_barred = is_global || pthread_equal(capture.thread, pthread_self());
  return is_barred ? invalidate(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

// Errors

int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) { int error = last_error; last_error = cudaSuccess; return error; }

// Devices

int cudaGetDeviceCount(int *gpus) {
  *gpus = 0;
  if (simulated_driver < 13000) return fail(cudaErrorInsufficientDriver);
  *gpus = simulated_gpus;
  return simulated_gpus ? cudaSuccess : fail(cudaErrorNoDevice);
}
int cudaGetDevice(int *index) { *index = device; return cudaSuccess; }
int cudaSetDevice(int index) {
  if (index >= simulated_gpus) return fail(cudaErrorInvalidDevice);
  device = index;
  return open_context();
}
int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index) {
  *properties = (struct cudaDeviceProp){
      .name = "Simulated GPU", .uuid = {{index + 1}}, .totalGlobalMem = 8UL << 30,
      .major = simulated_capability / 10, .minor = simulated_capability % 10,
      .multiProcessorCount = 132, .warpSize = 32, .maxBlocksPerMultiProcessor = 32,
      .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535},
      .regsPerBlock = 65536, .regsPerMultiprocessor = 65536, .sharedMemPerBlock = 49152,
      .sharedMemPerBlockOptin = 232448, .sharedMemPerMultiprocessor = 232448};
  return cudaSuccess;
}
int cudaDriverGetVersion(int *version) { *version = simulated_driver; return cudaSuccess; }
int cuDriverGetVersion(int *version) { return cudaDriverGetVersion(version); }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return cudaSuccess; }
int cudaDeviceGetAttribute(int *value) { *value = 0; return cudaSuccess; }
int cudaDeviceCanAccessPeer(int *can) { *can = 0; return cudaSuccess; }
int cuCtxGetCurrent(void **context) { *context = &device; return cudaSuccess; }
int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *is_open) {
  *flags = 0;
  *is_open = simulated_contexts >> index & 1;
  return cudaSuccess;
}

// Memory

typedef struct Pinned { char *start, *end; struct Pinned *next; } Pinned;
static Pinned *pinned;

int cudaMalloc(void **memory, size_t size) {
  TRY(unsafe_call());
  return posix_memalign(memory, 512, size ? size : 1) ? fail(cudaErrorMemoryAllocation) : cudaSuccess;
}
int cudaFree(void *memory) { TRY(unsafe_call()); free(memory); return cudaSuccess; }
int cudaHostAlloc(void **memory, size_t size) {
  TRY(cudaMalloc(memory, size));
  Pinned *block = malloc(sizeof *block);
  *block = (Pinned){*memory, (char *)*memory + size};
  do block->next = pinned; while (!__sync_bool_compare_and_swap(&pinned, block->next, block));
  return cudaSuccess;
}
int cudaFreeHost(void *memory) {
  for (Pinned *block = pinned; block; block = block->next)
    if (block->start == memory) block->end = block->start;
  return cudaFree(memory);
}
int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, char *address) {
  memset(attributes, 0, sizeof *attributes);
  for (Pinned *block = pinned; block; block = block->next)
    if (block->start <= address && address < block->end) attributes->type = cudaMemoryTypeHost;
  return cudaSuccess;
}
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = 8UL << 30; return open_context(); }

// Launches

int cudaLaunchKernel() {
  TRY(open_context());
  if (simulated_capability < 75) return fail(cudaErrorNoKernelImageForDevice);  // As in CUDA 13.
  if (capture.is_invalid) return fail(cudaErrorStreamCaptureInvalidated);
  count(capture.number ? &simulated_captured_launches : &simulated_launches);
  return cudaSuccess;
}
int __cudaLaunchKernel() { return cudaLaunchKernel(); }
int cudaLaunchKernelExC() { return cudaLaunchKernel(); }
int __cudaGetKernel(void **kernel) { *kernel = &device; return cudaSuccess; }
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(cudaFuncSetAttribute)

// In a dry run even copies do nothing, as they would copy what the kernels have not computed.
void simulated_set_dry(int value) { is_dry = value; }
static int moves_data(Stream *stream) {
  count(is_captured(stream) ? &simulated_captured_launches : &simulated_launches);
  return !is_dry && !is_captured(stream);
}
int cudaMemcpyAsync(void *target, void *source, size_t size, int kind, Stream *stream) {
  if (moves_data(stream)) memmove(target, source, size);
  return open_context();
}
int cudaMemcpyPeerAsync(void *target, int to, void *source, int from, size_t size, Stream *stream) {
  return cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, stream);
}
int cudaMemsetAsync(void *target, int value, size_t size, Stream *stream) {
  if (moves_data(stream)) memset(target, value, size);
  return open_context();
}

// Streams and events

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -3; return cudaSuccess; }
int cudaStreamCreateWithPriority(Stream **stream) { *stream = calloc(1, sizeof **stream); return open_context(); }
int cudaStreamCreateWithFlags(Stream **stream) { return cudaStreamCreateWithPriority(stream); }
int cudaStreamQuery(Stream *stream) {
  return is_captured(stream) ? invalidate(cudaErrorStreamCaptureUnsupported) : unsafe_call();
}
int cudaStreamSynchronize(Stream *stream) { count(&simulated_waits); return cudaStreamQuery(stream); }
int cudaDeviceSynchronize(void) {
  count(&simulated_waits);
  return capture.number ? invalidate(cudaErrorStreamCaptureUnsupported) : open_context();
}

int cudaEventCreateWithFlags(Event **event) { *event = calloc(1, sizeof **event); return open_context(); }
int cudaEventDestroy(Event *event) { free(event); return cudaSuccess; }
int cudaEventRecord(Event *event, Stream *stream) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *event = (Event){is_captured(stream) ? capture.number : 0, stream, now.tv_sec * 1e3 + now.tv_nsec / 1e6};
  return cudaSuccess;
}
int cudaEventRecordWithFlags(Event *event, Stream *stream) { return cudaEventRecord(event, stream); }
int cudaEventQuery(Event *event) {
  return is_captured_event(event) ? invalidate(cudaErrorCapturedEvent) : unsafe_call();
}
int cudaEventSynchronize(Event *event) { count(&simulated_waits); return cudaEventQuery(event); }
int cudaEventElapsedTime(float *milliseconds, Event *start, Event *end) {
  *milliseconds = end->milliseconds - start->milliseconds;
  return cudaSuccess;
}

// A stream that waits for a captured event becomes part of the capture, until another waits for it.
int cudaStreamWaitEvent(Stream *stream, Event *event) {
  if (!is_captured_event(event))
    return is_captured(stream) ? invalidate(cudaErrorStreamCaptureIsolation) : cudaSuccess;
  if (!stream) return invalidate(cudaErrorStreamCaptureImplicit);
  int is_new = !is_captured(stream);
  stream->capture = capture.number;
  for (Stream **fork = capture.forks; fork < capture.forks + MOST_FORKS; fork++) {
    if (*fork == event->stream && stream == capture.origin) *fork = NULL;
    if (!*fork && is_new) *fork = stream, is_new = 0;
  }
  return cudaSuccess;
}

// Graphs

int cudaThreadExchangeStreamCaptureMode(int *mode) {
  int before = thread_mode;
  thread_mode = *mode;
  *mode = before;
  return cudaSuccess;
}
int cudaStreamBeginCapture(Stream *stream, int mode) {
  static long captures;
  if (!stream) return fail(cudaErrorStreamCaptureUnsupported);
  if (capture.number) return fail(cudaErrorIllegalState);
  capture = (struct Capture){.number = ++captures, .mode = mode, .thread = pthread_self(), .origin = stream};
  stream->capture = capture.number;
  return cudaSuccess;
}
int cudaStreamIsCapturing(Stream *stream, int *status) {
  *status = !is_captured(stream) ? cudaStreamCaptureStatusNone
            : capture.is_invalid ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}
int cudaStreamGetCaptureInfo(Stream *stream, int *status, unsigned long long *number, void **graph) {
  if (number) *number = capture.number;
  if (graph) *graph = &capture;
  return cudaStreamIsCapturing(stream, status);
}
int cudaStreamEndCapture(Stream *stream, void **graph) {
  if (!is_captured(stream)) return fail(cudaErrorIllegalState);
  if (stream != capture.origin) return invalidate(cudaErrorStreamCaptureUnmatched);
  int error = capture.is_invalid ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  for (int fork = 0; fork < MOST_FORKS && !error; fork++)
    if (capture.forks[fork]) error = cudaErrorStreamCaptureUnjoined;
  capture = (struct Capture){0};
  *graph = error ? NULL : &capture;
  return error ? fail(error) : cudaSuccess;
}
int cudaGraphGetNodes(void *graph, void *nodes, size_t *size) { *size = 1; return cudaSuccess; }
int cudaGraphInstantiateWithFlags(void **executable, void *graph) { *executable = graph; return cudaSuccess; }
int cudaGraphLaunch() { count(&simulated_replays); return open_context(); }
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
