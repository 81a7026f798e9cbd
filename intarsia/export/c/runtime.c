/* Runs the linked program in program.inc, which Intarsia's linker wrote, on the thread team that Python also uses. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "MODEL.h"

/* So that several models link into one program. */
#define ix_team_open MODEL_ix_team_open
#define ix_team_close MODEL_ix_team_close
#define ix_team_is_shared MODEL_ix_team_is_shared
#define ix_run MODEL_ix_run
#define ix_touch MODEL_ix_touch
#define ix_reference MODEL_ix_reference
#include "team.c"

#define HUGE_PAGE ((size_t)2 << 20)
#define TRY(call)                        \
  do {                                   \
    const intarsia_status tried = call;  \
    if (tried != INTARSIA_OK) return tried; \
  } while (0)

/* A region's number above OFFSET_BITS, and an offset into the region below them. */
typedef uint64_t address;
/* An index into the table that a variant's `evaluate` fills. */
typedef int formula;

typedef struct {
  void (*run)(void *const *args, long task);
  long first_argument;
  long tasks; /* a formula, except in the setup */
} call;

typedef struct {
  int symbol, input, axis, step;
  long low, high;
} size_source;

typedef struct {
  int number;
  formula bytes;
  int first_below, end_below;
} block;

typedef struct {
  const formula *shape;
  const int *order;
  address copy_of;                       /* for an output that no kernel writes */
  void (*fill)(const long *e, void *to); /* for one that holds sizes */
  int appends;                           /* for a state's output, whether it may lie where the input does */
} variant_port;

typedef struct {
  void (*evaluate)(const long *n, long *e);
  const long *typical_sizes;
  const size_source *sources;
  const variant_port *ports; /* the inputs, then the outputs */
  const block *blocks;       /* from the lowest up */
  const int *below;
  const call *calls;
  const address *arguments;
  const char *const *const *faults; /* by step */
  formula headroom;
  int source_count, block_count, call_count, argument_count, step_count;
} variant;

typedef struct {
  int input, output, axis; /* the axis is -1 if it does not grow */
  long capacity;
  const long *first; /* for each axis: a size, and an input (or -1) and its axis that override it */
} state_pair;

typedef struct {
  address data;
  const int64_t *shape;
} default_input;

static inline long max(long a, long b) { return a > b ? a : b; }

#include "program.inc"

enum { PORTS = INPUTS + OUTPUTS, FIRST_BLOCK = FIRST_PORT + PORTS };

typedef struct {
  char *data;
  size_t bytes;
} buffer;

struct MODEL_model {
  buffer weights, packed;
  team *team;
};

struct MODEL_context {
  MODEL_model *model;
  int is_session, has_state;
  buffer arena, staging[PORTS], state[PAIRS + 1], next_state[PAIRS + 1];
  intarsia_tensor kept[PAIRS + 1];
  /* Of the run in hand. */
  intarsia_tensor tensors[PORTS];
  long sizes[SYMBOLS + 1], values[MOST_FORMULAS];
  size_t ends[MOST_BLOCKS];
  uintptr_t regions[FIRST_BLOCK + MOST_BLOCKS];
  void *arguments[MOST_ARGUMENTS + 1];
  launch launches[MOST_CALLS + 1];
};

static _Thread_local char message[1024];

__attribute__((format(printf, 2, 3))) static intarsia_status fail(intarsia_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

/* Keeps the first `kept` bytes. */
static intarsia_status reserve(buffer *b, size_t bytes, size_t kept) {
  if (b->data && bytes <= b->bytes) return INTARSIA_OK;
  if (b->data) bytes += bytes / 2;
  void *data;
  if (posix_memalign(&data, bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT, bytes ? bytes : 1))
    return fail(INTARSIA_OUT_OF_MEMORY, "there is no memory for %zu bytes", bytes);
  if (bytes >= HUGE_PAGE) madvise(data, bytes, MADV_HUGEPAGE);
  if (kept) memcpy(data, b->data, kept);
  free(b->data);
  *b = (buffer){data, bytes};
  return INTARSIA_OK;
}

static void release(buffer *b) {
  free(b->data);
  *b = (buffer){0};
}

static void *resolve(const uintptr_t *regions, address a) {
  return (void *)(regions[a >> OFFSET_BITS] + (a & (((address)1 << OFFSET_BITS) - 1)));
}

/* Opening */

static int linux_lists(const char *extension) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  int found = 0;
  for (char word[64]; file && !found && fscanf(file, "%63s", word) == 1;) found = !strcmp(word, extension);
  if (file) fclose(file);
  return found;
}

