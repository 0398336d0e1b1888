/* A stand-in for NVIDIA's driver, CUDA's runtime, cuBLAS, cuDNN and NVML.
 *
 * With it preloaded, torch runs its real CUDA code: the allocator, the device checks, the cuDNN
 * wrapper and the waits. GPU memory is the host's, and kernels do nothing; arithmetic.py puts in
 * the numbers. The file that STAND_IN_GPUS names has a line for each GPU. A process has one
 * GPU, the first in CUDA_VISIBLE_DEVICES, as a trial has.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <driver_types.h>

#define MB ((size_t)1 << 20)
#define TOTAL_MEMORY (40960 * MB)
#define MOST_GPUS 8

/* For the tests to read and to set. Once set, an error stays, as it does in a real process. */
long stand_in_launches, stand_in_waits;
int stand_in_error;

/* ---- The GPUs ---- */

typedef struct {
    int major, minor, cuda, launch_error, compute_mode;
    size_t free_mb;
    char driver[32], name[64];
} Gpu;

static Gpu gpus[MOST_GPUS];
static int gpu_count;

__attribute__((constructor)) static void read_gpus(void) {
    FILE *file = fopen(getenv("STAND_IN_GPUS"), "r");
    for (Gpu *c = gpus; file && gpu_count < MOST_GPUS; c++, gpu_count++)
        if (fscanf(file, "%d.%d %d %d %d %zu %31s %63[^\n]", &c->major, &c->minor, &c->cuda,
                   &c->launch_error, &c->compute_mode, &c->free_mb, c->driver, c->name) != 8)
            break;
    if (file) fclose(file);
}

static Gpu *visible_gpu(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int number = visible ? atoi(visible) : 0;
    return (visible && !*visible) || number >= gpu_count ? NULL : &gpus[number];
}

/* Each GPU has a driver of its own, so that one file can hold every kind of bad GPU. */
static Gpu *driver_gpu(void) { return visible_gpu() ? visible_gpu() : gpus; }

/* ---- Calls that need only succeed, or hand out a handle ---- */

#define SUCCEEDS(name) int name() { return 0; }
#define ANSWERS(name, value) int name(int *answer) { *answer = value; return 0; }
#define CREATES(name) int name(void **handle) { *handle = calloc(1, 128); return 0; }
#define DESTROYS(name) int name(void *handle) { free(handle); return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
CREATES(cuCtxGetCurrent)
CREATES(cuDevicePrimaryCtxRetain)
SUCCEEDS(cudaSetDevice)
ANSWERS(cudaGetDevice, 0)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(__cudaGetKernel)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 4)

CREATES(cudaStreamCreateWithPriority)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
CREATES(cudaEventCreateWithFlags)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventQuery)
DESTROYS(cudaEventDestroy)

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = 1;
    return 0;
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return 0;
}

#define NEVER_CAPTURES(name) \
    int name(cudaStream_t stream, enum cudaStreamCaptureStatus *status) { \
        *status = cudaStreamCaptureStatusNone; \
        return 0; \
    }
NEVER_CAPTURES(cudaStreamIsCapturing)
NEVER_CAPTURES(cudaStreamGetCaptureInfo)

/* ---- The device ---- */

ANSWERS(cuDriverGetVersion, driver_gpu()->cuda)
ANSWERS(cudaDriverGetVersion, driver_gpu()->cuda)

static int not_supported(void) { return cudaErrorNotSupported; }

/* torch looks up many functions at once, and insists on finding them all. */
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     unsigned long long flags,
                                     enum cudaDriverEntryPointQueryResult *result) {
    *function = dlsym(RTLD_DEFAULT, name) ?: (void *)not_supported;
    *result = cudaDriverEntryPointSuccess;
    return 0;
}

