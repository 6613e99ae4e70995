// Makes a call that the layer does not know, for the check of escaped calls to find.
#include <cuda_runtime_api.h>

cudaError_t EscapeTheLayer(void** pointer, size_t* pitch) { return cudaMallocPitch(pointer, pitch, 1, 1); }