static intarsia_status check_processor(void) {
  const char *missing = missing_feature();
  for (const char *const *each = extensions; *each && !missing; each++)
    if (!linux_lists(*each)) missing = *each;
  if (!missing) return INTARSIA_OK;
  return fail(INTARSIA_UNSUPPORTED_PROCESSOR, "the kernels use %s, which this processor lacks; tune the model here",
              missing);
}

static intarsia_status read_weights(const char *path, buffer *kept, buffer *for_setup) {
  TRY(reserve(kept, KEPT_BYTES, 0));
  TRY(reserve(for_setup, SETUP_BYTES, 0));
  FILE *file = fopen(path, "rbe");
  if (!file) return fail(INTARSIA_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(errno));
  uint64_t sum = 0, factor = 1;
  int whole = 1;
  const buffer *parts[] = {kept, for_setup};
  for (int part = 0; part < 2 && whole; part++) {
    const uint64_t *words = (const uint64_t *)parts[part]->data;
    whole = fread(parts[part]->data, 1, parts[part]->bytes, file) == parts[part]->bytes;
    for (size_t i = 0; whole && i < parts[part]->bytes / 8; i++, factor += 2) sum += (words[i] ^ words[i] >> 32) * factor;
  }
  whole = whole && fgetc(file) == EOF;
  fclose(file);
  if (whole && sum == WEIGHTS_CHECKSUM) return INTARSIA_OK;
  return fail(INTARSIA_BAD_WEIGHTS, "%s is damaged, or belongs to another export; copy it again", path);
}

static intarsia_status pack_weights(MODEL_model *m, const buffer *for_setup, buffer *words) {
  TRY(reserve(&m->packed, PACKED_BYTES, 0));
  TRY(reserve(words, sizeof setup_arguments, 0));
  memset(m->packed.data, 0, PACKED_BYTES); /* the setup leaves padding alone */
  const uintptr_t regions[] = {[KEPT] = (uintptr_t)m->weights.data,
                               [FOR_SETUP] = (uintptr_t)for_setup->data,
                               [PACKED] = (uintptr_t)m->packed.data};
  void **arguments = (void **)words->data;
  for (size_t i = 0; i < sizeof setup_arguments / sizeof(address); i++)
    arguments[i] = resolve(regions, setup_arguments[i]);
  for (const call *c = setup_calls; c->run; c++)
    ix_run(m->team, &(launch){c->run, arguments + c->first_argument, c->tasks}, 1, NULL);
  return INTARSIA_OK;
}

static int default_threads(void) {
  cpu_set_t cores;
  const int usable = sched_getaffinity(0, sizeof cores, &cores) ? TUNED_THREADS : CPU_COUNT(&cores);
  return usable < TUNED_THREADS ? usable : TUNED_THREADS;
}

intarsia_status MODEL_open(const char *weights_path, int threads, MODEL_model **model) {
  if (model) *model = NULL;
  if (!model || !weights_path || threads < 0 || threads > CPU_SETSIZE)
    return fail(INTARSIA_BAD_INPUT, "open needs a path, 0 to %d threads, and a place for the model", CPU_SETSIZE);
  TRY(check_processor());
  MODEL_model *m = calloc(1, sizeof *m);
  if (!m || !(m->team = ix_team_open(threads ? threads : default_threads()))) {
    free(m);
    return fail(INTARSIA_OUT_OF_MEMORY, "there is no memory for the model");
  }
  buffer for_setup = {0}, words = {0};
  intarsia_status status = read_weights(weights_path, &m->weights, &for_setup);
  if (status == INTARSIA_OK) status = pack_weights(m, &for_setup, &words);
  release(&for_setup);
  release(&words);
  if (status == INTARSIA_OK)
    *model = m;
  else
    MODEL_close(m);
  return status;
}