int cudaGetDeviceCount(int *count) {
    *count = 0;
    if (!visible_gpu()) return cudaErrorNoDevice;
    if (visible_gpu()->cuda < 13000) return cudaErrorInsufficientDriver;
    *count = 1;
    return 0;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .major = visible_gpu()->major,
        .minor = visible_gpu()->minor,
        .totalGlobalMem = TOTAL_MEMORY,
        .multiProcessorCount = 80,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxBlocksPerMultiProcessor = 32,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT_MAX, 65535, 65535},
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = 48 << 10,
        .sharedMemPerBlockOptin = 163 << 10,
        .sharedMemPerMultiprocessor = 164 << 10,
    };
    strcpy(properties->name, visible_gpu()->name);
    return 0;
}

int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = visible_gpu()->major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = visible_gpu()->minor; break;
    case cudaDevAttrMultiProcessorCount: *value = 80; break;
    case cudaDevAttrWarpSize: *value = 32; break;
    case cudaDevAttrMaxThreadsPerBlock: *value = 1024; break;
    default: *value = 48 << 10; /* Shared memory, and limits that no small tensor reaches. */
    }
    return 0;
}

int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    *attributes = (struct cudaFuncAttributes){
        .ptxVersion = 80, .binaryVersion = 80, .maxThreadsPerBlock = 1024};
    return 0;
}

/* ---- Kernels, waits and errors ---- */

static int launch(void) {
    stand_in_launches++;
    if (!stand_in_error) stand_in_error = visible_gpu()->launch_error;
    return stand_in_error;
}

#define LAUNCHES(name) int name() { return launch(); }
#define WAITS(name) int name() { stand_in_waits++; return stand_in_error; }

LAUNCHES(cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)
LAUNCHES(__cudaLaunchKernel)
WAITS(cudaDeviceSynchronize)
WAITS(cudaStreamSynchronize)
WAITS(cudaEventSynchronize)

int cudaGetLastError(void) { return stand_in_error; }
int cudaPeekAtLastError(void) { return stand_in_error; }

/* ---- Memory ---- */

#define ALIGNMENT 512 /* The block's size is kept in the space before it. */
static size_t allocated;

int cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    *free_bytes = visible_gpu()->free_mb * MB - allocated;
    *total = TOTAL_MEMORY;
    return 0;
}

int cudaMalloc(char **pointer, size_t size) {
    if (size > visible_gpu()->free_mb * MB - allocated) return cudaErrorMemoryAllocation;
    size_t *block = aligned_alloc(ALIGNMENT, ALIGNMENT + size);
    allocated += *block = size;
    *pointer = (char *)block + ALIGNMENT;
    return 0;
}

int cudaFree(char *pointer) {
    if (pointer) {
        allocated -= *(size_t *)(pointer - ALIGNMENT);
        free(pointer - ALIGNMENT);
    }
    return 0;
}

int cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    *pointer = malloc(size);
    return 0;
}
DESTROYS(cudaFreeHost)

int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size) {
    memmove(to, from, size);
    return 0;
}

int cudaMemsetAsync(void *to, int byte, size_t size) {
    memset(to, byte, size);
    return 0;
}

/* ---- cuBLAS ---- */

CREATES(cublasCreate_v2)
DESTROYS(cublasDestroy_v2)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cublasSgemmStridedBatched)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
SUCCEEDS(cublasLtMatmul)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *algorithms,
                                   int *found) {
    *found = 1;
    return 0;
}

/* ---- cuDNN's recurrent layers ---- */

#define DESCRIPTOR(kind) CREATES(cudnnCreate##kind##Descriptor) DESTROYS(cudnnDestroy##kind##Descriptor)
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Dropout)
DESCRIPTOR(RNN)
DESCRIPTOR(RNNData)

CREATES(cudnnCreate)
SUCCEEDS(cudnnSetStream)
SUCCEEDS(cudnnSetDropoutDescriptor)
SUCCEEDS(cudnnSetFilterNdDescriptor)
SUCCEEDS(cudnnSetRNNDataDescriptor)
SUCCEEDS(cudnnSetTensorNdDescriptor)
SUCCEEDS(cudnnRNNForward)
SUCCEEDS(cudnnRNNBackwardData_v8)
SUCCEEDS(cudnnRNNBackwardWeights_v8)

