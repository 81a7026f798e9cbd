/* The model MODEL, exported by Intarsia. Link with libMODEL.a, -lm and -pthread, or with libMODEL.so. */
#ifndef INTARSIA_EXPORT_MODEL_H
#define INTARSIA_EXPORT_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifndef INTARSIA_API_VERSION /* all exported models share these types */
#define INTARSIA_API_VERSION 1
#define INTARSIA_MAX_RANK 16

typedef enum {
  INTARSIA_OK,
  INTARSIA_BAD_INPUT,    /* a wrong shape, buffer or argument, or a value such as an index out of range */
  INTARSIA_NOT_TUNED,    /* the model takes these inputs, but the plan was not tuned for them */
  INTARSIA_SESSION_FULL, /* the state has reached the end of its range */
  INTARSIA_BAD_WEIGHTS,  /* the file is missing, damaged, or another export's */
  INTARSIA_UNSUPPORTED_PROCESSOR,
  INTARSIA_OUT_OF_MEMORY
} intarsia_status;

/* Describes an input or an output. */
typedef struct {
  const char *name;
  const char *type; /* as NumPy names it: "float32", "int64", "bfloat16"... */
  size_t element_bytes;
  int rank;
  const int64_t *least, *greatest; /* the size of each axis; the two differ if it can vary */
  const int *order;                /* the memory order that needs no copy */
  int is_state;                    /* a session keeps it, and ignores your tensor for it */
  int is_optional;                 /* a tensor of all zeros stands for its default */
} intarsia_port;

/* A dense tensor in your memory. */
typedef struct {
  void *data;
  size_t bytes; /* exact for an input; for an output, at least what it needs */
  int rank;
  int64_t shape[INTARSIA_MAX_RANK];
  const int *order; /* its axes from the slowest to the fastest, or NULL for row-major */
} intarsia_tensor;
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct MODEL_model MODEL_model;     /* the weights and helper threads, which any threads may share */
typedef struct MODEL_context MODEL_context; /* working memory and any state, for one thread at a time */

/* The INTARSIA_API_VERSION with which the library was built. */
int MODEL_version(void);
/* What went wrong in this thread's last call that failed. */
const char *MODEL_last_error(void);

const intarsia_port *MODEL_inputs(size_t *count);
const intarsia_port *MODEL_outputs(size_t *count);

/* With 0 threads, it uses as many as it was tuned for, or the process's cores if those are fewer. */
intarsia_status MODEL_open(const char *weights_path, int threads, MODEL_model **model);
/* Close its contexts first. */
void MODEL_close(MODEL_model *model);

/* A context takes and returns every tensor. A session is a context that keeps the state between runs. */
intarsia_status MODEL_open_context(MODEL_model *model, MODEL_context **context);
intarsia_status MODEL_open_session(MODEL_model *model, MODEL_context **session);
void MODEL_close_context(MODEL_context *context);
/* How far a session's state has grown: for a decoder, the tokens in its cache. */
int64_t MODEL_length(const MODEL_context *session);
void MODEL_reset(MODEL_context *session);

/* `inputs` and `outputs` have one tensor for each port, in the same order.
 * The first function sets the outputs' rank, shape and bytes from the inputs' shapes, so that you can allocate them.
 * The second writes their data, rank and shape. If it fails, a session's state stays as it was. */
intarsia_status MODEL_output_shapes(MODEL_context *context, const intarsia_tensor *inputs, intarsia_tensor *outputs);
intarsia_status MODEL_run(MODEL_context *context, const intarsia_tensor *inputs, intarsia_tensor *outputs);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