void MODEL_close(MODEL_model *m) {
  if (!m) return;
  ix_team_close(m->team);
  release(&m->weights);
  release(&m->packed);
  free(m);
}

intarsia_status MODEL_open_context(MODEL_model *model, MODEL_context **context) {
  if (context) *context = NULL;
  if (!model || !context) return fail(INTARSIA_BAD_INPUT, "a context needs an open model, and a place for itself");
  MODEL_context *c = calloc(1, sizeof *c);
  if (!c) return fail(INTARSIA_OUT_OF_MEMORY, "there is no memory for a context");
  c->model = model;
  c->regions[KEPT] = (uintptr_t)model->weights.data;
  c->regions[PACKED] = (uintptr_t)model->packed.data;
  c->regions[SIZES] = (uintptr_t)c->sizes;
  *context = c;
  return INTARSIA_OK;
}

intarsia_status MODEL_open_session(MODEL_model *model, MODEL_context **session) {
  if (session) *session = NULL;
  if (PAIRS == 0) return fail(INTARSIA_BAD_INPUT, "the plan keeps no state; tune it with --state, or open a context");
  TRY(MODEL_open_context(model, session));
  (*session)->is_session = 1;
  return INTARSIA_OK;
}

void MODEL_reset(MODEL_context *c) {
  if (!c) return;
  c->has_state = 0;
  for (int p = 0; p < PAIRS; p++) release(&c->state[p]), release(&c->next_state[p]);
}

void MODEL_close_context(MODEL_context *c) {
  if (!c) return;
  MODEL_reset(c);
  release(&c->arena);
  for (int i = 0; i < PORTS; i++) release(&c->staging[i]);
  free(c);
}

/* Tensors */

static size_t bytes_of(const intarsia_tensor *t, int port) {
  size_t bytes = ports[port].element_bytes;
  for (int axis = 0; axis < t->rank; axis++) bytes *= t->shape[axis];
  return bytes;
}

static void strides_of(const intarsia_tensor *t, const int *order, size_t *strides) {
  size_t stride = 1;
  for (int i = t->rank - 1; i >= 0; i--) {
    const int axis = order ? order[i] : i;
    strides[axis] = stride;
    stride *= t->shape[axis];
  }
}

static int lies_in_order(const intarsia_tensor *t, const int *order) {
  size_t own[INTARSIA_MAX_RANK], wanted[INTARSIA_MAX_RANK];
  if (t->order == order) return 1;
  strides_of(t, t->order, own);
  strides_of(t, order, wanted);
  for (int axis = 0; axis < t->rank; axis++)
    if (t->shape[axis] > 1 && own[axis] != wanted[axis]) return 0;
  return 1;
}

/* Copies a tensor of the shape of `t` from one memory order to another. */
static void reorder(intarsia_tensor t, int port, char *to, const int *to_order, const char *from, const int *from_order) {
  const size_t bytes = bytes_of(&t, port), element = ports[port].element_bytes;
  size_t strides[INTARSIA_MAX_RANK], offset = 0;
  int64_t index[INTARSIA_MAX_RANK] = {0};
  t.order = from_order;
  if (!bytes) return;
  if (lies_in_order(&t, to_order)) {
    memcpy(to, from, bytes);
    return;
  }
  strides_of(&t, from_order, strides);
  for (const char *end = to + bytes; to < end; to += element) {
    if (element == 4)
      memcpy(to, from + offset * 4, 4);
    else
      memcpy(to, from + offset * element, element);
    for (int i = t.rank - 1; i >= 0; i--) {
      const int axis = to_order ? to_order[i] : i;
      offset += strides[axis];
      if (++index[axis] < t.shape[axis]) break;
      offset -= strides[axis] * t.shape[axis];
      index[axis] = 0;
    }
  }
}