enum { CUDNN_LSTM = 2, CUDNN_GRU = 3, CUDNN_DATA_FLOAT = 0 };
typedef struct { int gates, inputs, hidden, layers, type; } Stack;
typedef struct { int type, rows, columns; } Matrix;

int cudnnSetRNNDescriptor_v8(Stack *stack, int algorithm, int cell, int bias, int direction,
                             int input_mode, int type, int precision, int math, int inputs,
                             int hidden, int projection, int layers) {
    int gates = cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1;
    *stack = (Stack){gates, inputs, hidden, layers, type};
    return 0;
}

/* Each layer has a matrix for each gate's input, and then one for each gate's hidden state. The
 * biases follow all the matrices, in the same order. */
static int columns(const Stack *stack, int matrix) {
    return matrix < stack->gates ? stack->inputs : stack->hidden;
}

static size_t offset(const Stack *stack, int matrices, int biases) {
    size_t rows = biases;
    for (int matrix = 0; matrix < matrices; matrix++) rows += columns(stack, matrix);
    return rows * stack->hidden * (stack->type == CUDNN_DATA_FLOAT ? 4 : 2);
}

int cudnnGetRNNWeightSpaceSize(void *handle, const Stack *stack, size_t *size) {
    int all = 2 * stack->gates * stack->layers;
    *size = offset(stack, all, all);
    return 0;
}

int cudnnGetRNNWeightParams(void *handle, const Stack *stack, int layer, size_t size, char *weights,
                            int gate, Matrix *matrix_shape, char **matrix, Matrix *bias_shape,
                            char **bias) {
    int number = 2 * stack->gates * layer + gate, all = 2 * stack->gates * stack->layers;
    if (matrix_shape) *matrix_shape = (Matrix){stack->type, stack->hidden, columns(stack, number)};
    if (bias_shape) *bias_shape = (Matrix){stack->type, stack->hidden, 1};
    if (matrix) *matrix = weights + offset(stack, number, 0);
    if (bias) *bias = weights + offset(stack, all, number);
    return 0;
}

int cudnnGetTensorNdDescriptor(const Matrix *shape, int room, int *type, int *rank, int *sizes) {
    *type = shape->type;
    *rank = 3;
    memcpy(sizes, (int[]){1, shape->rows, shape->columns}, 3 * sizeof(int));
    return 0;
}

int cudnnGetRNNTempSpaceSizes(void *handle, void *stack, int mode, void *inputs, size_t *work,
                              size_t *reserve) {
    *work = ALIGNMENT;
    if (reserve) *reserve = ALIGNMENT;
    return 0;
}

/* ---- NVML, which sees every GPU and needs no CUDA ---- */

enum { NVML_ERROR_INVALID_ARGUMENT = 2 };

SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlInitWithFlags)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType)
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
ANSWERS(nvmlSystemGetCudaDriverVersion_v2, driver_gpu()->cuda)
ANSWERS(nvmlDeviceGetCount_v2, gpu_count)

int nvmlSystemGetDriverVersion(char *text, unsigned room) {
    snprintf(text, room, "%s", driver_gpu()->driver);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(int number, Gpu **gpu) {
    if (number >= gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
    *gpu = &gpus[number];
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses(const Gpu *gpu, unsigned *count, void *processes) {
    *count = 0;
    return 0;
}

int nvmlDeviceGetComputeMode(const Gpu *gpu, int *mode) {
    *mode = gpu->compute_mode;
    return 0;
}

int nvmlDeviceGetName(const Gpu *gpu, char *text, unsigned room) {
    snprintf(text, room, "%s", gpu->name);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(const Gpu *gpu, int *major, int *minor) {
    *major = gpu->major;
    *minor = gpu->minor;
    return 0;
}
