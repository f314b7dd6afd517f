/* The kernels that the library carries. */
#ifndef GEMMSMITH_REGISTRY_H
#define GEMMSMITH_REGISTRY_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes of a registry file, which live as long as the library. The `gemmsmith` program reads its kernels here. */
GEMMSMITH_API const char* gemmsmith_builtin_registry(size_t* size);

#ifdef __cplusplus
}
#endif

#endif