static intarsia_status check_buffer(const intarsia_tensor *t, int port) {
  const char *side = port < INPUTS ? "input" : "output", *name = ports[port].name;
  const size_t needed = bytes_of(t, port), given = t->data ? t->bytes : 0;
  if (port < INPUTS ? given != needed : given < needed)
    return fail(INTARSIA_BAD_INPUT, "%s '%s' has %zu bytes, but needs %zu of %s", side, name, given, needed,
                ports[port].type);
  unsigned seen = 0;
  for (int i = 0; t->order && i < t->rank; i++)
    if (t->order[i] >= 0 && t->order[i] < t->rank) seen |= 1u << t->order[i];
  if (t->order && seen != (1u << t->rank) - 1)
    return fail(INTARSIA_BAD_INPUT, "the order of %s '%s' must list each axis once", side, name);
  return INTARSIA_OK;
}

static int overlap(const intarsia_tensor *a, const intarsia_tensor *b) {
  return (uintptr_t)a->data < (uintptr_t)b->data + b->bytes && (uintptr_t)b->data < (uintptr_t)a->data + a->bytes;
}

/* Choosing a variant */

static int is_kept(const MODEL_context *c, int port) { return c->is_session && ports[port].is_state; }

static intarsia_status gather_inputs(MODEL_context *c, const intarsia_tensor *inputs) {
  for (int i = 0; i < INPUTS; i++) {
    intarsia_tensor *t = &c->tensors[i];
    if (is_kept(c, i)) continue;
    *t = inputs[i];
    if (ports[i].is_optional && !t->data && !t->rank) {
      *t = (intarsia_tensor){.data = resolve(c->regions, defaults[i].data), .rank = ports[i].rank};
      memcpy(t->shape, defaults[i].shape, t->rank * sizeof *t->shape);
      t->bytes = bytes_of(t, i);
    }
    if (t->rank != ports[i].rank)
      return fail(INTARSIA_BAD_INPUT, "input '%s' has %d axes, but the model takes %d", ports[i].name, t->rank,
                  ports[i].rank);
  }
  for (int p = 0; c->is_session && p < PAIRS; p++) {
    const state_pair *pair = &pairs[p];
    intarsia_tensor *t = &c->tensors[pair->input];
    *t = c->has_state ? c->kept[p] : (intarsia_tensor){.rank = ports[pair->input].rank};
    for (int axis = 0; !c->has_state && axis < t->rank; axis++) {
      const long *first = pair->first + 3 * axis;
      t->shape[axis] = first[1] < 0 ? first[0] : c->tensors[first[1]].shape[first[2]];
    }
    if (pair->axis >= 0 && t->shape[pair->axis] > pair->capacity)
      return fail(INTARSIA_SESSION_FULL, "the session is full: '%s' has %ld entries, and the plan takes at most %ld",
                  ports[pair->input].name, (long)t->shape[pair->axis], pair->capacity);
  }
  return INTARSIA_OK;
}

static int admits(const variant *v, MODEL_context *c) {
  memcpy(c->sizes, v->typical_sizes, sizeof c->sizes);
  for (const size_source *s = v->sources; s < v->sources + v->source_count; s++) {
    const int64_t size = c->tensors[s->input].shape[s->axis] / s->step;
    if (size < s->low || size > s->high) return 0;
    c->sizes[s->symbol] = size;
  }
  v->evaluate(c->sizes, c->values);
  for (int i = 0; i < INPUTS; i++)
    for (int axis = 0; axis < ports[i].rank; axis++)
      if (c->tensors[i].shape[axis] != c->values[v->ports[i].shape[axis]]) return 0;
  return c->values[v->headroom] >= 0;
}

static intarsia_status explain_mismatch(const MODEL_context *c) {
  for (int i = 0; i < INPUTS; i++)
    for (int axis = 0; axis < ports[i].rank; axis++) {
      const long size = c->tensors[i].shape[axis], least = ports[i].least[axis], greatest = ports[i].greatest[axis];
      if (size >= least && size <= greatest) continue;
      if (size < 0 || !(open_axes[i] >> axis & 1))
        return fail(INTARSIA_BAD_INPUT, "axis %d of input '%s' has size %ld, but the model takes %ld", axis,
                    ports[i].name, size, least);
      return fail(INTARSIA_NOT_TUNED, "axis %d of input '%s' has size %ld, but the plan was tuned for %ld..%ld", axis,
                  ports[i].name, size, least, greatest);
    }
  return fail(INTARSIA_NOT_TUNED, "the inputs' shapes disagree, or the plan was not tuned for them together");
}

