/* From a checkpoint's quantisation to a problem's formats. `gemmsmith tune MODEL`, the PyTorch package and the vLLM
 * plugin all ask this function, so an engine that asks it too hits the cache that they make. */
#ifndef GEMMSMITH_CHECKPOINT_H
#define GEMMSMITH_CHECKPOINT_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gemmsmith_checkpoint_layer {
  size_t struct_size;
  gemmsmith_format weights; /* as they are stored; default: unquantised */
  /* What the checkpoint rounds the layer's inputs to. BF16 or FP16 if it does not; default: as usual for the weights.
   */
  gemmsmith_format inputs;
  gemmsmith_format dtype; /* the model's: BF16 (default) or FP16 */
  int32_t experts;        /* nonzero for an MoE problem */
} gemmsmith_checkpoint_layer;

/* Gives the problem's `weights` and `activations`; its output is `dtype`. Weights are never rounded, and activations no
 * further than the checkpoint says. FP8 with one scale becomes FP8_ROW: repeat the scale for each row. An MoE
 * problem's `rounding` is the `activations` that this gives without `experts`. */
GEMMSMITH_API gemmsmith_status gemmsmith_checkpoint_formats(const gemmsmith_checkpoint_layer* layer,
                                                            gemmsmith_format* weights, gemmsmith_format* activations);

#ifdef __cplusplus
}
#endif

#endif