/* Leaves every port's shape in `c->tensors`. */
static intarsia_status choose(MODEL_context *c, const intarsia_tensor *inputs, const intarsia_tensor *outputs,
                              const variant **chosen) {
  if (!c || (INPUTS > 0 && !inputs) || !outputs)
    return fail(INTARSIA_BAD_INPUT, "a context, the inputs and the outputs must all be given");
  TRY(gather_inputs(c, inputs));
  const variant *v = variants;
  while (v->evaluate && !admits(v, c)) v++;
  if (!v->evaluate) return explain_mismatch(c);
  for (int o = INPUTS; o < PORTS; o++) {
    c->tensors[o].rank = ports[o].rank;
    for (int axis = 0; axis < ports[o].rank; axis++) c->tensors[o].shape[axis] = c->values[v->ports[o].shape[axis]];
  }
  *chosen = v;
  return INTARSIA_OK;
}

static void report_shape(const MODEL_context *c, int port, intarsia_tensor *output) {
  output->rank = c->tensors[port].rank;
  memcpy(output->shape, c->tensors[port].shape, output->rank * sizeof *output->shape);
}

intarsia_status MODEL_output_shapes(MODEL_context *c, const intarsia_tensor *inputs, intarsia_tensor *outputs) {
  const variant *v = NULL;
  TRY(choose(c, inputs, outputs, &v));
  for (int o = INPUTS; o < PORTS; o++) {
    if (is_kept(c, o)) continue;
    report_shape(c, o, &outputs[o - INPUTS]);
    outputs[o - INPUTS].bytes = bytes_of(&c->tensors[o], o);
  }
  return INTARSIA_OK;
}

/* Running */

static intarsia_status place_state(MODEL_context *c, const variant *v, int p) {
  const int input = pairs[p].input, output = pairs[p].output;
  intarsia_tensor *before = &c->tensors[input], *after = &c->tensors[output];
  before->bytes = bytes_of(before, input);
  after->bytes = bytes_of(after, output);
  after->order = v->ports[output].order;
  if (!c->has_state) {
    TRY(reserve(&c->state[p], before->bytes, 0));
    memset(c->state[p].data, 0, before->bytes);
    before->order = v->ports[input].order;
  }
  const int in_place = v->ports[output].appends && lies_in_order(before, after->order);
  buffer *target = in_place ? &c->state[p] : &c->next_state[p];
  TRY(reserve(target, after->bytes, in_place ? before->bytes : 0));
  before->data = c->state[p].data;
  after->data = target->data;
  return INTARSIA_OK;
}

/* The kernels work in the caller's buffer if they can, and otherwise in a copy. */
static intarsia_status place_port(MODEL_context *c, const variant *v, int port) {
  intarsia_tensor *t = &c->tensors[port];
  const int *order = v->ports[port].order;
  if (!is_kept(c, port)) TRY(check_buffer(t, port));
  t->bytes = bytes_of(t, port);
  int direct = t->data && (uintptr_t)t->data % ports[port].element_bytes == 0 && lies_in_order(t, order);
  if (port >= INPUTS && !is_kept(c, port))
    for (int i = 0; direct && i < INPUTS; i++) direct = !overlap(t, &c->tensors[i]);
  if (!direct) TRY(reserve(&c->staging[port], t->bytes, 0));
  if (!direct && port < INPUTS) reorder(*t, port, c->staging[port].data, order, t->data, t->order);
  c->regions[FIRST_PORT + port] = (uintptr_t)(direct ? t->data : c->staging[port].data);
  return INTARSIA_OK;
}

static intarsia_status place_blocks(MODEL_context *c, const variant *v) {
  uintptr_t *starts = c->regions + FIRST_BLOCK;
  size_t total = 0;
  for (const block *b = v->blocks; b < v->blocks + v->block_count; b++) {
    size_t start = 0;
    for (int i = b->first_below; i < b->end_below; i++) start = max(start, c->ends[v->below[i]]);
    starts[b->number] = start;
    c->ends[b->number] = start + (c->values[b->bytes] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    total = max(total, c->ends[b->number]);
  }
  TRY(reserve(&c->arena, total, 0));
  for (int i = 0; i < v->block_count; i++) starts[i] += (uintptr_t)c->arena.data;
  return INTARSIA_OK;
}

static intarsia_status run_kernels(MODEL_context *c, const variant *v) {
  for (int i = 0; i < v->argument_count; i++) c->arguments[i] = resolve(c->regions, v->arguments[i]);
  for (int i = 0; i < v->call_count; i++)
    c->launches[i] = (launch){v->calls[i].run, c->arguments + v->calls[i].first_argument, c->values[v->calls[i].tasks]};
  int32_t *status = (int32_t *)c->regions[FIRST_BLOCK];
  memset(status, 0, v->step_count * sizeof *status);
  ix_run(c->model->team, c->launches, v->call_count, NULL);
  for (int step = 0; step < v->step_count; step++)
    if (status[step])
      return fail(status[step] < 0 ? INTARSIA_NOT_TUNED : INTARSIA_BAD_INPUT, "%s", v->faults[step][abs(status[step]) - 1]);
  return INTARSIA_OK;
}

static void finish_outputs(MODEL_context *c, const variant *v, intarsia_tensor *outputs) {
  for (int o = INPUTS; o < PORTS; o++) {
    char *made = (char *)c->regions[FIRST_PORT + o];
    if (v->ports[o].fill) v->ports[o].fill(c->values, made);
    if (v->ports[o].copy_of) memcpy(made, resolve(c->regions, v->ports[o].copy_of), c->tensors[o].bytes);
  }
  for (int o = INPUTS; o < PORTS; o++) { /* only now, since these may overwrite inputs */
    const intarsia_tensor *t = &c->tensors[o];
    const char *made = (char *)c->regions[FIRST_PORT + o];
    if (made != t->data) reorder(*t, o, t->data, t->order, made, v->ports[o].order);
    if (!is_kept(c, o)) report_shape(c, o, &outputs[o - INPUTS]);
  }
}

intarsia_status MODEL_run(MODEL_context *c, const intarsia_tensor *inputs, intarsia_tensor *outputs) {
  const variant *v = NULL;
  TRY(choose(c, inputs, outputs, &v));
  for (int o = INPUTS; o < PORTS; o++) {
    c->tensors[o].data = outputs[o - INPUTS].data;
    c->tensors[o].bytes = outputs[o - INPUTS].bytes;
    c->tensors[o].order = outputs[o - INPUTS].order;
  }
  for (int p = 0; c->is_session && p < PAIRS; p++) TRY(place_state(c, v, p));
  for (int port = 0; port < PORTS; port++) TRY(place_port(c, v, port));
  TRY(place_blocks(c, v));
  TRY(run_kernels(c, v));
  finish_outputs(c, v, outputs);
  for (int p = 0; c->is_session && p < PAIRS; p++) {
    c->kept[p] = c->tensors[pairs[p].output];
    if (c->kept[p].data != c->state[p].data) {
      const buffer spent = c->state[p];
      c->state[p] = c->next_state[p];
      c->next_state[p] = spent;
    }
  }
  c->has_state = c->is_session;
  return INTARSIA_OK;
}

/* Describing */

int64_t MODEL_length(const MODEL_context *c) {
  long length = 0;
  for (int p = 0; c && c->has_state && p < PAIRS; p++)
    if (pairs[p].axis >= 0) length = max(length, c->kept[p].shape[pairs[p].axis]);
  return length;
}

int MODEL_version(void) { return INTARSIA_API_VERSION; }

const char *MODEL_last_error(void) { return message; }

const intarsia_port *MODEL_inputs(size_t *count) {
  if (count) *count = INPUTS;
  return ports;
}

const intarsia_port *MODEL_outputs(size_t *count) {
  if (count) *count = OUTPUTS;
  return ports + INPUTS;
}
